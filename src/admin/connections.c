/*
 * The bypass stack's connections, in the words of `ss -ti`. A reactor copies a few at each visit,
 * and this thread makes the text, so a reactor's pause does not grow with their number.
 */
#include <inttypes.h>

#include "admin/request.h"
#include "bypass/driver.h"
#include "inspect/visit.h"
#include "stack/tcp/internal.h"
#include "stack/tcp/window.h"

enum { CONNECTIONS_A_VISIT = 128, STEPS_A_VISIT = 8192 };

struct copy {
    struct tcp tcp; /* whose pointers must not be followed, but for the constant congestion.ops */
    size_t unread;
    size_t unacknowledged;
};

struct listing {
    in_port_t port; /* or 0 for all */
    bool one_line;
    uint64_t total;

    /* Of one reactor. */
    struct flow_walk walk;
    bool walked;

    /* Of one visit. */
    weft_time now;
    size_t seen;
    size_t count;
    size_t capacity;
    struct copy *copies;
    int error;
};

static void copy_connection(const struct flow_entry *entry, void *argument)
{
    struct listing *listing = argument;
    const struct tcp *tcp = container_of(entry, struct tcp, entry);

    listing->seen++;
    if (listing->port && listing->port != entry->flow.local_port &&
        listing->port != entry->flow.remote_port)
        return;
    if (listing->count == listing->capacity) {
        const size_t capacity = 2 * MAX(listing->capacity, CONNECTIONS_A_VISIT);
        struct copy *larger = reallocarray(listing->copies, capacity, sizeof *larger);

        if (!larger) {
            listing->error = -ENOMEM;
            return;
        }
        listing->copies = larger;
        listing->capacity = capacity;
    }
    listing->copies[listing->count++] = (struct copy){*tcp, tcp->input->bytes, tcp->output->bytes};
}

static int copy_some(struct reactor *reactor, void *argument)
{
    const struct stack *stack = &bypass_driver_of(reactor->net->drivers[BYPASS])->stack;
    struct listing *listing = argument;

    listing->now = stack->now;
    listing->seen = listing->count = 0;
    for (int i = 0; i < STEPS_A_VISIT && listing->seen < CONNECTIONS_A_VISIT && !listing->walked;
         i++)
        listing->walked =
            !flow_table_step(&stack->connections, &listing->walk, copy_connection, listing);
    return listing->error;
}

static double milliseconds(weft_time time)
{
    return (double)MAX(time, 0) / WEFT_MILLISECOND;
}

static void write_timer(FILE *out, const struct tcp *tcp, weft_time now)
{
    if (tcp_is_armed(tcp, TCP_TIMER_RETRANSMIT))
        fprintf(out, " timer:(%s,%.0fms,%u)", tcp_flight(tcp) > 0 ? "on" : "persist",
                milliseconds(tcp->deadlines[TCP_TIMER_RETRANSMIT] - now), tcp->timeouts);
}

/* As in Linux, the window and the amounts in flight are in segments. */
static void write_details(FILE *out, const struct tcp *tcp, const struct listing *listing)
{
    const uint32_t mss = MAX(tcp->mss, 1);
    const struct {
        const char *name;
        uint32_t value;
    } unless_zero[] = {
        {"backoff", tcp->backoff},
        {"mss", tcp->mss},
        {"cwnd", tcp->congestion.window / mss},
        {"ssthresh", tcp->congestion.threshold < INT32_MAX ? tcp->congestion.threshold / mss : 0},
        {"unacked", howmany(tcp_flight(tcp), mss)},
        {"lost", howmany(tcp->board.lost, mss)},
        {"sacked", howmany(tcp->board.sacked, mss)},
    };

    fprintf(out, "%s%s%s %s", tcp->timestamps ? " ts" : "", tcp->sack ? " sack" : "",
            tcp->ecn ? " ecn" : "", tcp->congestion.ops->name);
    if (tcp->scaling)
        fprintf(out, " wscale:%u,%u", tcp->send_shift, tcp->receive_shift);
    fprintf(out, " rto:%g", tcp->rto_us / 1e3);
    if (tcp->srtt_us)
        fprintf(out, " rtt:%g/%g", tcp->srtt_us / 1e3, tcp->rttvar_us / 1e3);
    for (size_t i = 0; i < COUNT_OF(unless_zero); i++)
        if (unless_zero[i].value)
            fprintf(out, " %s:%u", unless_zero[i].name, unless_zero[i].value);
    if (tcp->state < TCP_STATE_ESTABLISHED)
        return;
    fprintf(out, " lastack:%.0f rcv_space:%u snd_wnd:%u rcv_wnd:%u",
            milliseconds(listing->now - tcp->heard_at), tcp->receive_buffer, tcp->snd_wnd,
            tcp_receive_window(tcp));
}

