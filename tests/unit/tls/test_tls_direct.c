/* The direct path of TLS 1.3: against OpenSSL's records, and against a peer that breaks rules. */
#include "in_tls.h"
#include "net/stream.h"
#include "tls/direct.h"

enum { DATA = SSL3_RT_APPLICATION_DATA, HANDSHAKE = SSL3_RT_HANDSHAKE, ALERT = SSL3_RT_ALERT };

#define BYTES(text) text, sizeof(text) - 1
#define KEY_UPDATE "\x18\0\0\x01\0"
#define KEY_UPDATE_REQUEST "\x18\0\0\x01\x01"
/* A NewSessionTicket: lifetime, age_add, nonce, ticket and no extensions. */
#define TICKET                                                                                     \
    "\x04\0\0\x14"                                                                                 \
    "\0\0\x10\0"                                                                                   \
    "salt"                                                                                         \
    "\x01n"                                                                                        \
    "\0\x06ticket"                                                                                 \
    "\0\0"

static const char *const suites[] = {"TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384",
                                     "TLS_CHACHA20_POLY1305_SHA256"};
static uint8_t scratch[64 * KIB];

/* The config keeps it alive. */
static SSL_CTX *openssl_of(weft_tls *tls)
{
    struct tls_context *context = tls_context_of(tls);
    SSL_CTX *openssl = context->openssl;

    tls_context_unref(context);
    return openssl;
}

static weft_tls *left_to_openssl(weft_tls *tls)
{
    SSL_CTX_set_keylog_callback(openssl_of(tls), NULL);
    return tls;
}

static struct tls_direct *direct_of(const weft_conn *conn)
{
    REQUIRE(session_of(conn)->is_direct);
    return session_of(conn)->direct;
}

static void exchange(struct pair pair)
{
    say(pair.client, "ping");
    hear(pair.server, "ping");
    say(pair.server, "pong");
    hear(pair.client, "pong");
}

static struct pair reversed(struct pair pair)
{
    return (struct pair){pair.server, pair.client};
}

/* Its `server` is on the direct path and its `client` on OpenSSL's, whichever accepted. */
static struct pair mixed_pair(const char *suite, bool direct_accepts)
{
    weft_tls *client = CLIENT(.ciphers = suite);
    weft_tls *server = SERVER();

    left_to_openssl(direct_accepts ? client : server);

    const struct pair made = secure_pair_of(client, server);
    const struct pair pair = direct_accepts ? made : reversed(made);

    assert_true(session_of(pair.server)->is_direct && !session_of(pair.client)->is_direct);
    return pair;
}

static void pass(weft_conn *from, weft_conn *to, size_t size)
{
    assert_int_equal(weft_write(from, pattern_fill(scratch, size, size), size, SOON), size);
    memset(scratch, 0, size);
    assert_int_equal(weft_read_exact(to, scratch, size, SOON), size);
    pattern_check(scratch, size, size);
}

static struct traffic_key *derived(struct traffic_key *key, uint16_t suite)
{
    *key = (struct traffic_key){.suite = tls_suite_find(suite), .secret = "secret"};
    assert_true(traffic_key_derive(key));
    return key;
}

static void check_opens(struct traffic_key *sealer, struct traffic_key *opener, size_t size)
{
    uint8_t *record = scratch + RECORD_MAX_TEXT;
    uint8_t *inner = record + RECORD_HEADER_SIZE;

    assert_true(traffic_key_seal(sealer, &sealer->sequence, record, DATA,
                                 pattern_fill(scratch, 0, size), size));
    record[size + RECORD_OVERHEAD - 1] ^= size % 3 == 0;
    assert_int_equal(traffic_key_open(opener, record, size + RECORD_OVERHEAD, inner), size % 3 > 0);
    if (size % 3 > 0)
        pattern_check(inner, 0, size);
}

/* It runs first, since keys go to EVP only until aead_prepare. */
TEST(both_libraries_make_the_same_records)
{
    struct traffic_key evp[2];
    struct traffic_key best;

    for (size_t i = 0; i < COUNT_OF(evp); i++)
        assert_non_null(derived(&evp[i], 0x1301 + i)->aead.evp);
    aead_prepare();
    for (size_t i = 0; i < COUNT_OF(evp); i++) {
        derived(&best, 0x1301 + i);
        for (size_t size = 0; size <= RECORD_MAX_TEXT; size += 1 + size / 64) {
            check_opens(&evp[i], &best, size);
            check_opens(&best, &evp[i], size);
        }
        traffic_key_wipe(&best);
        traffic_key_wipe(&evp[i]);
    }
}

