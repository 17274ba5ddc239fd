/* A TLS connection is a connection like any other. */
#include "in_tls.h"
#include "tls/direct.h"

static char scratch[256 * KIB];

static ssize_t read_some(weft_conn *conn)
{
    return weft_read(conn, scratch, sizeof scratch, SOON);
}

struct stream {
    weft_conn *conn;
    uint64_t seed;
    size_t size;
};

static size_t any_size(struct stream *stream, size_t done, size_t most)
{
    const size_t scale = (size_t)1 << random_below(&stream->seed, 20);
    const size_t size = 1 + random_below(&stream->seed, scale);

    return MIN(MIN(size, most), stream->size - done);
}

static int write_every_way(void *argument)
{
    struct stream *stream = argument;
    weft_conn *conn = stream->conn;
    uint8_t *bytes = malloc(stream->size);

    REQUIRE(bytes);
    pattern_fill(bytes, 0, stream->size);
    for (size_t done = 0, size; done < stream->size; done += size) {
        const uint32_t way = random_below(&stream->seed, 4);

        size = any_size(stream, done, way == 0 ? 60 * KIB : SIZE_MAX);
        if (way == 0) {
            assert_int_equal(conn_await_room(conn, SOON), 0);
            memcpy(conn_reserve(conn, size), bytes + done, size);
            conn_commit(conn, size);
        } else {
            const struct iovec parts[] = {{bytes + done, size / 3},
                                          {bytes + done + size / 3, size - size / 3}};

            assert_int_equal(weft_writev(conn, parts, 2, SOON), size);
        }
        if (way == 1)
            assert_int_equal(weft_flush(conn, SOON), 0);
    }
    free(bytes);
    return weft_shutdown(conn);
}

static void read_every_way(struct stream *stream)
{
    for (size_t done = 0; done < stream->size;) {
        const uint32_t way = random_below(&stream->seed, 3);
        const size_t size = any_size(stream, done, WEFT_PEEK_MAX);
        const void *data = scratch;
        const ssize_t count = way == 0   ? weft_read(stream->conn, scratch, size, SOON)
                              : way == 1 ? weft_read_exact(stream->conn, scratch, size, SOON)
                                         : weft_peek(stream->conn, &data, size, SOON);

        REQUIRE(count > 0);
        pattern_check(data, done, (size_t)count);
        if (way == 2)
            weft_consume(stream->conn, (size_t)count);
        done += (size_t)count;
    }
    assert_int_equal(read_some(stream->conn), 0);
}

TEST(every_way_to_write_and_read_keeps_the_stream_whole)
{
    for (uint64_t seed = 1; seed <= 4; seed++) {
        const struct pair pair = secure_pair();
        struct stream out = {seed % 2 ? pair.client : pair.server, seed << 32, 2 * MIB};
        weft_fiber *writer = spawn(write_every_way, &out);

        assert_string_equal(info_of(pair.client).version, is_version_1_3 ? "TLSv1.3" : "TLSv1.2");
        read_every_way(
            &(struct stream){seed % 2 ? pair.server : pair.client, seed << 40, out.size});
        assert_int_equal(join(writer), 0);
        pair_abort(pair);
    }
}

static int forward_all(void *argument)
{
    const struct pair *ends = argument;
    ssize_t result;

    while ((result = weft_forward(ends->server, ends->client, SOON)) > 0) {
    }
    return result < 0 ? (int)result : weft_shutdown(ends->client);
}

TEST(forwarding_joins_plain_and_secure_connections)
{
    const struct pair hops[] = {pair_open(), secure_pair(), secure_pair(), pair_open()};
    struct stream out = {hops[0].client, 1, 2 * MIB};
    struct pair joints[COUNT_OF(hops) - 1];
    weft_fiber *fibers[COUNT_OF(hops)] = {spawn(write_every_way, &out)};

    for (size_t i = 0; i < COUNT_OF(joints); i++) {
        joints[i] = (struct pair){hops[i + 1].client, hops[i].server};
        fibers[i + 1] = spawn(forward_all, &joints[i]);
    }
    read_every_way(&(struct stream){hops[COUNT_OF(hops) - 1].server, 2, out.size});
    for (size_t i = 0; i < COUNT_OF(hops); i++)
        assert_int_equal(join(fibers[i]), 0);
    for (size_t i = 0; i < COUNT_OF(hops); i++)
        pair_abort(hops[i]);
}

TEST(a_half_close_leaves_the_other_way_open)
{
    const struct pair pair = secure_pair();

    say(pair.client, "question");
    assert_int_equal(weft_shutdown(pair.client), 0);
    assert_int_equal(weft_write(pair.client, "more", 4, SOON), -EPIPE);
    hear(pair.server, "question");
    assert_int_equal(read_some(pair.server), 0);
    say(pair.server, "answer");
    assert_int_equal(weft_close(pair.server, SOON), 0);
    hear(pair.client, "answer");
    assert_int_equal(read_some(pair.client), 0);
    assert_int_equal(weft_close(pair.client, SOON), 0);
}

