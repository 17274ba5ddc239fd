/*
 * Static files. The kernel keeps each look-up beneath the root, so no check of the path's text has
 * to be right for that, and no symbolic link or rename can race one.
 */
#include <limits.h>
#include <stdio.h>
#include <weft/log.h>
#include <weft/reactor.h>

#include "http/core/compose.h"
#include "http/core/gzip.h"
#include "http/core/target.h"
#include "http/files/cache.h"
#include "http/router/router.h"
#include "io/file.h"
#include "os/log.h"

#define INDEX "index.html"

/* How often a reactor checks where the root's name leads, and how long a request waits for that. */
#define ROOT_CHECK_INTERVAL WEFT_SECOND
#define ROOT_CHECK_PATIENCE (100 * WEFT_MILLISECOND)

/* One reactor's part of a site, which it alone touches. */
struct share {
    struct file_cache cache;
    weft_time next_warning;
    weft_time next_root_check;
};

struct weft_site {
    weft_file *root;
    char *root_name; /* absolute, with its links unresolved */
    unsigned share_count;
    struct share shares[];
};

/* `.git` and `.env` are not meant to be served, and `.well-known` is (RFC 8615). */
static bool is_hidden(const char *path)
{
    for (const char *dot = strchr(path, '.'); dot; dot = strchr(dot + 1, '.'))
        if ((dot == path || dot[-1] == '/') &&
            !weft_span_is((weft_span){dot, strcspn(dot, "/")}, ".well-known"))
            return true;
    return false;
}

/* RFC 3986, section 3.3. */
static bool is_plain_in_path(char c)
{
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c >= '0' && c <= '9') ||
           strchr("/-._~!$&()*+,;=:@", c);
}

/* The target is made anew from the decoded path: `//host/..` as sent would lead to another site. */
static int redirect_to_directory(weft_request *request)
{
    const char *path = weft_http_path(request);
    char *start =
        exchange_alloc(exchange_of(request), 3 * request->path.size + request->query.size + 2);
    char *at = start;

    if (!path || !start)
        return weft_http_reply_status(request, 404);
    for (; *path; path++)
        at = is_plain_in_path(*path) ? put(at, (weft_span){path, 1}) : put_escape(at, *path);
    at = put_text(at, "/");
    if (request->query.size > 0)
        at = put(put_text(at, "?"), request->query);

    const int error = weft_http_add_field(
        request, (weft_http_field){span_of("Location"), {start, (size_t)(at - start)}});

    return weft_http_reply_status(request, error ? 414 : 301);
}

static int status_for(int error)
{
    switch (-error) {
    case ENOENT:
    case ENOTDIR:
    case ENAMETOOLONG:
    case ELOOP:
    case EXDEV: /* it leads out of the root */
    case ENXIO: /* a socket */
        return 404;
    case EACCES:
    case EPERM:
        return 403;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case EAGAIN:
    case EBUSY:
    case ETIMEDOUT:
    case ECANCELED:
        return 503;
    default:
        return 500;
    }
}

static int reply_failure(struct exchange *exchange, weft_site *site, const char *path, int error)
{
    const struct net *net = exchange->head.request.conn->net;
    const int status = status_for(error);

    if (status >= 500 &&
        log_is_due(&site->shares[net->reactor->id].next_warning, net->scheduler->now))
        weft_log(WEFT_WARNING, "cannot serve a file", "error", strerrorname_np(-error), "path",
                 path);
    exchange_drop_fields(exchange);
    return weft_http_reply_status(&exchange->head.request, status);
}

/* A regular file: the cache's copy of it, or else the file itself. */
struct found_file {
    struct file_copy *copy;
    weft_file *file;
    weft_file_info info;
};

/* Returns 0, after which the caller drops it; -EISDIR; or another error. */
static inline int find_file(struct found_file *found, const struct exchange *exchange,
                            weft_site *site, const char *path)
{
    const struct net *net = exchange->head.request.conn->net;
    struct file_cache *cache = &site->shares[net->reactor->id].cache;

    found->file = NULL;
    found->copy = file_cache_find(cache, site->root, path, net->scheduler->now);
    if (found->copy)
        return 0;

    int error = weft_file_open_beneath(&found->file, site->root, path, O_RDONLY, 0,
                                       exchange_deadline(exchange));

    if (error)
        return error;
    error = weft_file_stat(found->file, &found->info);
    if (!error && !S_ISREG(found->info.mode))
        error = S_ISDIR(found->info.mode) ? -EISDIR : -ENOENT;
    if (error)
        weft_file_close(found->file);
    else
        found->copy = file_cache_add(cache, exchange, path, found->file, &found->info,
                                     weft_http_media_type(path));
    return error;
}

static inline void drop_found(const struct found_file *found)
{
    if (found->copy)
        file_copy_release(found->copy);
    if (found->file)
        weft_file_close(found->file);
}

static int64_t modified_ns(const struct found_file *found)
{
    return found->copy ? found->copy->info.modified_ns : found->info.modified_ns;
}

static int reply_with_type(struct exchange *exchange, const struct found_file *found,
                           const char *type)
{
    struct file_source source;

    if (found->copy)
        source = found->copy->source;
    else
        file_source_init(&source, exchange->head.request.conn->net, found->file, &found->info,
                         type);
    source.type = type;
    return exchange_reply_file(exchange, &source);
}

/* One that is older was made from other bytes. Some tools that copy the time keep only seconds. */
static bool find_gzip_sibling(struct found_file *sibling, struct exchange *exchange,
                              weft_site *site, const char *path, const struct found_file *original)
{
    char *name = exchange_alloc(exchange, strlen(path) + sizeof ".gz");

    if (!name)
        return false;
    stpcpy(stpcpy(name, path), ".gz");
    if (find_file(sibling, exchange, site, name) < 0)
        return false;

    const int64_t made = modified_ns(sibling);

    if (made + (made % WEFT_SECOND == 0 ? WEFT_SECOND - 1 : 0) >= modified_ns(original))
        return true;
    drop_found(sibling);
    return false;
}