TEST(openssl_agrees_on_every_suite_and_size)
{
    static const size_t sizes[] = {1, 15, 16, 17, 479, 480, 2048, 2049, 16383, 16384, 16385, 50000};

    for (size_t i = 0; i < 2 * COUNT_OF(suites); i++) {
        const struct pair pair = mixed_pair(suites[i / 2], i % 2);

        assert_string_equal(info_of(pair.server).cipher, suites[i / 2]);
        for (size_t j = 0; j < COUNT_OF(sizes); j++) {
            pass(pair.client, pair.server, sizes[j]);
            pass(pair.server, pair.client, sizes[j]);
        }
        assert_int_equal(weft_shutdown(pair.client), 0);
        assert_int_equal(weft_read(pair.server, scratch, 1, SOON), 0);
        pass(pair.server, pair.client, 100);
        assert_int_equal(weft_shutdown(pair.server), 0);
        assert_int_equal(weft_read(pair.client, scratch, 1, SOON), 0);
        pair_abort(pair);
    }
}

/* Notes the type of each handshake message that OpenSSL reads or writes. */
static void count_key_updates(int sent, int version, int type, const void *message, size_t size,
                              SSL *ssl, void *counts)
{
    ((int *)counts)[sent] += type == HANDSHAKE && *(const uint8_t *)message == SSL3_MT_KEY_UPDATE;
}

static void watch_key_updates(const weft_conn *conn, int counts[2])
{
    SSL_set_msg_callback(session_of(conn)->ssl, count_key_updates);
    SSL_set_msg_callback_arg(session_of(conn)->ssl, counts);
}

static void have_openssl_update(weft_conn *conn, int kind)
{
    assert_true(SSL_key_update(session_of(conn)->ssl, kind));
    assert_int_equal(SSL_do_handshake(session_of(conn)->ssl), 1);
}

TEST(many_requests_for_a_key_update_get_one_answer)
{
    for (size_t i = 0; i < 2 * COUNT_OF(suites); i++) {
        const struct pair pair = mixed_pair(suites[i / 2], i % 2);
        int peers[2] = {0};
        int own[2] = {0};

        watch_key_updates(pair.client, peers);
        watch_key_updates(pair.server, own);
        have_openssl_update(pair.client, SSL_KEY_UPDATE_NOT_REQUESTED);
        exchange(pair);
        assert_int_equal(peers[0], 0);
        for (int round = 1; round <= 3; round++) {
            for (int j = 0; j < MOST_KEY_UPDATES; j++)
                have_openssl_update(pair.client, SSL_KEY_UPDATE_REQUESTED);
            exchange(pair);
            assert_int_equal(peers[0], round);
        }
        /* The direct side's OpenSSL is level or ahead, so it holds no secret that was retired. */
        assert_int_equal(own[0], peers[1]);
        assert_true(own[1] >= peers[0]);
        pair_abort(pair);
    }
}

TEST(no_key_seals_more_than_its_limit)
{
    const struct pair pair = secure_pair();
    struct traffic_key *key = &direct_of(pair.server)->sending;
    const struct traffic_key old = *key;

    exchange(pair);
    key->sequence = direct_of(pair.client)->reader.key.sequence = RECORDS_A_KEY - 2;
    exchange(pair);
    assert_int_equal(key->sequence, RECORDS_A_KEY - 1); /* which is for the KeyUpdate */
    exchange(pair);
    assert_int_equal(key->sequence, 1);
    assert_memory_not_equal(key->secret, old.secret, key->suite->secret_size);
    assert_memory_not_equal(key->iv, old.iv, sizeof old.iv);
    pair_abort(pair);
}

TEST(sealing_goes_on_from_openssls_last_ticket)
{
    for (size_t tickets = 0; tickets <= 40; tickets += 20) {
        weft_tls *server = SERVER();

        SSL_CTX_set_num_tickets(openssl_of(server), tickets);

        const struct pair pair = secure_pair_of(CLIENT(), server);

        assert_int_equal(direct_of(pair.server)->sending.sequence, tickets);
        assert_int_equal(direct_of(pair.client)->sending.sequence, 0);
        exchange(pair);
        pair_abort(pair);
    }
}

