/*
 * The mode `kv`: GET and SET of random keys, in the Redis protocol. Every key is set before the
 * run, and its value starts with its own number, so each reply is known byte for byte.
 */
#include <stdio.h>
#include <stdlib.h>

#include "clients.h"

#define GET_START "*2\r\n$3\r\nGET\r\n$16\r\nweft:kv:"
#define SET_START "*3\r\n$3\r\nSET\r\n$16\r\nweft:kv:"

enum { DIGITS = 8, MAX_KEYS = 100000000, MAX_HEAD = 16 };
enum { NUMBER_AT = sizeof GET_START - 1, GET_SIZE = NUMBER_AT + DIGITS + 2 };

/* Of the batches that set every key. */
enum { FILL_BYTES = 128 << 10 };

/* Read-only once the run has begun. A value's string is its head, its stamp and its tail. */
static struct {
    uint64_t keys;
    uint64_t write_percent;
    char head[MAX_HEAD];
    size_t head_size;
    size_t stamp_size; /* how many of the key's last digits */
    size_t tail_size;  /* load->batch has it, with the line end */
    size_t set_size;
    char four_digits[10000][4];
} kv;

static const char *parse_percent(const char *text, void *target)
{
    char *end;
    const unsigned long percent = strtoul(text, &end, 10);

    *(uint64_t *)target = percent;
    return end > text && percent <= 100 && end[strspn(end, " %")] == '\0'
               ? NULL
               : "a whole percentage from 0 to 100";
}

static const weft_option options[] = {
    {"keys", "COUNT", "100k", "kv: how many keys to set first, and then to choose among",
     weft_parse_count, &kv.keys},
    {"writes", "PERCENT", "10", "kv: the share of requests that are SET and not GET", parse_percent,
     &kv.write_percent},
    {NULL},
};

static const char *check(const struct load *load)
{
    return kv.keys > MAX_KEYS ? "--keys may be at most 100M" : clients_check(load);
}

static int build(struct load *load)
{
    kv.head_size = (size_t)snprintf(kv.head, sizeof kv.head, "$%zu\r\n", (size_t)load->size);
    kv.stamp_size = MIN(load->size, DIGITS);
    kv.tail_size = load->size - kv.stamp_size + 2;
    kv.set_size = GET_SIZE + kv.head_size + load->size + 2;
    for (unsigned number = 0; number < 10000; number++)
        memcpy(kv.four_digits[number], WEFT_TEXT("%04u", number), 4);

    const int error = pattern_build(load, kv.tail_size);

    if (!error)
        memcpy(load->batch + kv.tail_size - 2, (const char[]){'\r', '\n'}, 2);
    load->batch_size = load->pipeline * (kv.write_percent > 0 ? kv.set_size : GET_SIZE);
    return error;
}

/* The head and the stamp of the value of the key that a request names. Returns their end. */
static inline char *put_value_start(char *at, const char *request)
{
    at = mempcpy(at, kv.head, kv.head_size);
    return mempcpy(at, request + NUMBER_AT + DIGITS - kv.stamp_size, kv.stamp_size);
}

/* Returns its end. */
static inline char *put_request(char *request, const struct load *load, uint64_t key, bool is_set)
{
    char *at = mempcpy(request, is_set ? SET_START : GET_START, NUMBER_AT);

    at = mempcpy(at, kv.four_digits[key / 10000], 4);
    at = mempcpy(at, kv.four_digits[key % 10000], 4);
    at = mempcpy(at, "\r\n", 2);
    return is_set ? mempcpy(put_value_start(at, request), load->batch, kv.tail_size) : at;
}

static size_t compose(struct shard *shard, char *batch)
{
    uint64_t *const state = shard->state;
    char *at = batch;

    for (uint64_t i = 0; i < shard->load->pipeline; i++) {
        /* Marsaglia's xorshift. */
        *state ^= *state << 13;
        *state ^= *state >> 7;
        *state ^= *state << 17;
        at = put_request(at, shard->load, (*state >> 32) * kv.keys >> 32,
                         ((*state & UINT32_MAX) * 100 >> 32) < kv.write_percent);
    }
    return (size_t)(at - batch);
}

