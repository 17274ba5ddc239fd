/* weft-kv: a cache that speaks the Redis protocol, with a shard of the keys on each core. */
#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/random.h>

#include "client.h"

enum { EXIT_USAGE = 2, MIN_CLIENT_BUFFER = 1 << 20, USUAL_FULL_BUFFERS = 8 };
enum { USUAL_MAX_MEMORY = 1 << 30, USUAL_CLIENT_BUFFER = 128 << 20 };

/* malloc maps a buffer of this size by itself, so it grows with no copy and is freed for good. */
enum { OWN_MAPPING = 2 << 20 };

#define MAX_TIMEOUT (WEFT_SECOND * 3600 * 1000)

static const char *listen_address;

/*
 * Of what the process may use, keys get up to a half, and buffers up to an eighth. The runtime's
 * --memory is a quarter.
 */
static void choose_default_sizes(void)
{
    const uint64_t limit = weft_memory_limit();
    const uint64_t buffers = cache.all_buffers ? cache.all_buffers : limit / 8;

    if (!cache.max_memory)
        cache.max_memory = MIN(USUAL_MAX_MEMORY, limit / 2);
    if (!cache.client_buffer)
        cache.client_buffer = MAX(MIN(USUAL_CLIENT_BUFFER, buffers / 2), MIN_CLIENT_BUFFER);
    if (!cache.all_buffers)
        cache.all_buffers =
            MAX(MIN(USUAL_FULL_BUFFERS * cache.client_buffer, buffers), 2 * cache.client_buffer);
    if (cache.max_memory > limit - MIN(limit, cache.all_buffers))
        weft_log(WEFT_WARNING, "--max-memory and --all-buffers are more than the process may use",
                 "limit", WEFT_TEXT("%" PRIu64, limit), "fix",
                 "lower them, or give it more memory");
}

static const char *broken_rule(void)
{
    if (cache.max_memory / cache.shard_count < MIN_STORE_LIMIT)
        return "--max-memory must be at least 1MiB for each reactor";
    if (cache.client_buffer < MIN_CLIENT_BUFFER || cache.client_buffer > MAX_VALUE)
        return "--client-buffer must be from 1MiB to 512MiB";
    if (cache.all_buffers < 2 * cache.client_buffer)
        return "--all-buffers must be at least twice --client-buffer";
    if (cache.timeout > MAX_TIMEOUT || cache.idle_timeout > MAX_TIMEOUT)
        return "--timeout and --idle-timeout must be at most 1000h";
    return NULL;
}

static void close_shard(void *shard, void *arg)
{
    batch_free_spares(shard);
    shard_close(shard);
}

static int start(void *arg)
{
    cache.shard_count = weft_reactor_count();
    cache.started = weft_now();
    choose_default_sizes();
    if (broken_rule()) {
        weft_log(WEFT_ERROR, broken_rule(), "fix", "see --help");
        return EXIT_USAGE;
    }
    if (getrandom(&cache.secret, sizeof cache.secret, 0) < 0)
        return -errno;
    cache.shards = calloc(cache.shard_count, sizeof(struct shard *));
    if (!cache.shards)
        return -ENOMEM;
    commands_index();

    const int error =
        weft_local_new(&cache.own_shard, sizeof(struct shard), shard_open, close_shard, NULL);

    return error ? error : weft_serve(listen_address, client_serve, NULL);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:6379", "host:port, [v6]:port, :port or unix:PATH",
         weft_parse_addresses, &listen_address, .separator = ','},
        {"max-memory", "SIZE", NULL,
         "For keys, values and their index. Past it, keys are evicted.\n"
         "By default 1GiB, or half of the memory limit if that is less",
         weft_parse_size, &cache.max_memory, .positive = true},
        {"client-buffer", "SIZE", NULL,
         "The largest request, transaction, value or reply. By default\n"
         "128MiB, or half of --all-buffers if that is less",
         weft_parse_size, &cache.client_buffer, .positive = true},
        {"all-buffers", "SIZE", NULL,
         "For those of all clients together. By default 8 times\n"
         "--client-buffer, or an eighth of the memory limit if that is less",
         weft_parse_size, &cache.all_buffers, .positive = true},
        {"timeout", "TIME", "60s", "How long a client may stall in a request, or not read",
         weft_parse_duration, &cache.timeout, .positive = true},
        {"idle-timeout", "TIME", "0", "How long a client may be silent. 0 is for ever",
         weft_parse_duration, &cache.idle_timeout},
        {NULL},
    };

    mallopt(M_MMAP_THRESHOLD, OWN_MAPPING);
    mallopt(M_TRIM_THRESHOLD, 4 * OWN_MAPPING);
    return weft_run(argc, argv,
                    &(weft_program){"A cache that speaks the Redis protocol. It saves nothing.",
                                    options, start});
}