static void check_left_to_openssl(weft_tls *client, weft_tls *server, bool client_too)
{
    const struct pair pair = secure_pair_of(client, server);

    assert_null(session_of(pair.server)->direct);
    assert_int_equal(session_of(pair.client)->is_direct, !client_too);
    pass(pair.client, pair.server, 50000);
    pass(pair.server, pair.client, 50000);
    pass(pair.server, pair.client, 1);
    pair_abort(pair);
}

TEST(what_the_direct_path_lacks_is_left_to_openssl)
{
    const char *const ccm = "TLS_AES_128_CCM_SHA256";
    weft_tls *short_records = CLIENT();
    weft_tls *padding = SERVER();

    SSL_CTX_set_tlsext_max_fragment_length(openssl_of(short_records),
                                           TLSEXT_max_fragment_length_512);
    SSL_CTX_set_block_padding(openssl_of(padding), 1024);
    check_left_to_openssl(CLIENT(.ciphers = ccm), SERVER(.ciphers = ccm), true);
    check_left_to_openssl(CLIENT(.ciphers = "ECDHE-ECDSA-AES128-GCM-SHA256"), SERVER(), true);
    check_left_to_openssl(short_records, SERVER(), true);
    check_left_to_openssl(CLIENT(), padding, false);
}

/* Records that the test makes with one side's key, and hands to the other as a driver would. */

struct wire {
    struct pair pair; /* from its `server` to its `client` */
    size_t size;
    uint8_t bytes[40 * KIB];
};

static struct wire wire;

static void open_wire_on(struct pair pair)
{
    exchange(pair); /* so that nothing is on its way */
    wire.pair = pair;
    wire.size = 0;
}

static void add_padded(uint8_t type, const void *text, size_t size, size_t padding)
{
    struct traffic_key *key = &direct_of(wire.pair.server)->sending;
    uint8_t *record = wire.bytes + wire.size;
    uint8_t *inner = record + RECORD_HEADER_SIZE;

    wire.size += size + padding + RECORD_OVERHEAD;
    REQUIRE(wire.size <= sizeof wire.bytes);
    memcpy(inner, text, size);
    inner[size] = type;
    memset(inner + size + 1, 0, padding);
    assert_true(traffic_key_seal(key, &key->sequence, record, inner[size + padding], inner,
                                 size + padding));
}

static void add(uint8_t type, const void *text, size_t size)
{
    add_padded(type, text, size, 0);
}

static void change_key(void)
{
    assert_true(traffic_key_update(&direct_of(wire.pair.server)->sending));
}

static void deliver_part(size_t from, size_t to)
{
    struct queue queue = {0};

    assert_true(queue_append(&queue, &wire.pair.client->net->heap, wire.bytes + from, to - from));
    if (queue.head)
        conn_received(wire.pair.client, heap_lend(queue.head));
}

static void deliver(size_t step)
{
    for (size_t at = 0; at < wire.size; at += step)
        deliver_part(at, MIN(at + step, wire.size));
    wire.size = 0;
}

static void expect_refusal(const char *why)
{
    assert_int_equal(weft_read(wire.pair.client, scratch, 1, SOON), -EPROTO);
    if (!strstr(info_of(wire.pair.client).failure, why))
        fail_msg("'%s' in place of '%s'", info_of(wire.pair.client).failure, why);
    assert_int_equal(ERR_peek_error(), 0);
    pair_abort(wire.pair);
}

static void add_one_of_each(void)
{
    add(DATA, BYTES("one "));
    add(DATA, BYTES(""));
    add_padded(DATA, BYTES("two "), 40);
    add(HANDSHAKE, BYTES(TICKET TICKET KEY_UPDATE));
    change_key();
    add_padded(DATA, BYTES(""), 3);
    add_padded(HANDSHAKE, BYTES(TICKET), 1);
    add(DATA, BYTES("three"));
}

