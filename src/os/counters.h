/* What each reactor counts. Only its own thread writes them. The docs explain each. */
#pragma once

#include "base/compiler.h"

#define FOR_EACH_COUNTER(X)                                                                        \
    X(sleeps)                                                                                      \
    X(slices_used)                                                                                 \
    X(colour_refusals)                                                                             \
    X(expired)                                                                                     \
    X(shed)                                                                                        \
    X(spawns_refused)                                                                              \
    X(connections_refused)                                                                         \
    X(stack_shortages)                                                                             \
    X(mailbox_full)                                                                                \
    X(accepted)                                                                                    \
    X(accepted_off_cpu)                                                                            \
    X(accept_errors)                                                                               \
    X(accept_overflows)                                                                            \
    X(proxy_header_errors)                                                                         \
    X(proxy_header_timeouts)                                                                       \
    X(connected)                                                                                   \
    X(connections_made)                                                                            \
    X(connections_freed)                                                                           \
    X(bytes_received)                                                                              \
    X(bytes_sent)                                                                                  \
    X(program_requests)                                                                            \
    X(input_pauses)                                                                                \
    X(output_waits)                                                                                \
    X(close_timeouts)                                                                              \
    X(out_of_memory)                                                                               \
    X(memory_evictions)                                                                            \
    X(memory_refusals)                                                                             \
    X(port_shortages)                                                                              \
    X(descriptor_shortages)                                                                        \
    X(hugepage_shortages)                                                                          \
    X(buffer_shortages)                                                                            \
    X(file_waits)                                                                                  \
    X(file_bytes_uncopied)                                                                         \
    X(bytes_shared)                                                                                \
    X(broadcast_skips)                                                                             \
    X(zero_copy_sends)                                                                             \
    X(zero_copy_fallbacks)                                                                         \
    X(name_lookups)                                                                                \
    X(name_refusals)                                                                               \
    X(connect_fallbacks)                                                                           \
    X(udp_received)                                                                                \
    X(udp_sent)                                                                                    \
    X(udp_send_errors)                                                                             \
    X(udp_overflows)                                                                               \
    X(udp_device_drops)                                                                            \
    X(udp_no_port)                                                                                 \
    X(multicast_queries)                                                                           \
    X(multicast_reports)                                                                           \
    X(multicast_overflows)                                                                         \
    X(http_requests)                                                                               \
    X(http_refusals)                                                                               \
    X(http_body_overflows)                                                                         \
    X(http_deadlines_passed)                                                                       \
    X(http_replies_compressed)                                                                     \
    X(http2_connections)                                                                           \
    X(http2_streams_refused)                                                                       \
    X(http2_protocol_errors)                                                                       \
    X(http2_reset_floods)                                                                          \
    X(http2_ping_floods)                                                                           \
    X(http2_settings_floods)                                                                       \
    X(http2_continuation_floods)                                                                   \
    X(http2_unread_floods)                                                                         \
    X(http_file_cache_hits)                                                                        \
    X(http_file_cache_overflows)                                                                   \
    X(upstream_connects)                                                                           \
    X(upstream_reuses)                                                                             \
    X(upstream_waits)                                                                              \
    X(upstream_refusals)                                                                           \
    X(upstream_expiries)                                                                           \
    X(upstream_ejections)                                                                          \
    X(http_client_requests)                                                                        \
    X(http_client_retries)                                                                         \
    X(ws_opened)                                                                                   \
    X(ws_refusals)                                                                                 \
    X(ws_protocol_errors)                                                                          \
    X(ws_message_overflows)                                                                        \
    X(ws_pong_drops)                                                                               \
    X(ws_close_timeouts)                                                                           \
    X(tls_handshakes)                                                                              \
    X(tls_resumptions)                                                                             \
    X(tls_handshake_waits)                                                                         \
    X(tls_handshake_failures)                                                                      \
    X(tls_handshake_timeouts)                                                                      \
    X(tls_truncations)                                                                             \
    X(tls_errors)                                                                                  \
    X(tls_reloads)                                                                                 \
    X(tls_reload_failures)                                                                         \
    X(frames_received)                                                                             \
    X(frames_sent)                                                                                 \
    X(frames_malformed)                                                                            \
    X(frames_bad_checksum)                                                                         \
    X(frames_not_ours)                                                                             \
    X(frames_unsupported)                                                                          \
    X(fragments_received)                                                                          \
    X(fragments_sent)                                                                              \
    X(reassembly_timeouts)                                                                         \
    X(reassembly_overflows)                                                                        \
    X(replies_limited)                                                                             \
    X(frames_unroutable)                                                                           \
    X(route_lookups)                                                                               \
    X(firewall_admissions)                                                                         \
    X(left_to_kernel)                                                                              \
    X(raw_overflows)                                                                               \
    X(frame_shortages)                                                                             \
    X(neighbor_overflows)                                                                          \
    X(handoffs)                                                                                    \
    X(handoff_overflows)                                                                           \
    X(relayed)                                                                                     \
    X(relay_overflows)                                                                             \
    X(icmp_errors)                                                                                 \
    X(icmp_echoes)                                                                                 \
    X(tcp_segments_received)                                                                       \
    X(tcp_segments_sent)                                                                           \
    X(tcp_retransmit_timeouts)                                                                     \
    X(tcp_fast_retransmits)                                                                        \
    X(tcp_window_probes)                                                                           \
    X(tcp_out_of_order)                                                                            \
    X(tcp_reassembly_overflows)                                                                    \
    X(tcp_unacceptable)                                                                            \
    X(tcp_resets_sent)                                                                             \
    X(tcp_resets_received)                                                                         \
    X(tcp_segments_merged)                                                                         \
    X(tcp_segmentations)                                                                           \
    X(frames_external)                                                                             \
    X(tcp_retransmits)                                                                             \
    X(tcp_loss_probes)                                                                             \
    X(tcp_duplicates_reported)                                                                     \
    X(tcp_needless_recoveries)                                                                     \
    X(tcp_ecn_marks)                                                                               \
    X(tcp_ecn_reductions)                                                                          \
    X(tcp_keep_alives)                                                                             \
    X(tcp_black_holes_suspected)                                                                   \
    X(tcp_budget_refusals)                                                                         \
    X(tcp_cookies_sent)                                                                            \
    X(tcp_cookies_accepted)                                                                        \
    X(tcp_cookies_refused)                                                                         \
    X(tcp_orphan_overflows)                                                                        \
    X(tcp_time_wait_reuses)                                                                        \
    X(tcp_table_overflows)                                                                         \
    X(tcp_time_wait_overflows)

struct counters {
#define COUNTER_FIELD(name) uint64_t name;
    FOR_EACH_COUNTER(COUNTER_FIELD)
#undef COUNTER_FIELD
};

/* The counter's value, or -ENOENT. */
int64_t counters_find(const struct counters *counters, const char *name);

void counters_add(struct counters *sum, const struct counters *counters);

/* Logs `message` with every counter that is not zero. */
void counters_log(const struct counters *counters, const char *message);
