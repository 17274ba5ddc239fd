/* A new connection, what its driver reports, and its small accessors. */
#include "fiber/wait.h"
#include "net/listener.h"
#include "net/memory.h"
#include "net/proxy_protocol.h"
#include "os/abi.h"

weft_conn *conn_new(struct stream_driver *driver)
{
    weft_conn *conn = slab_alloc(&driver->conns);

    if (unlikely(!conn)) {
        net_note_shortage(driver->net, -ENOMEM);
        return NULL;
    }
    driver->net->scheduler->counters.connections_made++;
    budget_charge(&driver->net->memory, driver->conns.object_size);
    *conn = (weft_conn){
        .net = driver->net,
        .driver = driver,
        .references = 1,
        .made_at = conn_age_clock(driver->net),
    };
    list_init(&conn->readers);
    list_init(&conn->writers);
    list_init(&conn->link);
    timer_init(&conn->timer, conn_on_timer);
    return conn;
}

void conn_free(weft_conn *conn)
{
    conn->net->scheduler->counters.connections_freed++;
    while (unlikely(conn->attachments)) {
        struct attachment *attachment = conn->attachments;

        conn->attachments = attachment->next;
        attachment->ops->free(attachment, conn);
    }
    queue_clear(&conn->output);
    budget_charge(&conn->net->memory, -(ssize_t)conn->driver->conns.object_size);
    memory_trim_later(conn->net);
    slab_free(&conn->driver->conns, conn);
}

int conn_wait(weft_conn *conn, const char *what, struct list *queue, weft_time deadline)
{
    struct clause clause;

    /* Another fiber may close it between the wake-up and this fiber's turn. */
    conn->references++;
    wait_add(conn->net->scheduler, &clause, queue, 0);
    if (unlikely(conn->throttled) && queue == &conn->readers)
        conn_resume_input(conn);

    /* NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): waking takes it out of the queue */
    const int error = wait_park(conn->net->scheduler, what, deadline);
    const bool closed = conn->closed;

    conn_unref(conn);
    return unlikely(closed) ? -EBADF : error;
}

static inline void announce_input(weft_conn *conn)
{
    conn->input_moved = true;
    if (conn->idle)
        listener_schedule(conn);
    wake_all(&conn->readers);
}

void conn_connected(weft_conn *conn)
{
    conn->connecting = false;
    wake_all(&conn->writers);
}

void conn_received(weft_conn *conn, struct buffer *first)
{
    struct net *net = conn->net;
    const bool wanted = likely(!conn->closed && !conn->detached);
    bool keeping = wanted;

    if (unlikely(conn->layer) && wanted) {
        for (const struct buffer *buffer = first; buffer; buffer = buffer->next)
            net->scheduler->counters.bytes_received += buffer->size;
        if (!conn->layer->ops->receive(conn, first))
            return;
        first = NULL;
    }
    for (struct buffer *buffer = first, *next; buffer; buffer = next) {
        next = buffer->next;
        net->scheduler->counters.bytes_received += buffer->size;
        if (likely(keeping))
            keeping = queue_adopt(&conn->input, &net->heap, buffer);
        else
            buffer_discard(buffer);
    }
    if (unlikely(!keeping)) {
        if (wanted)
            conn_break(conn, -ENOMEM);
        else if (conn->closed && !conn->sending)
            conn_continue_closing(conn);
        return;
    }
    if (!conn->sending)
        conn->progress_at = net->scheduler->now;
    if (unlikely(conn_input_is_high(conn)) && !conn->throttled) {
        conn->throttled = true;
        net->scheduler->counters.input_pauses++;
    }
    announce_input(conn);
}

void conn_input_ended(weft_conn *conn)
{
    if (unlikely(conn->layer) && !conn->input_ended && !conn->closed)
        conn->layer->ops->cut(conn);
    conn->input_ended = conn->saw_fin = true;
    announce_input(conn);
    if (conn->closed && !conn->sending)
        conn_continue_closing(conn);
}

void conn_sent(weft_conn *conn)
{
    const size_t unsent = conn_unsent(conn);

    conn->sending = unsent > 0;
    if (unlikely(conn->sending))
        conn->progress_at = conn->net->scheduler->now;
    if (unlikely(conn_deferred(conn)))
        conn->layer->ops->sent(conn);
    if (unlikely(conn->paused) && unsent <= CONN_SHORT_OUTPUT / 2)
        listener_unpause(conn);
    if (unsent <= conn_send_queue(conn) / 2)
        wake_all(&conn->writers);
    if (unlikely(conn->closed))
        conn_continue_closing(conn);
}

void conn_failed(weft_conn *conn, int error)
{
    conn->input_ended = true;
    announce_input(conn);
    conn_send_failed(conn, error);
}