TEST(a_stream_may_be_split_at_any_byte)
{
    for (size_t i = 0; i < COUNT_OF(suites); i++) {
        open_wire_on(secure_pair_of(CLIENT(.ciphers = suites[i]), SERVER()));
        for (size_t at = 1, size = 2; at < size; at++) {
            add_one_of_each();
            size = wire.size;
            deliver_part(0, at);
            deliver_part(at, size);
            wire.size = 0;
            hear(wire.pair.client, "one two three");
            add_one_of_each();
            deliver(at);
            hear(wire.pair.client, "one two three");
        }
        assert_int_equal(wire.pair.client->held_kib, 0);
        exchange(wire.pair);
        pair_abort(wire.pair);
    }
}

static int tickets_taken;

static int count_ticket(SSL *ssl, SSL_SESSION *session)
{
    tickets_taken++;
    return 0;
}

TEST(handshake_messages_may_be_split_over_records)
{
    static const char messages[] = TICKET TICKET KEY_UPDATE_REQUEST;
    const size_t size = sizeof messages - 1;
    weft_tls *client = CLIENT();

    SSL_CTX_sess_set_new_cb(openssl_of(client), count_ticket);
    open_wire_on(secure_pair_of(client, SERVER()));
    for (size_t step = 1; step <= size; step++) {
        tickets_taken = 0;
        for (size_t at = 0; at < size; at += step) {
            add(HANDSHAKE, messages + at, MIN(step, size - at));
            deliver(wire.size);
            /* The client changes its own key, whatever part of a message it has. */
            direct_of(wire.pair.client)->reader.update_requested = true;
            say(wire.pair.client, "meanwhile");
            hear(wire.pair.server, "meanwhile");
        }
        change_key();
        assert_int_equal(tickets_taken, 2);
        exchange(wire.pair);
        assert_int_equal(direct_of(wire.pair.client)->updates_owed, 0);
    }
    pair_abort(wire.pair);
}

TEST(a_ticket_that_follows_a_key_update_resumes)
{
    weft_tls *client = CLIENT();
    weft_tls *server = left_to_openssl(SERVER());
    weft_listener *listener;

    assert_int_equal(weft_listen(&listener, any_port), 0);
    SSL_CTX_set_num_tickets(openssl_of(server), 0);
    for (int resumed = 0; resumed <= 1; resumed++) {
        const struct meeting meeting = meet_on(pair_through(listener), client, server, "localhost");
        const struct pair pair = {meeting.client.conn, meeting.server.conn};
        struct tls_session *session = session_of(pair.client);

        assert_int_equal(info_of(pair.client).resumed, resumed);
        exchange(pair);
        have_openssl_update(pair.server, SSL_KEY_UPDATE_REQUESTED);
        exchange(pair);
        assert_true(SSL_new_session_ticket(session_of(pair.server)->ssl));
        exchange(pair);
        assert_true(session->is_direct && SSL_SESSION_has_ticket(SSL_get_session(session->ssl)));
        part(meeting);
    }
    weft_listener_close(listener);
    free_both(client, server);
}

TEST(a_change_to_any_bit_is_refused)
{
    for (size_t i = 0; i < COUNT_OF(suites); i++) {
        weft_tls *client = CLIENT(.ciphers = suites[i]);
        weft_tls *server = SERVER();

        /* Each bit of the header, and one of each other byte. */
        for (size_t bit = 0; bit < 8 * (RECORD_OVERHEAD + strlen("bad")); bit += bit < 40 ? 1 : 7) {
            const struct meeting meeting = meet(client, server, "localhost");

            open_wire_on((struct pair){meeting.client.conn, meeting.server.conn});
            add(DATA, BYTES("good"));

            uint8_t *record = wire.bytes + wire.size;

            add(DATA, BYTES("bad"));
            record[bit / 8] ^= (uint8_t)(1 << bit % 8);
            add(DATA, scratch, RECORD_MAX_TEXT); /* enough for any length that it now claims */
            deliver(bit % 2 ? wire.size : 7);
            hear(wire.pair.client, "good");
            expect_refusal("record");
        }
        free_both(client, server);
    }
}

TEST(records_that_are_replayed_or_lost_are_refused)
{
    open_wire_on(secure_pair());
    add(DATA, BYTES("once"));
    deliver_part(0, wire.size);
    deliver_part(0, wire.size);
    hear(wire.pair.client, "once");
    expect_refusal("bad record mac");

    open_wire_on(secure_pair());
    add(DATA, BYTES("lost"));
    wire.size = 0;
    add(DATA, BYTES("next"));
    deliver(wire.size);
    expect_refusal("bad record mac");

    open_wire_on(secure_pair());
    add(HANDSHAKE, BYTES(KEY_UPDATE));
    add(DATA, BYTES("under the old key"));
    deliver(wire.size);
    expect_refusal("bad record mac");
}

