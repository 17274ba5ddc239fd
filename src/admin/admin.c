/*
 * The admin thread. It reads every request itself, and answers the health checks at once. Any other
 * page gets a thread of its own, so that no slow page or reader can hold up a health check.
 */
#include <locale.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "admin/request.h"
#include "admin/reserve.h"
#include "os/runtime_dir.h"
#include "os/thread.h"

/* The second is for each page on each listener, so that /fibers cannot crowd /metrics out. */
enum { MAX_REQUESTS = 64, MAX_SERVED_ASIDE = 8 };

#define ASKING_TIME (5 * WEFT_SECOND)
#define READING_TIME (10 * WEFT_SECOND)
#define LEAVING_TIME WEFT_SECOND
#define ACCEPT_PAUSE (20 * WEFT_MILLISECOND)

/* The descriptors that are polled before the requests'. */
enum { WAKE, LISTENER, CONTROL, FIXED };

static struct admin {
    struct admin_config config;
    bool running;
    pthread_t thread;
    struct admin_listener listener;
    int control;
    int wake;     /* an eventfd */
    int stopping; /* an eventfd that is never read */
    locale_t plain_numbers;
    char control_name[RUNTIME_DIR_NAME_SIZE];
    _Atomic bool stop_wanted;

    /* The thread's own. */
    weft_time paused_until;
    struct list requests; /* oldest first */
    size_t admin_count;
    struct reserve reserve;
} admin;

static void dismiss(struct admin_request *request)
{
    list_remove(&request->link);
    admin.admin_count--;
    reserve_reclaim(&admin.reserve, request->fd);
    free(request);
}

/* Closing with input unread would reset the connection, and could destroy the reply. */
static void see_out(struct admin_request *request)
{
    shutdown(request->fd, SHUT_WR);
    request->state = ADMIN_CLOSING;
    request->deadline = weft_after(LEAVING_TIME);
}

static void refuse(struct admin_request *request, int status, const char *reason)
{
    request->deadline = 0;
    admin_say(request, status, reason);
    see_out(request);
}

static void *serve_aside(void *argument)
{
    struct admin_request *request = argument;

    uselocale(admin.plain_numbers);
    request->page->serve(request);
    request->served = true;
    eventfd_write(admin.wake, 1);
    return NULL;
}

static void take_back(struct admin_request *request)
{
    pthread_join(request->thread, NULL);
    see_out(request);
}

static unsigned count_served_like(const struct admin_request *request)
{
    unsigned count = 0;

    list_for_each (node, &admin.requests) {
        const struct admin_request *other = container_of(node, struct admin_request, link);

        count += other->state == ADMIN_ON_THREAD && other->page == request->page &&
                 other->is_owner == request->is_owner;
    }
    return count;
}

static void answer(struct admin_request *request)
{
    request->deadline = 0;
    if (!page_find(request)) {
        see_out(request);
        return;
    }
    if (request->page->is_quick) {
        request->page->serve(request);
        see_out(request);
        return;
    }
    /* The owner may be reading in a pager. */
    request->deadline = request->is_owner ? WEFT_FOREVER : weft_after(READING_TIME);
    if (count_served_like(request) == MAX_SERVED_ASIDE ||
        thread_start_aside(&request->thread, "weft-page", serve_aside, request) < 0) {
        refuse(request, 503, "too many requests are being answered");
        return;
    }
    request->state = ADMIN_ON_THREAD;
}

static void hear(struct admin_request *request)
{
    if (request->state == ADMIN_CLOSING)
        request->size = 0;

    const ssize_t size =
        recv(request->fd, request->text + request->size, sizeof request->text - request->size, 0);

    if (size == 0 && request->size > 0) {
        refuse(request, 400, "the request is not complete");
    } else if (size == 0 || (size < 0 && errno != EAGAIN)) {
        dismiss(request);
    } else if (size > 0 && request->state == ADMIN_READING) {
        const int status =
            http_parse_head(&request->head, request->text, request->size += (size_t)size);

        if (status == HTTP_COMPLETE)
            answer(request);
        else if (status != HTTP_INCOMPLETE)
            refuse(request, status, "this is not a request that HTTP/1.1 allows");
        else if (request->size == sizeof request->text)
            refuse(request, 431, "the request is too long");
    }
}

/* The oldest goes, so that those who say nothing cannot keep a health check out. */
static void make_room(void)
{
    list_for_each (node, &admin.requests) {
        struct admin_request *request = container_of(node, struct admin_request, link);

        if (request->state == ADMIN_ON_THREAD)
            continue;
        if (request->state == ADMIN_READING)
            refuse(request, 503, "there are too many connections");
        dismiss(request);
        return;
    }
}

static int accept_request(bool is_owner)
{
    return is_owner ? runtime_dir_accept(admin.control, NULL)
                    : admin_listener_accept(&admin.listener);
}

static void admit(bool is_owner)
{
    int fd = accept_request(is_owner);

    if (fd == -EMFILE && reserve_spend(&admin.reserve))
        fd = accept_request(is_owner);
    reserve_fill(&admin.reserve);
    if (fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || fd == -ENOBUFS)
        admin.paused_until = weft_after(ACCEPT_PAUSE);
    if (fd < 0)
        return;

    struct admin_request *request = calloc(1, sizeof *request);

    if (!request) {
        close(fd);
        return;
    }
    if (admin.admin_count == MAX_REQUESTS)
        make_room();
    request->config = &admin.config;
    request->listener = &admin.listener;
    request->fd = fd;
    request->stopping = admin.stopping;
    request->is_owner = is_owner;
    request->deadline = weft_after(ASKING_TIME);
    list_append(&admin.requests, &request->link);
    admin.admin_count++;
}