__attribute__((cold)) static int explain_difference(struct shard *shard, weft_conn *conn,
                                                    const char *request)
{
    enum { QUOTED = 120 };
    const void *data = "";
    const ssize_t size = weft_peek(conn, &data, 1, 0);
    const char *start = WEFT_TEXT("%.*s", (int)MIN(MAX(size, 0), QUOTED), (const char *)data);

    if (strncmp(start, "$-1\r", 4) == 0)
        return tally_fail(&shard->tally, FAILED_REPLY,
                          "key %.8s is gone (has the server the memory for --keys?)",
                          request + NUMBER_AT);
    return tally_fail(&shard->tally, *start == '-' ? FAILED_STATUS : FAILED_REPLY,
                      "the reply for key %.8s is wrong: %.*s", request + NUMBER_AT,
                      (int)strcspn(start, "\r"), start);
}

static int read_reply(struct shard *shard, weft_conn *conn, const char **next, weft_time deadline)
{
    const char *const request = *next;
    const bool is_set = request[1] == SET_START[1];
    char start[MAX_HEAD + DIGITS];
    int result;

    *next += is_set ? kv.set_size : GET_SIZE;
    if (is_set) {
        result = clients_expect(shard, conn, &(struct iovec){(char *)"+OK\r\n", 5}, 1, deadline);
    } else {
        const struct iovec parts[] = {{start, (size_t)(put_value_start(start, request) - start)},
                                      {shard->load->batch, kv.tail_size}};

        result = clients_expect(shard, conn, parts, 2, deadline);
    }
    return result == REPLY_DIFFERS ? explain_difference(shard, conn, request) : result;
}

/* Sets this reactor's share of the keys. */
static int fill(struct shard *shard, weft_conn *conn, char *batch)
{
    const struct load *load = shard->load;
    const uint64_t stride = MIN(load->connections, weft_reactor_count());

    for (uint64_t key = weft_reactor_id(); key < kv.keys && !weft_stopping();) {
        const weft_time deadline = weft_after(load->timeout);
        char *end = batch;

        for (; key < kv.keys && end < batch + FILL_BYTES; key += stride)
            end = put_request(end, load, key, true);

        const ssize_t written = weft_write(conn, batch, (size_t)(end - batch), deadline);

        if (written < 0)
            return conns_transfer_failed(&shard->tally, written);
        for (const char *request = batch; request < end;)
            if (read_reply(shard, conn, &request, deadline) == REPLY_FAILED)
                return -EPROTO;
    }
    shard->tally.so_far.bytes = 0;
    return 0;
}

static int prepare(struct shard *shard)
{
    uint64_t *const random_state = malloc(sizeof *random_state);
    char *const batch = malloc(FILL_BYTES + kv.set_size);
    int error = random_state && batch ? conns_reach_target(shard) : -ENOMEM;

    shard->state = random_state;
    if (!error) {
        *random_state = UINT64_C(0x9e3779b97f4a7c15) * (weft_reactor_id() + 1);
        error = fill(shard, shard->conns[0], batch);
        if (error)
            conns_abort(&shard->conns[0]);
    }
    free(batch);
    return error ? error : clients_open(shard);
}

static int drive(struct shard *shard)
{
    return clients_drive(shard, &(struct protocol){read_reply, .compose = compose});
}

const struct mode kv_mode = {
    .name = "kv",
    .options = options,
    .takes = (const char *const[]){"connections", "pipeline", "rate", "size", "close", "keys",
                                   "writes", NULL},
    .default_size = 64,
    .parse_target = parse_target_address,
    .check = check,
    .build = build,
    .prepare = prepare,
    .drive = drive,
};