TEST(authentic_records_that_break_a_rule_are_refused)
{
    static const struct {
        const char *why;
        struct {
            uint8_t type;
            const char *text;
            size_t size;
        } records[2];
    } cases[] = {
        {"unknown type", {{0, BYTES("\0\0\0")}}},
        {"unknown type", {{SSL3_RT_CHANGE_CIPHER_SPEC, BYTES("\x01")}}},
        {"unknown type", {{24, BYTES("heartbeat")}}},
        {"wrong length", {{HANDSHAKE, BYTES("")}}},
        {"wrong length", {{ALERT, BYTES("")}}},
        {"wrong length", {{ALERT, BYTES("\x01")}, {ALERT, BYTES("\0")}}},
        {"wrong length", {{ALERT, BYTES("\x01\0\x01\0")}}},
        {"alert internal error", {{ALERT, BYTES("\x02\x50")}}},
        {"alert handshake failure", {{ALERT, BYTES("\x01\x28")}}}, /* fatal, whatever its level */
        {"wrong length", {{HANDSHAKE, BYTES("\x18\0\0\0")}}},
        {"wrong length", {{HANDSHAKE, BYTES("\x18\0\0\x02\0\0")}}},
        {"unknown kind", {{HANDSHAKE, BYTES("\x18\0\0\x01\x02")}}},
        {"does not end its record", {{HANDSHAKE, BYTES(KEY_UPDATE KEY_UPDATE)}}},
        {"does not end its record", {{HANDSHAKE, BYTES(KEY_UPDATE "\x04")}}},
        {"in the middle", {{HANDSHAKE, BYTES("\x04")}, {DATA, BYTES("text")}}},
        {"in the middle", {{HANDSHAKE, BYTES("\x18\0\0\x01")}, {DATA, BYTES("")}}},
        {"in the middle", {{HANDSHAKE, BYTES("\x04\0\0\x20\0")}, {ALERT, BYTES("\x01\0")}}},
        {"unexpected message", {{HANDSHAKE, BYTES("\0\0\0\0")}}},           /* HelloRequest */
        {"unexpected message", {{HANDSHAKE, BYTES("\x0d\0\0\x03\0\0\0")}}}, /* CertificateRequest */
        {"length mismatch", {{HANDSHAKE, BYTES("\x04\0\0\x01\0")}}},
        {"excessive message size", {{HANDSHAKE, BYTES("\x04\xff\xff\xff")}}},
    };

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        open_wire_on(secure_pair());
        add(DATA, BYTES("before"));
        for (size_t j = 0; j < 2 && cases[i].records[j].text; j++)
            add(cases[i].records[j].type, cases[i].records[j].text, cases[i].records[j].size);
        add(DATA, BYTES("after"));
        deliver(wire.size);
        hear(wire.pair.client, "before");
        expect_refusal(cases[i].why);
    }
}

TEST(a_server_takes_no_ticket)
{
    open_wire_on(reversed(secure_pair()));
    add(HANDSHAKE, BYTES(TICKET));
    deliver(wire.size);
    expect_refusal("unexpected message");
}

TEST(nothing_counts_after_close_notify)
{
    open_wire_on(secure_pair());
    add(ALERT, BYTES("\x01\x5a")); /* user_canceled, which ends nothing */
    add(DATA, BYTES("last"));
    add_padded(ALERT, BYTES("\x01\0"), 9);
    add(DATA, BYTES("late"));
    add(0, BYTES(""));
    deliver(wire.size);
    hear(wire.pair.client, "last");
    assert_int_equal(weft_read(wire.pair.client, scratch, 1, SOON), 0);
    direct_of(wire.pair.client)->reader.update_requested = true;
    say(wire.pair.client, "still open");
    hear(wire.pair.server, "still open");
    pair_abort(wire.pair);
}

