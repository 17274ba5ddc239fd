/* Channels and select, within a reactor and between two. */
#include "reactor/chan.h"
#include "support/in_runtime.h"

static weft_chan *chan_of(size_t capacity)
{
    weft_chan *chan;

    assert_int_equal(weft_chan_new(&chan, sizeof(int), capacity), 0);
    return chan;
}

static int send_int(weft_chan *chan, int item, weft_time deadline)
{
    return weft_chan_send(chan, &item, deadline);
}

/* The item, or the error. */
static int receive_int(void *chan)
{
    int item;
    const int error = weft_chan_recv(chan, &item, SOON);

    return error ? error : item;
}

static int send_seven(void *chan)
{
    return send_int(chan, 7, SOON);
}

TEST(a_buffer_keeps_its_order_with_the_senders_that_wait_behind_it)
{
    weft_chan *chan = chan_of(3);

    for (int round = 0; round < 5; round++) {
        for (int item = 0; item < 3; item++)
            assert_int_equal(send_int(chan, item, 0), 0);
        assert_int_equal(send_int(chan, 99, BRIEFLY), -ETIMEDOUT);

        weft_fiber *sender = spawn(send_seven, chan);

        weft_yield();
        for (int item = 0; item < 4; item++)
            assert_int_equal(receive_int(chan), item < 3 ? item : 7);
        assert_int_equal(join(sender), 0);
    }
    assert_int_equal(weft_chan_recv(chan, &(int){0}, BRIEFLY), -ETIMEDOUT);
    weft_chan_free(chan);
    assert_int_equal(weft_chan_new(&chan, SIZE_MAX / 4, 8), -EINVAL);
}

TEST(closing_fails_the_senders_and_lets_the_receivers_finish)
{
    weft_chan *full = chan_of(1);
    weft_chan *empty = chan_of(0);

    send_int(full, 1, 0);

    weft_fiber *sender = spawn(send_seven, full);
    weft_fiber *receiver = spawn(receive_int, empty);

    weft_yield();
    weft_chan_close(full);
    weft_chan_close(empty);
    assert_int_equal(join(sender), -EPIPE);
    assert_int_equal(join(receiver), -EPIPE);
    assert_int_equal(send_seven(full), -EPIPE);
    assert_int_equal(receive_int(full), 1);
    assert_int_equal(receive_int(full), -EPIPE);
    weft_chan_free(full);
    weft_chan_free(empty);
}

TEST(a_cancel_that_comes_with_an_item_loses_nothing)
{
    weft_chan *chan = chan_of(0);
    weft_fiber *receiver = spawn(receive_int, chan);

    weft_yield();
    weft_cancel(receiver);
    assert_int_equal(send_seven(chan), 0);
    assert_int_equal(join(receiver), 7);

    receiver = spawn(receive_int, chan);
    weft_yield();
    weft_cancel(receiver);
    assert_int_equal(join(receiver), -ECANCELED);
    assert_int_equal(send_int(chan, 1, BRIEFLY), -ETIMEDOUT);
    weft_chan_free(chan);
}

static int sleep_and_return_five(void *argument)
{
    weft_sleep(WEFT_MILLISECOND);
    return 5;
}

static int abort_conn(void *conn)
{
    weft_abort(conn);
    return 0;
}

TEST(select_waits_for_each_kind_of_thing_and_does_only_that)
{
    enum { SEND, RECV, READABLE, JOIN, AT, NOTHING, COUNT };
    const struct pair pair = pair_open();
    int item = 3;
    weft_case cases[COUNT] = {{.send = chan_of(0), .item = &item},
                              {.recv = chan_of(0), .item = &item},
                              {.readable = pair.server}};

    assert_int_equal(weft_select(cases, COUNT, BRIEFLY), -ETIMEDOUT);

    weft_fiber *other = spawn(receive_int, cases[SEND].send);

    assert_int_equal(weft_select(cases, COUNT, SOON), SEND);
    assert_int_equal(join(other), 3);
    other = spawn(send_seven, cases[RECV].recv);
    assert_int_equal(weft_select(cases, COUNT, SOON), RECV);
    assert_int_equal(item + join(other), 7);

    say(pair.client, "x");
    assert_int_equal(weft_select(cases, COUNT, SOON), READABLE);
    hear(pair.server, "x");

    cases[JOIN].join = spawn(sleep_and_return_five, NULL);
    assert_int_equal(weft_select(cases, COUNT, SOON), JOIN);
    assert_int_equal(cases[JOIN].result, 5);
    cases[JOIN].join = NULL;

    cases[AT].at = BRIEFLY;
    assert_int_equal(weft_select(cases, COUNT, SOON), AT);
    assert_true(weft_now() >= cases[AT].at);
    cases[AT].at = 0;

    other = spawn(abort_conn, pair.server);
    assert_int_equal(weft_select(cases, COUNT, SOON), READABLE);
    assert_int_equal(cases[READABLE].result + join(other), -EBADF);
    weft_abort(pair.client);

    cases[SEND].recv = cases[RECV].recv;
    assert_int_equal(weft_select(cases, 1, SOON), -EINVAL);
    weft_chan_free(cases[SEND].send);
    weft_chan_free(cases[RECV].recv);
}