static const char *format_end(const union ip_address *ip, in_port_t port,
                              char text[WEFT_ADDRESS_TEXT_SIZE])
{
    const weft_address address = address_of(ip, port, 0);

    return weft_address_format(&address, text);
}

static void write_connection(FILE *out, const struct copy *copy, unsigned reactor,
                             const struct listing *listing)
{
    static const char *const states[] = {
        [TCP_STATE_CLOSED] = "UNCONN",         [TCP_STATE_SYN_SENT] = "SYN-SENT",
        [TCP_STATE_SYN_RECEIVED] = "SYN-RECV", [TCP_STATE_ESTABLISHED] = "ESTAB",
        [TCP_STATE_CLOSE_WAIT] = "CLOSE-WAIT", [TCP_STATE_FIN_WAIT_1] = "FIN-WAIT-1",
        [TCP_STATE_FIN_WAIT_2] = "FIN-WAIT-2", [TCP_STATE_CLOSING] = "CLOSING",
        [TCP_STATE_LAST_ACK] = "LAST-ACK"};
    const struct tcp *tcp = &copy->tcp;
    const struct flow *flow = &tcp->entry.flow;
    char local[WEFT_ADDRESS_TEXT_SIZE];
    char peer[WEFT_ADDRESS_TEXT_SIZE];

    fprintf(out, "%-10s %7zu %7zu %24s %24s %7u", states[tcp->state], copy->unread,
            copy->unacknowledged, format_end(&flow->local_ip, flow->local_port, local),
            format_end(&flow->remote_ip, flow->remote_port, peer), reactor);
    write_timer(out, tcp, listing->now);
    fputs(listing->one_line ? "" : "\n\t", out);
    write_details(out, tcp, listing);
    fputc('\n', out);
}

static int list_reactor(FILE *out, unsigned id, struct listing *listing)
{
    listing->walk = (struct flow_walk){0};
    for (listing->walked = false; !listing->walked && !ferror(out);) {
        const int error = visit_reactor(id, copy_some, listing);

        if (error)
            return error;
        for (size_t i = 0; i < listing->count; i++)
            write_connection(out, &listing->copies[i], id, listing);
        listing->total += listing->count;
    }
    return 0;
}

static ssize_t send_text(void *request, const char *text, size_t size)
{
    return admin_send(request, text, size) ? (ssize_t)size : 0;
}

static void send_listing(struct admin_request *request, FILE *out)
{
    struct listing listing = {.port = htons((uint16_t)admin_number(request, "port", 0)),
                              .one_line = admin_number(request, "oneline", 0)};
    char summary[128] = "";

    fprintf(out, "%-10s %7s %7s %24s %24s %7s\n", "State", "Recv-Q", "Send-Q", "Local Address:Port",
            "Peer Address:Port", "Reactor");
    for (unsigned id = 0; id < request->config->group->count; id++) {
        const int error = list_reactor(out, id, &listing);

        if (error)
            weft_format(summary, sizeof summary, "the list is not complete: reactor %u: %s", id,
                        visit_explain(error));
    }
    free(listing.copies);
    fflush(out);
    admin_end(request, *summary,
              *summary ? summary : WEFT_TEXT("connections: %" PRIu64, listing.total));
}

void serve_connections(struct admin_request *request)
{
    if (!request->config->bypass) {
        admin_say(request, 409, "its connections are the kernel's, so ss -ti shows them");
        return;
    }

    FILE *out = fopencookie(request, "w", (cookie_io_functions_t){.write = send_text});

    if (!out) {
        admin_say(request, 500, "out of memory");
        return;
    }
    if (admin_begin(request, PLAIN_TEXT))
        send_listing(request, out);
    fclose(out);
}
