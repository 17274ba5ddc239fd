/* weft-kv: a cache that speaks the Redis protocol, with a shard of the keys on each core. */
#include <sys/random.h>

#include "client.h"

enum { EXIT_USAGE = 2, MIN_CLIENT_BUFFER = 1 << 20, USUAL_FULL_BUFFERS = 8 };

#define MAX_TIMEOUT (WEFT_SECOND * 3600 * 1000)

static const char *listen_address;

static const char *broken_rule(void)
{
    if (cache.max_memory / cache.shard_count < MIN_STORE_LIMIT)
        return "--max-memory must be at least 1MiB for each reactor";
    if (cache.client_buffer < MIN_CLIENT_BUFFER || cache.client_buffer > MAX_VALUE)
        return "--client-buffer must be from 1MiB to 512MiB";
    if (cache.all_buffers < 2 * cache.client_buffer)
        return "--all-buffers must be at least twice --client-buffer";
    if (cache.timeout == 0 || cache.timeout > MAX_TIMEOUT || cache.idle_timeout > MAX_TIMEOUT)
        return "--timeout must be more than 0, and it and --idle-timeout at most 1000h";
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
    if (!cache.all_buffers)
        cache.all_buffers = USUAL_FULL_BUFFERS * cache.client_buffer;
    if (broken_rule()) {
        weft_log(WEFT_ERROR, broken_rule(), "fix", "see --help");
        return EXIT_USAGE;
    }
    if (getrandom(&cache.secret, sizeof cache.secret, 0) < 0)
        return -errno;
    commands_index();

    const int error =
        weft_local_new(&cache.shards, sizeof(struct shard), shard_open, close_shard, NULL);

    return error ? error : weft_serve(listen_address, client_serve, NULL);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:6379", "host:port, [v6]:port, :port or unix:PATH",
         weft_parse_address, &listen_address},
        {"max-memory", "SIZE", "1GiB",
         "For keys, values and their index. Past it, keys are evicted", weft_parse_size,
         &cache.max_memory},
        {"client-buffer", "SIZE", "128MiB", "The largest request, transaction, value or reply",
         weft_parse_size, &cache.client_buffer},
        {"all-buffers", "SIZE", NULL, "For those of all clients together. By default 8 times that",
         weft_parse_size, &cache.all_buffers},
        {"timeout", "TIME", "60s", "How long a client may stall in a request, or not read",
         weft_parse_duration, &cache.timeout},
        {"idle-timeout", "TIME", "0", "How long a client may be silent. 0 is for ever",
         weft_parse_duration, &cache.idle_timeout},
        {NULL},
    };

    return weft_run(argc, argv,
                    &(weft_program){"A cache that speaks the Redis protocol. It saves nothing.",
                                    options, start});
}