TEST(select_finds_a_connection_writable_once_its_peer_has_read)
{
    static char piece[64 * KIB];
    const struct pair pair = pair_open();
    weft_case cases[] = {{.writable = pair.client}, {.readable = pair.server}};

    while (weft_select(cases, 1, BRIEFLY) == 0)
        assert_int_equal(weft_write(pair.client, piece, sizeof piece, 0), sizeof piece);
    while (weft_select(cases, 2, SOON) == 1)
        assert_true(weft_read(pair.server, piece, sizeof piece, 0) > 0);
    assert_int_equal(weft_write(pair.client, piece, sizeof piece, 0), sizeof piece);
    pair_abort(pair);
}

TEST(select_is_fair_among_those_that_are_ready)
{
    weft_chan *closed = chan_of(0);
    weft_chan *silent = chan_of(0);
    weft_case cases[] = {
        {.recv = silent}, {.recv = silent}, {.recv = closed}, {.at = 1}, {.send = closed}};
    unsigned picks[COUNT_OF(cases)] = {0};

    weft_chan_close(closed);
    for (unsigned i = 0; i < 3000; i++)
        picks[weft_select(cases, COUNT_OF(cases), SOON)]++;
    for (size_t i = 2; i < COUNT_OF(cases); i++)
        assert_in_range(picks[i], 850, 1150);
    assert_int_equal(cases[2].result, -EPIPE);
    weft_chan_free(closed);
    weft_chan_free(silent);
}

enum { ITEMS = 20000, TRADERS = 3 };

struct market {
    weft_chan *chans[2];
    _Atomic int next;
    _Atomic int received;
    _Atomic uint8_t seen[ITEMS];
};

/* It sends on one channel and receives on both, with deadlines that race the others. */
static int trade(void *argument)
{
    struct market *market = argument;
    uint64_t seed = (uint64_t)market->next << 32;
    int outgoing = market->next++;
    int incoming = 0;

    for (const weft_time give_up = SOON; market->received < ITEMS && weft_now() < give_up;) {
        weft_case cases[] = {
            {.send = outgoing < ITEMS ? market->chans[outgoing % 2] : NULL, .item = &outgoing},
            {.recv = market->chans[1], .item = &incoming},
            {.recv = market->chans[0], .item = &incoming},
        };
        const weft_time deadline = weft_after(random_below(&seed, 20000));
        int chosen;

        if (cases[0].send && random_below(&seed, 4) == 0)
            chosen = weft_chan_send(cases[0].send, &outgoing, deadline);
        else
            chosen = weft_select(cases, COUNT_OF(cases), deadline);
        if (chosen == 0) {
            outgoing = market->next++;
        } else if (chosen > 0) {
            market->seen[incoming]++;
            market->received++;
        }
    }
    return 0;
}

static int spawn_traders(weft_scope *scope, void *market)
{
    for (int i = 1; i < TRADERS; i++)
        assert_int_equal(weft_scope_spawn(scope, trade, market), 0);
    return trade(market);
}

static int run_traders(void *market)
{
    return weft_scope_run(spawn_traders, market, WEFT_FOREVER);
}

TEST(every_item_crosses_exactly_once_while_deadlines_race)
{
    static struct market market;

    market.chans[0] = chan_of(0);
    market.chans[1] = chan_of(2);
    assert_int_equal(weft_call_on_all(run_traders, &market, NULL, SOON), 0);
    for (size_t i = 0; i < ITEMS; i++)
        assert_int_equal(market.seen[i], 1);
    weft_chan_free(market.chans[0]);
    weft_chan_free(market.chans[1]);
}

