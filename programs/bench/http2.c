/*
 * `http --http2`: a fiber for each connection. In a closed loop it replaces each stream that ends.
 * Under --rate one more fiber keeps the schedule, and opens streams wherever there is room.
 */
#include "http2.h"

#include <inttypes.h>
#include <nghttp2/nghttp2.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "team.h"

struct sessions {
    struct shard *shard;
    struct session *each;
    uint64_t next;       /* where the search for room goes on */
    weft_semaphore room; /* released when a session has some, if `awaits_room` */
    bool awaits_room;
};

static bool has_room(const struct session *session)
{
    return session->now.open < session->now.limit;
}

static void refill(struct sessions *sessions, struct session *session)
{
    struct shard *shard = session->shard;

    while (session->retry_count > 0 && has_room(session))
        http2_send_request(session, session->retries[--session->retry_count]);
    while (!shard->load->rate && has_room(session) && weft_now_coarse() < shard->end)
        http2_send_request(session, weft_now_coarse());
    if (sessions->awaits_room && has_room(session)) {
        sessions->awaits_room = false;
        weft_semaphore_release(&sessions->room);
    }
}

/* No request that is sent later can time out before this. */
static weft_time first_deadline(const struct session *session)
{
    weft_time first = weft_now_coarse() + session->shard->load->timeout;

    for (uint32_t i = 0; i <= session->stream_mask; i++)
        if (session->streams[i].id)
            first = MIN(first, session->streams[i].deadline);
    return first;
}

static void warn_of_limit(const struct connection *now)
{
    static atomic_flag warned = ATOMIC_FLAG_INIT;

    if (now->has_settings && !now->draining && now->limit < http_settings.streams &&
        !atomic_flag_test_and_set(&warned))
        weft_log(WEFT_WARNING, "the server allows fewer streams than --streams", "allowed",
                 WEFT_TEXT("%" PRIu32, now->limit), "fix", "raise --connections instead");
}

/* Returns when the connection is of no more use. */
static void exchange(struct sessions *sessions, struct session *session)
{
    struct shard *shard = session->shard;
    struct connection *now = &session->now;
    weft_time deadline = first_deadline(session);
    size_t needed = FRAME_HEAD;

    while (!now->draining || now->open > 0) {
        const void *data;
        ssize_t size = weft_peek(now->conn, &data, needed, deadline);

        if (weft_now_coarse() >= deadline || size == -ETIMEDOUT) {
            deadline = first_deadline(session);
            if (deadline <= weft_now_coarse() || !now->has_settings)
                size = -ETIMEDOUT;
            else if (size == -ETIMEDOUT)
                continue;
        }
        if (size <= 0) {
            /* A server may close a connection that is idle. */
            if (now->open > 0 || !now->has_settings)
                conns_transfer_failed(&shard->tally, size);
            return;
        }

        const ssize_t taken = http2_receive(session, data, (size_t)size);

        if (taken < 0)
            return;
        needed = size - taken < FRAME_HEAD ? FRAME_HEAD
                                           : http2_frame_size((const uint8_t *)data + taken);
        weft_consume(now->conn, (size_t)taken);
        shard->tally.so_far.bytes += (uint64_t)taken;
        warn_of_limit(now);
        refill(sessions, session);
    }
}

static bool agreed_on_http2(weft_conn *conn)
{
    weft_tls_info tls;

    return weft_tls_describe(conn, &tls) < 0 || (tls.protocol && strcmp(tls.protocol, "h2") == 0);
}

static void use_connection(struct sessions *sessions, struct session *session, weft_conn *conn)
{
    struct connection *now = &session->now;

    *now = (struct connection){.conn = conn,
                               .next_id = 1,
                               .send_window = DEFAULT_WINDOW,
                               .initial_send_window = DEFAULT_WINDOW};
    if (!agreed_on_http2(conn)) {
        tally_fail(&session->shard->tally, FAILED_CONNECT, "the server does not speak HTTP/2");
    } else if (nghttp2_hd_inflate_new(&now->inflater) != 0) {
        conns_transfer_failed(&session->shard->tally, -ENOMEM);
    } else {
        http2_send_preface(session);
        exchange(sessions, session);
        nghttp2_hd_inflate_del(now->inflater);
    }
    now->limit = now->open = 0;
    memset(session->streams, 0, (session->stream_mask + 1) * sizeof *session->streams);
    if (now->uploader) {
        weft_cancel(now->uploader);
        join_regardless(now->uploader);
    }
}

static void run_session(void *context, uint64_t member)
{
    struct sessions *sessions = context;
    struct session *session = &sessions->each[member];
    struct shard *shard = sessions->shard;
    weft_conn **conn = &shard->conns[member];

    while (!weft_stopping() && weft_now_coarse() < shard->end) {
        session->now.has_replied = false;
        if (conns_open(shard, conn))
            use_connection(sessions, session, *conn);
        conns_abort(conn);
        if (!session->now.has_replied && weft_sleep(RECONNECT_PAUSE) < 0)
            break;
    }
}

/* Returns NULL if the fiber is cancelled. */
static struct session *await_room(struct sessions *sessions)
{
    const uint64_t count = sessions->shard->connections;

    do {
        for (uint64_t i = 0; i < count; i++) {
            struct session *session = &sessions->each[sessions->next++ % count];

            if (has_room(session) && session->retry_count == 0)
                return session;
        }
        sessions->awaits_room = true;
    } while (weft_semaphore_acquire(&sessions->room, WEFT_FOREVER) == 0);
    return NULL;
}

static void keep_schedule(void *context, uint64_t member)
{
    struct sessions *sessions = context;
    struct session *session;
    weft_time due;

    while ((due = shard_await_send(sessions->shard)) && (session = await_room(sessions)))
        http2_send_request(session, due);
}

/* A request that is still out is waited for, or a server that hung near the end would pass. */
static void await_replies(const struct sessions *sessions)
{
    for (uint64_t i = 0; i < sessions->shard->connections; i++)
        while (sessions->each[i].now.open > 0)
            if (weft_sleep(WEFT_MILLISECOND) < 0)
                return;
}

static int run_sessions(struct sessions *sessions)
{
    struct shard *shard = sessions->shard;
    struct team readers;
    struct team schedule;
    int error = team_start(&readers, shard->connections, run_session, sessions);

    if (error)
        return error;
    if (shard->load->rate)
        error = team_start(&schedule, 1, keep_schedule, sessions);
    if (!error)
        shard_measure(shard);
    if (!error && shard->load->rate) {
        team_cancel(&schedule);
        team_join(&schedule);
    }
    await_replies(sessions);
    team_cancel(&readers);
    team_join(&readers);
    return error;
}

int http2_drive(struct shard *shard)
{
    const uint64_t count = shard->connections;
    uint32_t entries = 1;

    while (entries < http_settings.streams)
        entries *= 2;

    struct sessions sessions = {shard, calloc(count, sizeof *sessions.each)};
    struct stream *streams = calloc(count * entries, sizeof *streams);
    weft_time *retries = calloc(count * entries, sizeof *retries);
    int error = sessions.each && streams && retries ? 0 : -ENOMEM;

    for (uint64_t i = 0; i < count && !error; i++)
        sessions.each[i] =
            (struct session){shard, streams + i * entries, entries - 1, retries + i * entries};
    if (!error)
        error = run_sessions(&sessions);
    for (uint64_t i = 0; i < count; i++)
        conns_abort(&shard->conns[i]);
    free(retries);
    free(streams);
    free(sessions.each);
    return error;
}
