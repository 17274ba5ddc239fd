/*
 * every_struct OPTIONS...: gives each extensible struct to the library, or takes it, in a directory
 * of certificates. Each ends at a page that cannot be touched, so a library whose structs are
 * longer crashes if it uses its own size. Arrays have two entries, to show the stride.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include <weft/client.h>
#include <weft/sim.h>
#include <weft/websocket.h>
#include <weft/weft.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))
#define SOON weft_after(10 * WEFT_SECOND)
#define GUARDED(type, ...) ((type *)guarded(&(type){__VA_ARGS__}, sizeof(type)))
#define GUARDED_ARRAY(type, ...)                                                                   \
    ((type *)guarded((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})))

static uint64_t first_option;
static uint64_t second_option;

static void fail(const char *condition)
{
    fprintf(stderr, "failed: %s\n", condition);
    abort();
}

static void *guarded(const void *value, size_t size)
{
    const size_t page = (size_t)getpagesize();
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(pages != MAP_FAILED && size <= page && mprotect(pages + page, page, PROT_NONE) == 0);
    return memcpy(pages + page - size, value, size);
}

static int return_seven(void *arg)
{
    return 7;
}

static void use_fibers(void)
{
    const weft_group *group = GUARDED(weft_group, .name = "batch", .shares = 10);
    const weft_key *key = GUARDED(weft_key, .destroy = free);
    weft_fiber *fiber;

    CHECK(weft_spawn_with(&fiber, return_seven, NULL,
                          GUARDED(weft_spawn_options, .group = group)) == 0);

    weft_case *cases = GUARDED_ARRAY(weft_case, {.at = SOON}, {.join = fiber});

    CHECK(weft_select(cases, 2, SOON) == 1 && cases[1].result == 7);
    CHECK(weft_key_set(key, malloc(1)) == 0 && weft_key_get(key));
    CHECK(weft_mutex_lock(GUARDED(weft_mutex, 0), SOON) == 0);
    CHECK(weft_set_limits(GUARDED(weft_limits, .max_fibers = 900)) == 0);
    CHECK(weft_get_limits().max_fibers == 900);
}

static void finish_with(void *done, int result)
{
    weft_wait_group_done(done);
}

static void release_nothing(weft_pin *pin)
{
}

static void use_pools_and_metrics(void)
{
    weft_wait_group *done = GUARDED(weft_wait_group, .count = 1);
    weft_affinity *affinity = GUARDED(weft_affinity, 0);
    weft_pin *pin = GUARDED(weft_pin, 0);
    weft_metric *metric;
    weft_pool *pool;
    int result;

    CHECK(weft_pool_new(&pool, GUARDED(weft_pool_config, .name = "own", .threads = 1)) == 0);
    CHECK(weft_offload_to(pool, return_seven, NULL, &result, SOON) == 0 && result == 7);
    CHECK(weft_pool_read(pool).threads == 1);
    weft_pin_init(pin, release_nothing);
    CHECK(weft_schedule_on_pool(NULL, weft_pool_find("reactors"), affinity,
                                weft_then(finish_with, done, pin), 0) == 0);
    CHECK(weft_wait_group_wait(done, SOON) == 0 &&
          weft_affinity_get(affinity) == weft_thread_self());
    CHECK(weft_metric_new(&metric, GUARDED(weft_metric_config, .kind = WEFT_GAUGE, .name = "level",
                                           .help = "A level.")) == 0);
}

static void use_files_and_datagrams(void)
{
    weft_file_info *info = GUARDED(weft_file_info, 0);
    weft_datagram *batch = GUARDED_ARRAY(weft_datagram, {0}, {0});
    weft_file *file;
    weft_udp *udp;

    CHECK(weft_path_stat(".", info, SOON) == 0 && S_ISDIR(info->mode));
    CHECK(weft_file_open(&file, "root.pem", O_RDONLY, 0, SOON) == 0);
    CHECK(weft_file_stat(file, info) == 0 && S_ISREG(info->mode) && weft_file_close(file) == 0);
    CHECK(weft_udp_open(&udp, "127.0.0.1:0") == 0);
    for (size_t size = 1; size <= 2; size++)
        CHECK(weft_udp_send(udp, weft_udp_address(udp), "ab", size, SOON) == 0);
    CHECK(weft_udp_receive(udp, batch, 2, SOON) == 2 && batch[0].size == 1 && batch[1].size == 2);
    CHECK(weft_udp_reply(udp, &batch[1], "abc", 3, SOON) == 0);
    CHECK(weft_udp_read(udp, (char[3]){0}, 3, &batch[1], SOON) == 3 && batch[1].size == 3);
    weft_udp_close(udp);
}

static void use_socket_options(void)
{
    const weft_socket_options *options = GUARDED(weft_socket_options, .ttl = 9);
    weft_conn_info *info = GUARDED(weft_conn_info, 0);
    char address[WEFT_ADDRESS_TEXT_SIZE];
    weft_listener *listener;
    weft_buffer *buffer;
    weft_conn *conn;
    weft_udp *udp;

    CHECK(weft_listen_with(&listener, "127.0.0.1:0", options) == 0);
    weft_address_format(weft_listener_address(listener), address);
    CHECK(weft_connect_with(&conn, address, options, SOON) == 0);
    CHECK(weft_conn_configure(conn, options) == 0);
    CHECK(weft_buffer_new(&buffer, 1024) == 0 && buffer->size == 1024);
    weft_buffer_release(buffer);
    CHECK(weft_conn_describe(conn, info) == 0 && info->mss > 0);
    CHECK(weft_udp_open_with(&udp, "127.0.0.1:0", options) == 0);
    weft_udp_close(udp);
    weft_abort(conn);
    weft_listener_close(listener);
}

static int reply_with_protocol(weft_request *request, void *arg)
{
    weft_tls_info *info = GUARDED(weft_tls_info, 0);

    CHECK(weft_tls_describe(request->conn, info) == 0 && request->field_count > 0);
    return weft_http_reply(request, 200, NULL, info->version, strlen(info->version));
}

static void fetch_and_lease(const char *address)
{
    const char *url = WEFT_TEXT("https://%s/second", address);
    weft_upstream *upstream;
    weft_client *client;
    weft_fetch *fetch;
    weft_lease *lease;
    weft_tls *tls;

    CHECK(weft_tls_client_new(&tls, GUARDED(weft_tls_config, .ca_file = "root.pem")) == 0);
    CHECK(weft_client_new(&client,
                          GUARDED(weft_client_config, .pool.tls = tls, .max_body_size = 3)) == 0);
    CHECK(weft_client_fetch(client, &fetch, GUARDED(weft_fetch_request, .url = url), SOON) ==
          -EMSGSIZE);
    CHECK(weft_client_start(client, &fetch, GUARDED(weft_fetch_request, .url = url), SOON) == 0);
    CHECK(weft_fetch_wait(fetch, SOON) == 0 && fetch->status == 200 &&
          fetch->length == strlen("TLSv1.3"));
    weft_fetch_free(fetch);
    weft_client_free(client);
    CHECK(weft_upstream_new(&upstream,
                            GUARDED(weft_upstream_config, .address = address, .tls = tls)) == 0);
    CHECK(weft_upstream_acquire(upstream, &lease, NULL, SOON) == 0 && lease->conn &&
          !lease->reused);
    weft_lease_release(lease, WEFT_LEASE_CLOSE);
    weft_upstream_free(upstream);
    weft_tls_free(tls);
}

static void use_https(void)
{
    const weft_tls_identity *more = GUARDED_ARRAY(weft_tls_identity, {"shop.pem", "shop.key"},
                                                  {"localhost.pem", "localhost.key"});
    weft_router *router;
    weft_server *server;
    weft_tls *tls;

    CHECK(weft_tls_server_new(&tls, GUARDED(weft_tls_config, .identity = more[0],
                                            .more_identities = more, .more_identity_count = 2)) ==
          0);
    CHECK(weft_router_new(&router, GUARDED_ARRAY(weft_route, {"/first", weft_http_files},
                                                 {"/second", reply_with_protocol}, {NULL})) == 0);
    CHECK(weft_server_start(&server, "localhost:0", weft_tls_connection,
                            GUARDED(weft_tls_service, .tls = tls, .handler = weft_http_connection,
                                    .arg = GUARDED(weft_http_config, .handler = weft_http_route,
                                                   .arg = router))) == 0);
    fetch_and_lease(WEFT_TEXT("localhost:%u", weft_address_port(weft_server_address(server))));
    weft_server_stop(server);
    CHECK(weft_server_wait(server) == 0);
    weft_router_free(router);
    weft_tls_free(tls);
}

static int end_at_once(weft_ws *ws, void *arg)
{
    return 0;
}

static int accept_websocket(weft_request *request, void *arg)
{
    return weft_ws_upgrade(request, GUARDED(weft_ws_config, .protocols = "b"), end_at_once, NULL);
}

static void use_websocket(void)
{
    weft_server *server;
    weft_ws *ws;

    CHECK(weft_server_start(&server, "127.0.0.1:0", weft_http_connection,
                            GUARDED(weft_http_config, .handler = accept_websocket)) == 0);
    CHECK(weft_ws_connect(
              &ws, WEFT_TEXT("ws://127.0.0.1:%u", weft_address_port(weft_server_address(server))),
              GUARDED(weft_ws_config, .protocols = "a, b"), SOON) == 0);
    CHECK(strcmp(ws->protocol, "b") == 0 && weft_ws_close(ws, 0, NULL, SOON) == 0);
    weft_server_stop(server);
    CHECK(weft_server_wait(server) == 0);
}

static int use_frames(void *arg)
{
    weft_device *device = GUARDED(weft_device, 0);
    weft_frames *frames;
    weft_frame *batch[2];

    CHECK(weft_device_read(WEFT_MAIN_DEVICE, device) == 0 && device->mtu == 1400);
    CHECK(weft_frames_open(&frames, WEFT_MAIN_DEVICE, (weft_claim){WEFT_CLAIM_UDP_PORT, 9}) == 0);
    CHECK(weft_frames_allocate(frames, batch, 2, SOON) == 2);
    memset(batch[0]->data, 0xff, batch[0]->size = 60);
    CHECK(weft_frames_send(frames, batch, 1, SOON) == 1);
    weft_frames_free(frames, batch + 1, 1);
    weft_frames_close(frames);
    return 0;
}

static void use_a_simulation(void)
{
    weft_sim_host *host;
    weft_sim *sim;

    CHECK(weft_sim_new(&sim, 1) == 0);
    CHECK(weft_sim_add(sim, &host,
                       GUARDED(weft_sim_config, .ip = "10.0.0.1/24", .start = use_frames,
                               .mtu = 1400)) == 0);
    CHECK(weft_sim_set_link(sim, NULL, NULL, GUARDED(weft_sim_link, .mtu = 1400)) == 0);
    CHECK(weft_sim_wait(host, WEFT_SECOND) == 0 && weft_sim_end(sim) == 0);
}

static int start(void *arg)
{
    CHECK(first_option == 1 && second_option == 2);
    use_fibers();
    use_socket_options();
    use_pools_and_metrics();
    use_files_and_datagrams();
    use_https();
    use_websocket();
    return 0;
}

int main(int argc, char **argv)
{
    const weft_option *options =
        GUARDED_ARRAY(weft_option, {"first", "COUNT", "1", NULL, weft_parse_count, &first_option},
                      {"second", "COUNT", "2", NULL, weft_parse_count, &second_option}, {NULL});

    use_a_simulation();
    CHECK(weft_launch(GUARDED(weft_program, .options = options), NULL) == 0);
    weft_stop();
    CHECK(weft_wait() == 0);
    return weft_run(argc, argv, GUARDED(weft_program, .options = options, .start = start));
}
