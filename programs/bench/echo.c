/* The mode `echo`: messages over a stream, each of which must come back byte for byte. */
#include "clients.h"

static const char *check(const struct load *load)
{
    return load->size == 0 ? "--size must be at least 1 for echo" : clients_check(load);
}

static int build(struct load *load)
{
    return pattern_build(load, load->size * load->pipeline);
}

static int read_echo(struct shard *shard, weft_conn *conn, const char **request, weft_time deadline)
{
    const struct iovec sent = {(char *)*request, shard->load->size};
    const int result = clients_expect(shard, conn, &sent, 1, deadline);

    *request += sent.iov_len;
    if (result == REPLY_DIFFERS)
        return tally_fail(&shard->tally, FAILED_REPLY, "an echo differs from what was sent");
    return result;
}

static int drive(struct shard *shard)
{
    return clients_drive(shard, &(struct protocol){read_echo, .varied = true});
}

const struct mode echo_mode = {
    .name = "echo",
    .takes = (const char *const[]){"connections", "pipeline", "rate", "size", "close", NULL},
    .default_size = 64,
    .parse_target = parse_target_address,
    .check = check,
    .build = build,
    .prepare = clients_prepare,
    .drive = drive,
};
