/* Chains are bounded, since symbolic links let a client spell one file in many ways. */
#include "http/files/cache.h"

#include <weft/hash.h>

#include "io/file.h"

enum { BUCKETS = 4096, LONGEST_CHAIN = 8 };

#define MOST_BYTES (8 * MIB)
#define MOST_SHARED_BYTES (16 * MIB)

/* A slow client keeps its copy after the cache has dropped it, so this is what one may cost. */
#define LARGEST_SHARED MIB

/* The link that leads to the path's copy or to nothing, or NULL if its bucket is full of others. */
static struct file_copy **link_for(const struct file_cache *cache, const char *path)
{
    struct file_copy **link =
        &cache->buckets[weft_hash(&(weft_hash_key){0}, path, strlen(path)) % BUCKETS];

    for (unsigned passed = 0; passed < LONGEST_CHAIN; passed++, link = &(*link)->next)
        if (!*link || strcmp((*link)->path, path) == 0)
            return link;
    return NULL;
}

static size_t shared_size(const weft_file_info *info)
{
    return info->size > HTTP_SMALL_FILE ? info->size : 0;
}

static size_t size_for(const char *path, const weft_file_info *info)
{
    return sizeof(struct file_copy) + strlen(path) + 1 + info->size - shared_size(info);
}

static void drop(struct file_cache *cache, struct file_copy **link)
{
    struct file_copy *copy = *link;

    *link = copy->next;
    cache->bytes -= size_for(copy->path, &copy->info);
    cache->shared_bytes -= shared_size(&copy->info);
    file_copy_release(copy);
}

void file_cache_clear(struct file_cache *cache)
{
    for (size_t i = 0; cache->bytes > 0; i++)
        while (cache->buckets[i])
            drop(cache, &cache->buckets[i]);
    free(cache->buckets);
    cache->buckets = NULL;
}

static bool is_current(const struct file_copy *copy, const weft_file *root)
{
    weft_file_info info;

    return file_stat_here(root, copy->path, &info) == 0 && info.inode == copy->info.inode &&
           info.device == copy->info.device && info.changed_ns == copy->info.changed_ns &&
           info.size == copy->info.size;
}

/* A turn reads the clock before it takes input, so a check at the same `now` came after that. */
struct file_copy *file_cache_find(struct file_cache *cache, const weft_file *root, const char *path,
                                  weft_time now)
{
    if (unlikely(now >= cache->expires)) {
        file_cache_clear(cache);
        cache->expires = now + WEFT_SECOND;
    }

    struct file_copy **link = cache->buckets ? link_for(cache, path) : NULL;
    struct file_copy *copy = link ? *link : NULL;

    if (!copy)
        return NULL;
    if (copy->checked_at != now && !is_current(copy, root)) {
        drop(cache, link);
        return NULL;
    }
    copy->checked_at = now;
    copy->references++;
    current_scheduler->counters.http_file_cache_hits++;
    return copy;
}

static bool has_settled(const weft_file_info *info)
{
    return info->changed_ns < file_settled_before(info, clock_read(CLOCK_REALTIME));
}

static void keep(struct file_cache *cache, struct file_copy *copy)
{
    const size_t size = size_for(copy->path, &copy->info);

    if (!cache->buckets)
        cache->buckets = calloc(BUCKETS, sizeof(struct file_copy *));

    struct file_copy **link = cache->buckets ? link_for(cache, copy->path) : NULL;

    if (link && !*link && cache->bytes + size <= MOST_BYTES) {
        *link = copy;
        cache->bytes += size;
        cache->shared_bytes += shared_size(&copy->info);
        copy->references++;
    }
}

static bool is_worth_copying(const struct exchange *exchange, uint64_t size)
{
    const weft_conn *conn = exchange->head.request.conn;

    return size <= HTTP_SMALL_FILE ||
           (size <= LARGEST_SHARED && (exchange->stream || !file_is_sent_by_kernel(conn, size)) &&
            !budget_is_half_used(&conn->net->memory));
}

static bool has_room(const struct file_cache *cache, const struct net *net, const char *path,
                     const weft_file_info *info)
{
    const size_t even_share = net->memory.budget->limit / net->reactor->group->count;

    return cache->bytes + size_for(path, info) <= MOST_BYTES &&
           cache->shared_bytes + shared_size(info) <= MIN(MOST_SHARED_BYTES, even_share / 8);
}

/* Other requests run while it waits, so its room is taken meanwhile. */
static bool read_whole(struct file_cache *cache, const weft_file *file, void *bytes,
                       const weft_file_info *info, weft_time deadline)
{
    cache->shared_bytes += shared_size(info);

    const ssize_t count = weft_file_read(file, bytes, info->size, 0, deadline);

    cache->shared_bytes -= shared_size(info);
    return count == (ssize_t)info->size;
}

struct file_copy *file_cache_add(struct file_cache *cache, const struct exchange *exchange,
                                 const char *path, const weft_file *file,
                                 const weft_file_info *info, const char *type)
{
    const weft_conn *conn = exchange->head.request.conn;
    weft_buffer *shared = NULL;

    if (!is_worth_copying(exchange, info->size) || !file->is_local || !has_settled(info))
        return NULL;
    if (!has_room(cache, conn->net, path, info)) {
        current_scheduler->counters.http_file_cache_overflows++;
        return NULL;
    }

    struct file_copy *copy = malloc(size_for(path, info));

    if (!copy)
        return NULL;
    *copy = (struct file_copy){.references = 1, .checked_at = -1, .info = *info};

    char *bytes = stpcpy(copy->path, path) + 1;

    if ((shared_size(info) > 0 && weft_buffer_new(&shared, info->size) < 0) ||
        !read_whole(cache, file, shared ? shared->data : bytes, info,
                    exchange_deadline(exchange))) {
        weft_buffer_release(shared);
        free(copy);
        return NULL;
    }
    file_source_init(&copy->source, conn->net, NULL, info, type);
    copy->source.bytes = shared ? NULL : bytes;
    copy->source.shared = shared;
    keep(cache, copy);
    return copy;
}
