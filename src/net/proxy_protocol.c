/* Reading a connection's PROXY header, with no fiber while it waits. */
#include "net/proxy_protocol.h"

#include "net/listener.h"
#include "net/memory.h"
#include "net/proxy_header.h"

#define HEADER_TIMEOUT (10 * WEFT_SECOND)

struct proxied {
    struct attachment attachment;
    weft_time deadline;         /* WEFT_FOREVER once the header is accepted or refused */
    struct proxy_header header; /* zeroed until it is accepted */
};

static void log_refusal(weft_conn *conn, const char *why)
{
    char text[WEFT_ADDRESS_TEXT_SIZE];
    weft_address peer;

    if (log_is_due(&conn->net->next_proxy_log, conn->net->scheduler->now))
        weft_log(WEFT_WARNING, "closed a connection that has no valid PROXY header", "peer",
                 weft_peer_address(conn, &peer) == 0 ? weft_address_format(&peer, text) : NULL,
                 "cause", why, "fix", "connect through a proxy that sends the PROXY protocol");
}

/* An idle connection is closed at its deadline with no call of its handler. */
static void report_if_late(struct attachment *attachment, weft_conn *conn, bool reset)
{
    if (conn->net->scheduler->now < container_of(attachment, struct proxied, attachment)->deadline)
        return;
    conn->net->scheduler->counters.proxy_header_timeouts++;
    log_refusal(conn, "the header did not arrive within 10 s");
}

static void free_proxied(struct attachment *attachment, weft_conn *conn)
{
    memory_charge_malloc(conn->net, -(ssize_t)sizeof(struct proxied));
    free(container_of(attachment, struct proxied, attachment));
}

static const struct attachment_ops proxied_ops = {.release = report_if_late, .free = free_proxied};

static struct proxied *find_proxied(const weft_conn *conn)
{
    for (struct attachment *at = conn->attachments; at; at = at->next)
        if (at->ops == &proxied_ops)
            return container_of(at, struct proxied, attachment);
    return NULL;
}

static struct proxied *attach_proxied(weft_conn *conn)
{
    struct proxied *proxied = calloc(1, sizeof *proxied);

    if (!proxied) {
        net_note_shortage(conn->net, -ENOMEM);
        return NULL;
    }
    memory_charge_malloc(conn->net, sizeof *proxied);
    proxied->deadline = weft_after(HEADER_TIMEOUT);
    conn_attach(conn, &proxied->attachment, &proxied_ops);
    return proxied;
}

/* Returns as proxy_header_parse does, and consumes nothing. Precondition: there is input. */
static ssize_t parse_input(const weft_conn *conn, struct proxy_header *out, const char **why)
{
    uint8_t bytes[PROXY_HEADER_MAX];
    const size_t size = MIN(conn->input.bytes, sizeof bytes);

    cursor_read(&(struct cursor){.buffer = conn->input.head}, bytes, size);
    return proxy_header_parse(out, bytes, size, why);
}

/* The listener's handler finds the connection as it would one that has just been accepted. */
static int call_listeners_handler(weft_conn *conn, size_t header_size, void *arg)
{
    conn_drop_input(conn, header_size);
    conn->input_moved = false;
    timer_pause(&conn->timer);
    listener_expect_input(conn);
    conn->serve = conn->listener->handler;
    return conn->serve(conn, arg);
}

int proxy_protocol_serve(weft_conn *conn, void *arg)
{
    struct proxied *proxied = find_proxied(conn) ?: attach_proxied(conn);
    const char *why = "the connection ended inside the header";
    struct proxy_header header;

    if (!proxied)
        return -ENOMEM;
    /* One that ends with no byte sent is a TCP health check, and not an error. */
    if (conn->input.bytes == 0)
        return weft_idle(conn, proxied->deadline);

    const ssize_t size = parse_input(conn, &header, &why);

    if (size == 0 && !conn->input_ended)
        return weft_idle(conn, proxied->deadline);
    proxied->deadline = WEFT_FOREVER;
    if (size <= 0) {
        conn->net->scheduler->counters.proxy_header_errors++;
        log_refusal(conn, why);
        return -EBADMSG;
    }
    proxied->header = header;
    return call_listeners_handler(conn, (size_t)size, arg);
}

bool proxy_protocol_address(const weft_conn *conn, bool peer, weft_address *out)
{
    const struct proxied *proxied = find_proxied(conn);

    if (!proxied || proxied->header.source.any.sa_family == AF_UNSPEC)
        return false;
    *out = peer ? proxied->header.source : proxied->header.destination;
    return true;
}