TEST(a_cut_is_an_error_after_what_had_arrived)
{
    for (size_t partial = 0; partial <= 7; partial += 7) {
        const struct pair pair = secure_pair();
        const int64_t before = weft_counter("tls_truncations");

        say(pair.server, "most of it");
        inject(pair.server, "\x17\x03\x03\x00\x40xx", partial);
        cut(pair.server);
        hear(pair.client, "most of it");
        assert_int_equal(read_some(pair.client), -ECONNRESET);
        assert_non_null(strstr(info_of(pair.client).failure, "close_notify"));
        assert_int_equal(weft_counter("tls_truncations"), before + 1);
        pair_abort(pair);
    }
}

/* A TLS 1.3 client speaks last in the handshake, so all of this is there when the server's ends. */
static int speak_and_end(void *argument)
{
    struct side *side = argument;

    assert_int_equal(weft_tls_handshake(side->conn, side->tls, "localhost", NULL, SOON), 0);
    say(side->conn, "early");
    if (side->result)
        cut(side->conn);
    return weft_shutdown(side->conn);
}

TEST(what_comes_with_the_handshakes_last_message_is_kept)
{
    for (int ending = 0; ending >= -ECONNRESET; ending -= ECONNRESET) {
        const struct pair pair = pair_open();
        struct side client = {pair.client, CLIENT(), ending};
        weft_tls *server = SERVER();
        weft_fiber *speaker = spawn(speak_and_end, &client);

        assert_int_equal(weft_tls_handshake(pair.server, server, NULL, NULL, SOON), 0);
        hear(pair.server, "early");
        assert_int_equal(read_some(pair.server), ending);
        join(speaker);
        pair_abort(pair);
        weft_tls_free(client.tls);
        weft_tls_free(server);
    }
}

TEST(a_forged_record_breaks_only_its_own_connection)
{
    static const char forged[5 + 32] = "\x17\x03\x03\x00\x20";
    const struct pair bad = secure_pair();
    const struct pair good = secure_pair();

    say(bad.client, "real");
    inject(bad.client, forged, sizeof forged);
    say(bad.client, "never seen");
    say(good.client, "fine");
    hear(bad.server, "real");
    assert_int_equal(read_some(bad.server), -EPROTO);
    assert_int_equal(weft_write(bad.server, "x", 1, SOON), -EPROTO);
    assert_non_null(strstr(info_of(bad.server).failure, "bad record mac"));
    assert_int_equal(ERR_peek_error(), 0);
    hear(good.server, "fine");
    pair_abort(bad);
    pair_abort(good);
}

TEST(errors_that_the_program_left_with_openssl_do_no_harm)
{
    const struct pair pair = secure_pair();

    say(pair.client, "last");
    assert_int_equal(weft_shutdown(pair.client), 0);
    ERR_raise(ERR_LIB_USER, ERR_R_INTERNAL_ERROR);
    hear(pair.server, "last");
    assert_int_equal(read_some(pair.server), 0);
    pair_abort(pair);
}

TEST(select_waits_for_text_and_not_for_records)
{
    const struct pair pair = secure_pair();
    weft_case readable = {.readable = pair.client};

    /* The session ticket, and the start of a record. */
    inject(pair.server, "\x17\x03", 2);
    assert_int_equal(weft_select(&readable, 1, weft_after(20 * WEFT_MILLISECOND)), -ETIMEDOUT);
    readable.readable = pair.server;
    say(pair.client, "line\n");
    assert_int_equal(weft_select(&readable, 1, SOON), 0);
    assert_int_equal(weft_available(pair.server), 5);
    assert_int_equal(weft_read_until(pair.server, scratch, 100, "\n", 0), 5);
    pair_abort(pair);
}

TEST(a_peer_that_does_not_read_holds_the_writer_back)
{
    const struct pair pair = secure_pair();
    size_t sent = 0;
    ssize_t result;

    while ((result = weft_write(pair.client, pattern_fill((uint8_t *)scratch, sent, 10000), 10000,
                                weft_after(50 * WEFT_MILLISECOND))) > 0)
        sent += 10000;
    assert_int_equal(result, -ETIMEDOUT);
    assert_in_range(conn_unsent(pair.client), CONN_OUTPUT_LIMIT / 2, CONN_OUTPUT_LIMIT + 32 * KIB);
    assert_int_equal(weft_shutdown(pair.client), 0);
    read_every_way(&(struct stream){pair.server, 1, sent});
    pair_abort(pair);
}

