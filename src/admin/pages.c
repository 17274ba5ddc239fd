/* Which path is which page, and the pages that are made whole before they are sent. */
#include <weft/phase.h>

#include "admin/exposition.h"
#include "admin/request.h"
#include "inspect/dump.h"
#include "inspect/stall.h"

/* Copying a fiber takes its reactor some microseconds, and any user of this host may ask. */
enum { USUAL_FIBERS = 1000 };

static void serve_health(struct guest *guest)
{
    const bool stalled = stalls_any();

    guest_say(guest, stalled ? 503 : 200, stalled ? "a reactor has stalled: see /fibers" : "ok");
}

static bool is_out_of_service(const struct bypass_config *bypass)
{
    return bypass && (bypass->device->out_of_service ||
                      (bypass->second_device && bypass->second_device->out_of_service));
}

/* A probe asks about its address, which a successor may have taken since it was accepted. */
static void serve_readiness(struct guest *guest)
{
    const bool ready = weft_is_ready() || (!guest->is_owner && door_is_given(guest->door));

    if (ready && is_out_of_service(guest->config->bypass))
        guest_say(guest, 503, "the device carries no traffic: see the log");
    else
        guest_say(guest, ready ? 200 : 503, ready ? "ok" : "starting or stopping");
}

/* It lets the weft command tell a server from a load generator, or from its predecessor. */
static void serve_role(struct guest *guest)
{
    const bool serving = weft_is_ready() && *guest->config->is_server;

    guest_say(guest, serving ? 200 : 503, serving ? "ok" : "not a server that is ready");
}

static void serve_text(struct guest *guest, const char *type,
                       int (*write)(FILE *out, const struct guest *guest))
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    int error = out ? write(out, guest) : -ENOMEM;

    if (out && (ferror(out) | fclose(out)) != 0)
        error = -ENOMEM;
    if (error)
        guest_say(guest, 500, strerrordesc_np(-error));
    else
        guest_reply(guest, 200, type, (weft_span){text, size});
    free(text);
}

static int write_metrics(FILE *out, const struct guest *guest)
{
    write_program_metrics(out);
    return write_runtime_metrics(out, guest->config);
}

static void serve_metrics(struct guest *guest)
{
    serve_text(guest, "text/plain; version=0.0.4; charset=utf-8", write_metrics);
}

static int write_fibers(FILE *out, const struct guest *guest)
{
    static pthread_mutex_t one_at_a_time = PTHREAD_MUTEX_INITIALIZER;
    const uint64_t most =
        guest->is_owner ? guest_number(guest, "count", USUAL_FIBERS) : USUAL_FIBERS;

    pthread_mutex_lock(&one_at_a_time);

    const int error = dump_from_outside(out, guest->config->group->count, most);

    pthread_mutex_unlock(&one_at_a_time);
    return error;
}

static void serve_fibers(struct guest *guest)
{
    serve_text(guest, PLAIN_TEXT, write_fibers);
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

bool page_find(struct guest *guest)
{
    const weft_request *request = &guest->head.request;
    weft_span path = request->path;

    path.size -= path.size > 1 && path.data[path.size - 1] == '/';
    for (const struct page *page = pages; page < pages + COUNT_OF(pages); page++) {
        if (!weft_span_is(path, page->path) || (page->is_private && !guest->is_owner))
            continue;
        if (page->is_local && !guest_is_local(guest)) {
            guest_say(guest, 403, "this page is only for this host: ask on loopback");
            return false;
        }
        guest->page = page;
        if (weft_span_is(request->method, "GET") || guest->head.is_head)
            return true;
        guest_say(guest, 405, "use GET");
        return false;
    }
    guest_say(guest, 404, "the pages are /healthz, /readyz, /metrics and /fibers");
    return false;
}
