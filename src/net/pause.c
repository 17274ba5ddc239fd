/* A served connection that waits for its peer to take its output, with no handler and no stack. */
#include "net/listener.h"

bool conn_may_pause(const weft_conn *conn)
{
    return !conn_status(conn) && !conn->listener->stopped && conn_unsent(conn) >= CONN_SHORT_OUTPUT;
}

int conn_idle_until_sent(weft_conn *conn, weft_time deadline)
{
    conn->wants_sent = true;
    return weft_idle(conn, deadline);
}

void listener_unpause(weft_conn *conn)
{
    conn->paused = false;
    conn->timer.fire = conn_on_timer;
    timer_pause(&conn->timer);
    listener_schedule(conn);
}

static void on_pause_timer(struct timer *timer)
{
    weft_conn *conn = container_of(timer, weft_conn, timer);

    conn_check_progress(conn);
    listener_unpause(conn);
}

void listener_pause(weft_conn *conn)
{
    conn->wants_sent = false;
    conn->paused = true;
    conn->timer.fire = on_pause_timer;
    if (!conn_may_pause(conn)) /* a destructor of the handler's has changed that */
        listener_unpause(conn);
}
