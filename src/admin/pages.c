/* Which path is which page, and the pages that are made whole before they are sent. */

#include "admin/exposition.h"
#include "admin/request.h"
#include "inspect/dump.h"
#include "inspect/stall.h"

/* Copying a fiber takes its reactor some microseconds, and any user of this host may ask. */
enum { USUAL_FIBERS = 1000 };

static void serve_health(struct admin_request *request)
{
    const bool stalled = stalls_any();

    admin_say(request, stalled ? 503 : 200, stalled ? "a reactor has stalled: see /fibers" : "ok");
}

static bool is_out_of_service(const struct bypass_config *bypass)
{
    return bypass && (bypass->device->out_of_service ||
                      (bypass->second_device && bypass->second_device->out_of_service));
}

/* A probe asks about its address, which a successor may have taken since it was accepted. */
static void serve_readiness(struct admin_request *request)
{
    const bool ready = request->config->is_ready() ||
                       (!request->is_owner && admin_listener_is_given(request->listener));

    if (ready && is_out_of_service(request->config->bypass))
        admin_say(request, 503, "the device carries no traffic: see the log");
    else
        admin_say(request, ready ? 200 : 503, ready ? "ok" : "starting or stopping");
}

/* It lets the weft command tell a server from a load generator, or from its predecessor. */
static void serve_role(struct admin_request *request)
{
    const bool serving = request->config->is_ready() && *request->config->is_server;

    admin_say(request, serving ? 200 : 503, serving ? "ok" : "not a server that is ready");
}

static void serve_text(struct admin_request *request, const char *type,
                       int (*write)(FILE *out, const struct admin_request *request))
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    int error = out ? write(out, request) : -ENOMEM;

    if (out && (ferror(out) | fclose(out)) != 0)
        error = -ENOMEM;
    if (error)
        admin_say(request, 500, strerrordesc_np(-error));
    else
        admin_reply(request, 200, type, (weft_span){text, size});
    free(text);
}

static int write_metrics(FILE *out, const struct admin_request *request)
{
    write_program_metrics(out);
    return write_runtime_metrics(out, request->config);
}

static void serve_metrics(struct admin_request *request)
{
    serve_text(request, "text/plain; version=0.0.4; charset=utf-8", write_metrics);
}

static int write_fibers(FILE *out, const struct admin_request *request)
{
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    const uint64_t most =
        request->is_owner ? admin_number(request, "count", USUAL_FIBERS) : USUAL_FIBERS;

    pthread_mutex_lock(&one_at_a_time);

    const int error = dump_from_outside(out, request->config->group->count, most);

    pthread_mutex_unlock(&one_at_a_time);
    return error;
}

static void serve_fibers(struct admin_request *request)
{
    serve_text(request, PLAIN_TEXT, write_fibers);
}

static const struct page pages[] = {
    {"/healthz", serve_health, .is_quick = true},
    {"/readyz", serve_readiness, .is_quick = true},
    {"/metrics", serve_metrics},
    {"/fibers", serve_fibers, .is_local = true},
    {"/serving", serve_role, .is_quick = true, .is_private = true},
    {"/connections", serve_connections, .is_private = true},
    {"/capture", serve_capture, .is_private = true},
};

bool page_find(struct admin_request *request)
{
    weft_span path = request->head.request.path;

    path.size -= path.size > 1 && path.data[path.size - 1] == '/';
    for (const struct page *page = pages; page < pages + COUNT_OF(pages); page++) {
        if (!weft_span_is(path, page->path) || (page->is_private && !request->is_owner))
            continue;
        if (page->is_local && !admin_is_local(request)) {
            admin_say(request, 403, "this page is only for this host: ask on loopback");
            return false;
        }
        request->page = page;
        if (weft_span_is(request->head.request.method, "GET") || request->head.is_head)
            return true;
        admin_say(request, 405, "use GET");
        return false;
    }
    admin_say(request, 404, "the pages are /healthz, /readyz, /metrics and /fibers");
    return false;
}