static uint64_t records_sealed(const struct tls_session *session)
{
    assert_int_equal(session->is_direct, is_version_1_3);
    return session->is_direct ? session->direct->sending.sequence : session->records;
}

TEST(a_turns_writes_share_one_record)
{
    const struct pair pair = secure_pair();
    const struct tls_session *session = session_of(pair.server);
    const uint64_t before = records_sealed(session);

    assert_int_equal(conn_await_room(pair.server, SOON), 0);
    for (size_t i = 0; i < 16; i++) {
        pattern_fill(conn_reserve(pair.server, 200), i * 200, 200);
        conn_commit(pair.server, 200);
    }
    assert_int_equal(weft_read_exact(pair.client, scratch, 3200, SOON), 3200);
    pattern_check(scratch, 0, 3200);
    assert_int_equal(records_sealed(session), before + 1);
    pair_abort(pair);
}

static void count_key_updates(int sent, int version, int type, const void *message, size_t size,
                              SSL *ssl, void *count)
{
    *(int *)count += type == SSL3_RT_HANDSHAKE && *(const uint8_t *)message == SSL3_MT_KEY_UPDATE;
}

TEST(a_key_is_replaced_before_it_wears_out)
{
    /* Suites whose records OpenSSL makes. test_tls_direct.c has the others. */
    const char *suite = is_version_1_3 ? "TLS_AES_128_CCM_SHA256" : NULL;
    const struct pair pair = secure_pair_of(CLIENT(.ciphers = suite), SERVER(.ciphers = suite));
    int updates = 0;

    SSL_set_msg_callback(session_of(pair.client)->ssl, count_key_updates);
    SSL_set_msg_callback_arg(session_of(pair.client)->ssl, &updates);
    session_of(pair.server)->records = (1 << 24) - 2;
    for (int i = 0; i < 4; i++) {
        say(pair.server, "text");
        hear(pair.client, "text");
    }
    assert_int_equal(updates, is_version_1_3);
    pair_abort(pair);
}

static int echo_when_called(weft_conn *conn, void *calls)
{
    ++*(_Atomic int *)calls;
    if (weft_available(conn) > 0)
        weft_forward(conn, conn, SOON);
    return weft_idle(conn, SOON);
}

TEST(an_attended_connection_is_called_for_text_and_for_the_end)
{
    const struct pair pair = secure_pair();
    _Atomic int calls = 0;

    assert_int_equal(weft_attend(pair.client, echo_when_called, &calls), 0);
    await_value(&calls, 1);
    say(pair.server, "ping");
    hear(pair.server, "ping");
    assert_int_equal(calls, 2);
    assert_int_equal(weft_shutdown(pair.server), 0);
    assert_int_equal(read_some(pair.server), 0);
    assert_int_equal(calls, 3);
    weft_abort(pair.server);
}

TEST(stopping_a_server_ends_its_idle_connections_cleanly)
{
    _Atomic int calls = 0;
    weft_tls *client = CLIENT();
    weft_tls_service service = {SERVER(), echo_when_called, &calls};
    weft_server *server;

    assert_int_equal(weft_server_start(&server, any_port, weft_tls_connection, &service), 0);

    weft_conn *silent = connect_to(weft_server_address(server));
    weft_conn *conn = connect_to(weft_server_address(server));

    assert_int_equal(weft_tls_handshake(conn, client, "localhost", NULL, SOON), 0);
    say(conn, "ping");
    hear(conn, "ping");
    weft_server_stop(server);
    assert_int_equal(weft_server_wait(server), 0);
    assert_int_equal(read_some(conn), 0);
    weft_abort(conn);
    weft_abort(silent);
    weft_tls_free(client);
    weft_tls_free(service.tls);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_way_to_write_and_read_keeps_the_stream_whole),
        cmocka_unit_test(forwarding_joins_plain_and_secure_connections),
        cmocka_unit_test(a_half_close_leaves_the_other_way_open),
        cmocka_unit_test(a_cut_is_an_error_after_what_had_arrived),
        cmocka_unit_test(what_comes_with_the_handshakes_last_message_is_kept),
        cmocka_unit_test(a_forged_record_breaks_only_its_own_connection),
        cmocka_unit_test(errors_that_the_program_left_with_openssl_do_no_harm),
        cmocka_unit_test(select_waits_for_text_and_not_for_records),
        cmocka_unit_test(a_peer_that_does_not_read_holds_the_writer_back),
        cmocka_unit_test(a_turns_writes_share_one_record),
        cmocka_unit_test(a_key_is_replaced_before_it_wears_out),
        cmocka_unit_test(an_attended_connection_is_called_for_text_and_for_the_end),
        cmocka_unit_test(stopping_a_server_ends_its_idle_connections_cleanly),
    };

    return run_for_each_version(argc, argv, tests, COUNT_OF(tests));
}