enum { STREAM_ITEMS = 3000, MOST_STREAMERS = 4 };

struct stream {
    weft_chan *chan;
    unsigned senders;
    _Atomic unsigned started;
    _Atomic unsigned finished;
    _Atomic uint64_t sum;
};

/* Its size divides no cache line. */
struct numbered {
    uint32_t sender;
    uint32_t number;
    uint32_t check;
};

static int send_numbers(void *argument)
{
    struct stream *stream = argument;

    for (struct numbered item = {stream->started++}; item.number++ < STREAM_ITEMS;) {
        item.check = ~item.number;
        assert_int_equal(weft_chan_send(stream->chan, &item, SOON), 0);
    }
    if (++stream->finished == stream->senders)
        weft_chan_close(stream->chan);
    return 0;
}

static int receive_numbers(void *argument)
{
    struct stream *stream = argument;
    uint32_t last[MOST_STREAMERS] = {0};
    struct numbered item;
    uint64_t sum = 0;
    int result;

    while ((result = weft_chan_recv(stream->chan, &item, SOON)) == 0) {
        REQUIRE(item.sender < stream->senders && item.check == ~item.number);
        REQUIRE(item.number > last[item.sender]);
        sum += last[item.sender] = item.number;
    }
    stream->sum += sum;
    return result == -EPIPE ? 0 : result;
}

static int send_and_receive(void *stream)
{
    weft_fiber *sender = spawn(send_numbers, stream);

    return receive_numbers(stream) + join(sender);
}

static int send_or_receive(void *stream)
{
    return weft_reactor_id() == 0 ? send_numbers(stream) : receive_numbers(stream);
}

TEST(each_senders_items_keep_their_order_through_any_buffer)
{
    static const size_t capacities[] = {1, 2, 7, 64, 1000};
    const unsigned reactors = weft_reactor_count();

    REQUIRE(reactors <= MOST_STREAMERS);
    for (size_t i = 0; i < 2 * COUNT_OF(capacities); i++) {
        const bool one_way = i % 2 && reactors > 1;
        struct stream stream = {.senders = one_way ? 1 : reactors};
        int result;

        assert_int_equal(weft_chan_new(&stream.chan, sizeof(struct numbered), capacities[i / 2]),
                         0);
        assert_int_equal(weft_call_on_all(one_way ? send_or_receive : send_and_receive, &stream,
                                          &result, WEFT_FOREVER),
                         0);
        assert_int_equal(result, 0);
        assert_int_equal(stream.sum, stream.senders * STREAM_ITEMS * (STREAM_ITEMS + 1) / 2);
        weft_chan_free(stream.chan);
    }
}

static int offer_seven(void *chan)
{
    return weft_select(&(weft_case){.send = chan, .item = &(int){7}}, 1, SOON);
}

TEST(a_receiver_may_free_the_channel_that_a_select_has_just_sent_on)
{
    weft_chan *chan = chan_of(0);
    weft_fiber *sender = spawn(offer_seven, chan);
    int item;

    weft_sleep(WEFT_MILLISECOND);
    assert_int_equal(weft_chan_recv(chan, &item, SOON), 0);
    weft_chan_free(chan);

    /* It takes the channel's place, if that has been freed. */
    const size_t size = sizeof(weft_chan);
    volatile uint8_t *successor = memset(malloc(size), 0xff, size);

    assert_int_equal(join(sender), 0);
    for (size_t i = 0; i < size; i++)
        assert_int_equal(successor[i], 0xff);
    free((void *)successor);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_buffer_keeps_its_order_with_the_senders_that_wait_behind_it),
        cmocka_unit_test(closing_fails_the_senders_and_lets_the_receivers_finish),
        cmocka_unit_test(a_cancel_that_comes_with_an_item_loses_nothing),
        cmocka_unit_test(select_waits_for_each_kind_of_thing_and_does_only_that),
        cmocka_unit_test(select_finds_a_connection_writable_once_its_peer_has_read),
        cmocka_unit_test(select_is_fair_among_those_that_are_ready),
        cmocka_unit_test(every_item_crosses_exactly_once_while_deadlines_race),
        cmocka_unit_test(each_senders_items_keep_their_order_through_any_buffer),
        cmocka_unit_test(a_receiver_may_free_the_channel_that_a_select_has_just_sent_on),
    };

    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