void conn_send_failed(weft_conn *conn, int error)
{
    /* -ETIMEDOUT means that a deadline passed, and invites a retry. */
    if (error == -ETIMEDOUT && !conn->connecting)
        error = -ECONNABORTED;
    if (!conn->error)
        conn->error = error;
    if (conn->paused)
        listener_unpause(conn);
    wake_all(&conn->writers);
    if (conn->closed)
        conn_continue_closing(conn);
}

size_t conn_backlog(weft_conn *conn)
{
    return conn->detached ? 0 : conn_queued(conn) + conn->driver->conn_ops->undelivered(conn);
}

bool conn_check_progress(weft_conn *conn)
{
    const uint32_t backlog = (uint32_t)conn_backlog(conn);

    if (backlog == conn->backlog_seen)
        return false;
    conn->backlog_seen = backlog;
    conn->progress_at = conn->net->scheduler->now;
    return true;
}

/* Why the driver cannot be asked about it, or 0. */
static int driver_status(const weft_conn *conn, const char *call)
{
    net_check_owner(conn->net, call);
    return conn->closed || conn->detached ? conn_status(conn) : 0;
}

static int get_address(weft_conn *conn, bool peer, weft_address *out, const char *call)
{
    const int error = driver_status(conn, call);

    if (error || (unlikely(conn->attachments) && proxy_protocol_address(conn, peer, out)))
        return error;
    return conn->driver->conn_ops->address(conn, peer, out);
}

/* The limits are Linux's, so that a program means the same on every driver. */
int weft_keep_alive(weft_conn *conn, weft_time idle, weft_time interval, unsigned probes)
{
    const weft_time longest = INT16_MAX * WEFT_SECOND;
    const int error = driver_status(conn, __func__);

    if (error || idle == 0)
        return error ? error : conn->driver->conn_ops->keep_alive(conn, (struct keep_alive){0});
    if (MIN(idle, interval) <= 0 || MAX(idle, interval) > longest || probes < 1 ||
        probes > INT8_MAX)
        return -EINVAL;
    return conn->driver->conn_ops->keep_alive(
        conn, (struct keep_alive){(uint16_t)howmany(idle, WEFT_SECOND),
                                  (uint16_t)howmany(interval, WEFT_SECOND), (uint8_t)probes});
}

int weft_user_timeout(weft_conn *conn, weft_time timeout)
{
    const int error = driver_status(conn, __func__);

    if (error || timeout < 0 || timeout > INT32_MAX * WEFT_MILLISECOND)
        return error ? error : -EINVAL;
    return conn->driver->conn_ops->user_timeout(conn, (uint32_t)howmany(timeout, WEFT_MILLISECOND));
}

int weft_conn_configure_sized(weft_conn *conn, const weft_socket_options *options,
                              size_t options_size)
{
    struct socket_options checked;
    struct problem problem;
    int error = driver_status(conn, "weft_conn_configure");

    if (error)
        return error;
    error = socket_options_check(&checked, IMPORT(weft_socket_options, options, options_size),
                                 USE_OPEN_CONNECTION, conn->net, &problem);
    if (!error)
        error = conn->driver->conn_ops->configure(conn, &checked, &problem);
    if (error) {
        log_problem(WEFT_WARNING, &problem);
    } else if (checked.send_queue_bits) {
        conn->output_limit_bits = checked.send_queue_bits;
        wake_all(&conn->writers);
    }
    return error;
}

int weft_conn_describe_sized(weft_conn *conn, weft_conn_info *info, size_t info_size)
{
    weft_conn_info whole;
    int error = driver_status(conn, "weft_conn_describe");

    if (!error)
        error = conn->driver->conn_ops->describe(conn, &whole);
    if (error)
        return error;
    whole.queued += conn_unsent(conn) + (conn->layer ? conn->layer->written.bytes : 0);
    abi_export(info, info_size, &whole, sizeof whole);
    return 0;
}

int weft_local_address(weft_conn *conn, weft_address *out)
{
    return get_address(conn, false, out, __func__);
}

int weft_peer_address(weft_conn *conn, weft_address *out)
{
    return get_address(conn, true, out, __func__);
}

void weft_set_state(weft_conn *conn, void *state, void (*destroy)(void *state))
{
    void (*const destroy_old)(void *) = conn->destroy_state;
    void *const old = conn->state;

    net_check_owner(conn->net, __func__);
    conn->state = state;
    conn->destroy_state = destroy;
    if (destroy_old && (old != state || conn->released)) {
        struct weft_fiber *self = conn->net->scheduler->running;

        self->callback_depth++; /* so that no time slice ends inside it */
        destroy_old(old);
        self->callback_depth--;
    }
}

void *weft_state(const weft_conn *conn)
{
    net_check_owner(conn->net, __func__);
    return conn->state;
}
