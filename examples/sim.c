/* Tests an unchanged echo server over bad links, for a hundred seeds. See docs/guide/sim.md. */
#include <assert.h>
#include <string.h>
#include <weft/sim.h>
#include <weft/weft.h>

#define HOUR (3600 * WEFT_SECOND)

/* The program under test. It hangs up on a client that is silent for an hour. */
static int echo(weft_conn *conn, void *arg)
{
    char buf[4096];
    ssize_t n;

    while ((n = weft_read(conn, buf, sizeof buf, weft_after(HOUR))) > 0)
        if (weft_write(conn, buf, n, WEFT_FOREVER) < 0)
            break;
    return 0;
}

static int server(void *arg)
{
    return weft_serve(":7000", echo, NULL);
}

static int client(void *arg)
{
    const weft_time began = weft_now();
    weft_conn *conn;
    char reply[5];
    const int error = weft_connect(&conn, "10.0.0.1:7000", WEFT_FOREVER);

    if (error)
        return error;
    weft_write(conn, "hello", 5, WEFT_FOREVER);

    ssize_t n = weft_read_exact(conn, reply, 5, WEFT_FOREVER);

    assert(n == 5 && memcmp(reply, "hello", 5) == 0);
    n = weft_read(conn, reply, 5, WEFT_FOREVER);
    assert(n == 0 && weft_now() - began >= HOUR);
    return weft_close(conn, WEFT_FOREVER);
}

int main(void)
{
    const weft_sim_link bad = {.delay = 40 * WEFT_MILLISECOND, .loss = 0.05, .reorder = 0.1};

    for (uint64_t seed = 1; seed <= 100; seed++) {
        weft_sim *sim;
        weft_sim_host *host;

        if (weft_sim_new(&sim, seed) < 0)
            return 1;
        weft_sim_set_link(sim, NULL, NULL, &bad);
        weft_sim_add(sim, NULL, &(weft_sim_config){"10.0.0.1/24", server, .reactors = 4});
        if (weft_sim_add(sim, &host, &(weft_sim_config){"10.0.0.2/24", client}) == 0)
            weft_sim_wait(host, 2 * HOUR);
        if (weft_sim_end(sim) != 0) /* the first failure, which was logged with the seed */
            return 1;
    }
    return 0;
}