/* Fills in what to wait for, and returns until when. */
static weft_time plan(struct pollfd *waits, weft_time now)
{
    const bool paused = now < admin.paused_until;
    weft_time until = paused ? admin.paused_until : WEFT_FOREVER;

    waits[WAKE] = (struct pollfd){admin.wake, POLLIN};
    waits[LISTENER] =
        (struct pollfd){paused || !admin.listener.is_open ? -1 : admin.listener.fd, POLLIN};
    waits[CONTROL] = (struct pollfd){paused ? -1 : admin.control, POLLIN};
    waits += FIXED;
    list_for_each (node, &admin.requests) {
        const struct admin_request *request = container_of(node, struct admin_request, link);
        const bool aside = request->state == ADMIN_ON_THREAD;

        *waits++ = (struct pollfd){aside ? -1 : request->fd, POLLIN};
        if (!aside)
            until = MIN(until, request->deadline);
    }
    return until;
}

static void attend(struct admin_request *request, bool readable, weft_time now)
{
    if (request->state == ADMIN_ON_THREAD) {
        if (request->served)
            take_back(request);
    } else if (now >= request->deadline && request->state == ADMIN_CLOSING) {
        dismiss(request);
    } else if (now >= request->deadline) {
        refuse(request, 408, "the request took too long");
    } else if (readable) {
        hear(request);
    }
}

static void take_turn(weft_time latest)
{
    struct pollfd waits[FIXED + MAX_REQUESTS];
    weft_time now = weft_now();
    const weft_time until = plan(waits, now);
    const struct timespec timeout = time_to_timespec(MAX(MIN(until, latest) - now, 0));
    const struct pollfd *next = waits + FIXED;

    ppoll(waits, FIXED + admin.admin_count, &timeout, NULL);
    if (waits[WAKE].revents)
        eventfd_read(admin.wake, &(eventfd_t){0});
    now = weft_now();
    list_for_each (node, &admin.requests)
        attend(container_of(node, struct admin_request, link), next++->revents, now);
    if (waits[LISTENER].revents && admin.listener.is_open)
        admit(false);
    if (waits[CONTROL].revents)
        admit(true);
}

static bool owes_a_probe(void)
{
    list_for_each (node, &admin.requests) {
        const struct admin_request *request = container_of(node, struct admin_request, link);

        if (!request->is_owner && request->state != ADMIN_CLOSING)
            return true;
    }
    return false;
}

static void *run(void *argument)
{
    while (!admin.stop_wanted)
        take_turn(WEFT_FOREVER);

    /* A probe that came just before a takeover must not fail for it. */
    const weft_time last_call = weft_after(LEAVING_TIME);

    while (admin_listener_is_given(&admin.listener) && owes_a_probe() && weft_now() < last_call)
        take_turn(last_call);
    eventfd_write(admin.stopping, 1);
    list_for_each (node, &admin.requests) {
        struct admin_request *request = container_of(node, struct admin_request, link);

        if (request->state == ADMIN_ON_THREAD)
            take_back(request);
        dismiss(request);
    }
    return NULL;
}

/* The program can do without it, as it must where no directory can be written. */
static void open_control(void)
{
    struct problem problem;

    admin.control = runtime_dir_listen(CONTROL_SUFFIX, admin.control_name, &problem);
    if (admin.control >= 0)
        runtime_dir_list(CONTROL_SUFFIX, NULL, NULL, &problem);
    else
        weft_log(WEFT_WARNING, "the weft command will not find this process", "cause",
                 problem.cause, "fix", WEFT_TEXT("%s, or pass --control off", problem.fix));
}

static void release(void)
{
    while (reserve_spend(&admin.reserve))
        continue;
    if (admin.listener.fd >= 0)
        admin_listener_close(&admin.listener);
    if (admin.control >= 0)
        runtime_dir_close(admin.control_name, admin.control);
    if (admin.wake >= 0)
        close(admin.wake);
    if (admin.stopping >= 0)
        close(admin.stopping);
    if (admin.plain_numbers)
        freelocale(admin.plain_numbers);
    admin.running = false;
}

static int cannot_start(struct problem *problem, int error)
{
    return problem_set(problem, error, "raise the limit on threads or open files",
                       "cannot start the admin thread: %s", strerror(-error));
}

static int open_all(const struct admin_config *config, struct problem *problem)
{
    if ((admin.wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (admin.stopping = eventfd(0, EFD_CLOEXEC)) < 0 ||
        !(admin.plain_numbers = newlocale(LC_ALL_MASK, "C", NULL)))
        return cannot_start(problem, -errno);

    int error = config->address
                    ? admin_listener_open(&admin.listener, config->address, admin.wake, problem)
                    : 0;

    if (error)
        return error;
    if (config->control)
        open_control();
    admin.reserve.filler = admin.wake;
    reserve_fill(&admin.reserve);
    error = thread_start_aside(&admin.thread, "weft-admin", run, NULL);
    return error ? cannot_start(problem, error) : 0;
}

int admin_start(const struct admin_config *config, struct problem *problem)
{
    if (!config->address && !config->control)
        return 0;
    admin = (struct admin){*config, .listener.fd = -1, .control = -1, .wake = -1, .stopping = -1};
    list_init(&admin.requests);

    const int error = open_all(config, problem);

    admin.running = !error;
    if (error)
        release();
    return error;
}

void admin_stop(void)
{
    if (!admin.running)
        return;
    admin.stop_wanted = true;
    eventfd_write(admin.wake, 1);
    pthread_join(admin.thread, NULL);
    release();
}