TEST(text_and_padding_share_one_limit)
{
    for (size_t padding = 0; padding < RECORD_MAX_TEXT; padding += RECORD_MAX_TEXT - 1) {
        const size_t most = RECORD_MAX_TEXT - padding;

        open_wire_on(secure_pair());
        add_padded(DATA, pattern_fill(scratch, 0, most), most, padding);
        add_padded(DATA, scratch, most + 1, padding);
        deliver(1400);
        assert_int_equal(weft_read(wire.pair.client, scratch, sizeof scratch, SOON), most);
        pattern_check(scratch, 0, most);
        expect_refusal("too long");
    }
}

TEST(padding_holds_no_memory)
{
    size_t held = 0;

    open_wire_on(secure_pair());
    for (int i = 0; i < 400; i++) {
        add_padded(DATA, BYTES("x"), 16000);
        deliver(i % 2 ? wire.size : 1400);
    }
    for (const struct buffer *chunk = wire.pair.client->input.head; chunk; chunk = chunk->next)
        held += chunk->size + chunk->room;
    assert_int_equal(weft_available(wire.pair.client), 400);
    assert_in_range(held, 400, KIB);
    pair_abort(wire.pair);
}

static void add_empty_records(int count)
{
    for (int i = 0; i < count; i++)
        add(DATA, BYTES(""));
}

static void add_key_updates(int count)
{
    for (int i = 0; i < count; i++) {
        add(HANDSHAKE, BYTES(KEY_UPDATE_REQUEST));
        change_key();
    }
}

static void check_bound(void (*add_some)(int count), int most, const char *why)
{
    open_wire_on(secure_pair());
    for (int i = 0; i < 3; i++) {
        add_some(most);
        add(DATA, BYTES("."));
    }
    add_some(most + 1);
    deliver(wire.size);
    hear(wire.pair.client, "...");
    assert_int_equal(wire.pair.client->output.bytes - wire.pair.client->in_flight, 0);
    expect_refusal(why);
}

TEST(records_that_carry_no_data_are_bounded)
{
    check_bound(add_empty_records, MOST_EMPTY_RECORDS, "too many empty records");
    check_bound(add_key_updates, MOST_KEY_UPDATES, "too many key updates");
}

TEST(a_peer_that_only_listens_may_keep_updating_its_key)
{
    open_wire_on(secure_pair());
    for (int i = 0; i < 3 * MOST_KEY_UPDATES; i++) {
        add_key_updates(1);
        deliver(wire.size);
        say(wire.pair.client, "news");
        hear(wire.pair.server, "news");
    }
    pair_abort(wire.pair);
}

TEST(a_key_is_wiped)
{
    static const struct traffic_key blank;

    for (uint16_t id = 0x1301; id <= 0x1303; id++) {
        struct record_reader reader = {.key = {.suite = tls_suite_find(id), .secret = "secret"}};

        assert_true(traffic_key_derive(&reader.key));
        record_reader_destroy(&reader);
        assert_memory_equal(&reader.key, &blank, sizeof blank);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_libraries_make_the_same_records),
        cmocka_unit_test(openssl_agrees_on_every_suite_and_size),
        cmocka_unit_test(many_requests_for_a_key_update_get_one_answer),
        cmocka_unit_test(no_key_seals_more_than_its_limit),
        cmocka_unit_test(sealing_goes_on_from_openssls_last_ticket),
        cmocka_unit_test(what_the_direct_path_lacks_is_left_to_openssl),
        cmocka_unit_test(a_stream_may_be_split_at_any_byte),
        cmocka_unit_test(handshake_messages_may_be_split_over_records),
        cmocka_unit_test(a_ticket_that_follows_a_key_update_resumes),
        cmocka_unit_test(a_change_to_any_bit_is_refused),
        cmocka_unit_test(records_that_are_replayed_or_lost_are_refused),
        cmocka_unit_test(authentic_records_that_break_a_rule_are_refused),
        cmocka_unit_test(a_server_takes_no_ticket),
        cmocka_unit_test(nothing_counts_after_close_notify),
        cmocka_unit_test(text_and_padding_share_one_limit),
        cmocka_unit_test(padding_holds_no_memory),
        cmocka_unit_test(records_that_carry_no_data_are_bounded),
        cmocka_unit_test(a_peer_that_only_listens_may_keep_updating_its_key),
        cmocka_unit_test(a_key_is_wiped),
    };

    is_version_1_3 = true;
    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