static int reply_with_found(struct exchange *exchange, weft_site *site, const char *path,
                            const struct found_file *found)
{
    struct file_copy *copy = found->copy;
    const char *type = copy ? copy->source.type : weft_http_media_type(path);
    struct found_file sibling;

    /* A range is of the file as it is, so that a download can be resumed in any client. */
    if (!(copy && copy->lacks_gzip) && http_accepts_gzip(&exchange->head.request) &&
        !weft_http_header(&exchange->head.request, "Range").data) {
        if (http_is_text_type(span_of(type)) &&
            find_gzip_sibling(&sibling, exchange, site, path, found)) {
            const int error = exchange_add_lines(exchange, span_of(GZIP_FIELDS))
                                  ?: reply_with_type(exchange, &sibling, type);

            drop_found(&sibling);
            return error;
        }
        if (copy)
            copy->lacks_gzip = true;
    }
    return copy ? exchange_reply_file(exchange, &copy->source)
                : reply_with_type(exchange, found, type);
}

/*
 * A deployment may replace the directory, or turn a link to it. The descriptor keeps its number,
 * since other reactors are using it. While the name leads nowhere, the old directory is served.
 */
SLOW_PATH static void follow_root(weft_site *site, struct share *share)
{
    weft_file *named;
    weft_file_info fresh;
    weft_file_info old;

    share->next_root_check = weft_after(ROOT_CHECK_INTERVAL);
    if (weft_file_open(&named, site->root_name, O_RDONLY | O_DIRECTORY, 0,
                       weft_after(ROOT_CHECK_PATIENCE)) < 0)
        return;
    if (weft_file_stat(named, &fresh) == 0 && weft_file_stat(site->root, &old) == 0 &&
        (fresh.inode != old.inode || fresh.device != old.device)) {
        if (fresh.device != old.device)
            site->root->is_local = named->is_local;
        dup3(named->fd, site->root->fd, O_CLOEXEC);
    }
    weft_file_close(named);
}

static int serve_file(struct exchange *exchange, weft_site *site, const char *path, bool is_index)
{
    const struct net *net = exchange->head.request.conn->net;
    struct share *share = &site->shares[net->reactor->id];
    struct found_file found;

    if (unlikely(net->scheduler->now >= share->next_root_check))
        follow_root(site, share);

    int error = find_file(&found, exchange, site, path);

    if (error == -EISDIR)
        return is_index ? -ENOENT : redirect_to_directory(&exchange->head.request);
    if (error)
        return error;
    error = reply_with_found(exchange, site, path, &found);
    drop_found(&found);
    return error;
}

/* Relative to the root, or NULL. */
static const char *path_for(weft_request *request)
{
    const char *path = router_rest_of(request);

    if (path)
        return path;
    path = weft_http_path(request);
    return path ? path + 1 : NULL;
}

int weft_http_files(weft_request *request, void *site)
{
    struct exchange *exchange = exchange_of(request);
    const char *path = path_for(request);

    if (!weft_span_is(request->method, "GET") && !exchange->head.is_head) {
        weft_http_add_header(request, "Allow", "GET, HEAD");
        return weft_http_reply_status(request, 405);
    }
    if (!path)
        return weft_http_reply_status(request, 400);
    if (is_hidden(path))
        return reply_failure(exchange, site, path, -ENOENT);

    const size_t size = strlen(path);
    const bool is_index = size == 0 || path[size - 1] == '/';

    if (is_index) {
        char *index = exchange_alloc(exchange, size + sizeof INDEX);

        if (!index)
            return -ENOMEM;
        memcpy(mempcpy(index, path, size), INDEX, sizeof INDEX);
        path = index;
    }

    const int error = serve_file(exchange, site, path, is_index);

    return error && !exchange_has_replied(exchange) ? reply_failure(exchange, site, path, error)
                                                    : error;
}

/* The program may change its working directory later. The caller frees it. NULL without memory. */
static char *absolute_name(const char *directory)
{
    char here[PATH_MAX];
    char *name;

    if (*directory == '/' || !getcwd(here, sizeof here))
        return strdup(directory);
    return asprintf(&name, "%s/%s", here, directory) < 0 ? NULL : name;
}

int weft_site_open(weft_site **out, const char *directory)
{
    const unsigned count = weft_reactor_count();
    const size_t size = sizeof(weft_site) + count * sizeof(struct share);
    weft_site *site = aligned_alloc(_Alignof(weft_site), size);

    if (!site)
        return -ENOMEM;
    memset(site, 0, size);
    site->share_count = count;
    site->root_name = absolute_name(directory);
    for (unsigned i = 0; i < count; i++)
        site->shares[i].next_root_check = weft_after(ROOT_CHECK_INTERVAL);

    const int error = !site->root_name ? -ENOMEM
                                       : weft_file_open(&site->root, directory,
                                                        O_RDONLY | O_DIRECTORY, 0, WEFT_FOREVER);

    if (error) {
        weft_log(WEFT_ERROR, WEFT_TEXT("cannot serve '%s': %s", directory, strerror(-error)), "fix",
                 "name a directory that this user may read");
        free(site->root_name);
        free(site);
        return error;
    }
    *out = site;
    return 0;
}

void weft_site_close(weft_site *site)
{
    if (!site)
        return;
    for (unsigned i = 0; i < site->share_count; i++)
        file_cache_clear(&site->shares[i].cache);
    weft_file_close(site->root);
    free(site->root_name);
    free(site);
}
