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
enum { MAX_GUESTS = 64, MAX_SERVED_ASIDE = 8 };

#define ASKING_TIME (5 * WEFT_SECOND)
#define READING_TIME (10 * WEFT_SECOND)
#define LEAVING_TIME WEFT_SECOND
#define ACCEPT_PAUSE (20 * WEFT_MILLISECOND)

/* The descriptors that are polled before the guests'. */
enum { WAKE, DOOR, CONTROL, FIXED };

static struct admin {
    struct admin_config config;
    bool running;
    pthread_t thread;
    struct door door;
    int control;
    int wake;     /* an eventfd */
    int stopping; /* an eventfd that is never read */
    locale_t plain_numbers;
    char control_name[RENDEZVOUS_NAME_SIZE];
    _Atomic bool stop_wanted;

    /* The thread's own. */
    weft_time paused_until;
    struct list guests; /* oldest first */
    size_t guest_count;
    struct reserve reserve;
} admin;

static void dismiss(struct guest *guest)
{
    list_remove(&guest->link);
    admin.guest_count--;
    reserve_reclaim(&admin.reserve, guest->fd);
    free(guest);
}

/* Closing with input unread would reset the connection, and could destroy the reply. */
static void see_out(struct guest *guest)
{
    shutdown(guest->fd, SHUT_WR);
    guest->state = GUEST_LEAVING;
    guest->deadline = weft_after(LEAVING_TIME);
}

static void refuse(struct guest *guest, int status, const char *reason)
{
    guest->deadline = 0;
    guest_say(guest, status, reason);
    see_out(guest);
}

static void *serve_aside(void *argument)
{
    struct guest *guest = argument;

    uselocale(admin.plain_numbers);
    guest->page->serve(guest);
    guest->served = true;
    eventfd_write(admin.wake, 1);
    return NULL;
}

static void take_back(struct guest *guest)
{
    pthread_join(guest->thread, NULL);
    see_out(guest);
}

static unsigned count_served_like(const struct guest *guest)
{
    unsigned count = 0;

    list_for_each (node, &admin.guests) {
        const struct guest *other = container_of(node, struct guest, link);

        count += other->state == GUEST_SERVED_ASIDE && other->page == guest->page &&
                 other->is_owner == guest->is_owner;
    }
    return count;
}

static void answer(struct guest *guest)
{
    guest->deadline = 0;
    if (!page_find(guest)) {
        see_out(guest);
        return;
    }
    if (guest->page->is_quick) {
        guest->page->serve(guest);
        see_out(guest);
        return;
    }
    /* The owner may be reading in a pager. */
    guest->deadline = guest->is_owner ? WEFT_FOREVER : weft_after(READING_TIME);
    if (count_served_like(guest) == MAX_SERVED_ASIDE ||
        thread_start_aside(&guest->thread, "weft-page", serve_aside, guest) < 0) {
        refuse(guest, 503, "too many requests are being answered");
        return;
    }
    guest->state = GUEST_SERVED_ASIDE;
}

static void hear(struct guest *guest)
{
    if (guest->state == GUEST_LEAVING)
        guest->size = 0;

    const ssize_t size =
        recv(guest->fd, guest->text + guest->size, sizeof guest->text - guest->size, 0);

    if (size == 0 && guest->size > 0) {
        refuse(guest, 400, "the request is not complete");
    } else if (size == 0 || (size < 0 && errno != EAGAIN)) {
        dismiss(guest);
    } else if (size > 0 && guest->state == GUEST_ASKING) {
        const int status = http_parse_head(&guest->head, guest->text, guest->size += (size_t)size);

        if (status == HTTP_COMPLETE)
            answer(guest);
        else if (status != HTTP_INCOMPLETE)
            refuse(guest, status, "this is not a request that HTTP/1.1 allows");
        else if (guest->size == sizeof guest->text)
            refuse(guest, 431, "the request is too long");
    }
}

/* The oldest goes, so that those who say nothing cannot keep a health check out. */
static void make_room(void)
{
    list_for_each (node, &admin.guests) {
        struct guest *guest = container_of(node, struct guest, link);

        if (guest->state == GUEST_SERVED_ASIDE)
            continue;
        if (guest->state == GUEST_ASKING)
            refuse(guest, 503, "there are too many connections");
        dismiss(guest);
        return;
    }
}

static int accept_guest(bool is_owner)
{
    return is_owner ? rendezvous_accept(admin.control, NULL) : door_accept(&admin.door);
}

static void admit(bool is_owner)
{
    int fd = accept_guest(is_owner);

    if (fd == -EMFILE && reserve_spend(&admin.reserve))
        fd = accept_guest(is_owner);
    reserve_fill(&admin.reserve);
    if (fd == -EMFILE || fd == -ENFILE || fd == -ENOMEM || fd == -ENOBUFS)
        admin.paused_until = weft_after(ACCEPT_PAUSE);
    if (fd < 0)
        return;

    struct guest *guest = calloc(1, sizeof *guest);

    if (!guest) {
        close(fd);
        return;
    }
    if (admin.guest_count == MAX_GUESTS)
        make_room();
    guest->config = &admin.config;
    guest->door = &admin.door;
    guest->fd = fd;
    guest->stopping = admin.stopping;
    guest->is_owner = is_owner;
    guest->deadline = weft_after(ASKING_TIME);
    list_append(&admin.guests, &guest->link);
    admin.guest_count++;
}

/* Fills in what to wait for, and returns until when. */
static weft_time plan(struct pollfd *waits, weft_time now)
{
    const bool paused = now < admin.paused_until;
    weft_time until = paused ? admin.paused_until : WEFT_FOREVER;

    waits[WAKE] = (struct pollfd){admin.wake, POLLIN};
    waits[DOOR] = (struct pollfd){paused || !admin.door.is_open ? -1 : admin.door.fd, POLLIN};
    waits[CONTROL] = (struct pollfd){paused ? -1 : admin.control, POLLIN};
    waits += FIXED;
    list_for_each (node, &admin.guests) {
        const struct guest *guest = container_of(node, struct guest, link);
        const bool aside = guest->state == GUEST_SERVED_ASIDE;

        *waits++ = (struct pollfd){aside ? -1 : guest->fd, POLLIN};
        if (!aside)
            until = MIN(until, guest->deadline);
    }
    return until;
}

static void attend(struct guest *guest, bool readable, weft_time now)
{
    if (guest->state == GUEST_SERVED_ASIDE) {
        if (guest->served)
            take_back(guest);
    } else if (now >= guest->deadline && guest->state == GUEST_LEAVING) {
        dismiss(guest);
    } else if (now >= guest->deadline) {
        refuse(guest, 408, "the request took too long");
    } else if (readable) {
        hear(guest);
    }
}

static void take_turn(weft_time latest)
{
    struct pollfd waits[FIXED + MAX_GUESTS];
    weft_time now = weft_now();
    const weft_time until = plan(waits, now);
    const struct timespec timeout = time_to_timespec(MAX(MIN(until, latest) - now, 0));
    const struct pollfd *next = waits + FIXED;

    ppoll(waits, FIXED + admin.guest_count, &timeout, NULL);
    if (waits[WAKE].revents)
        eventfd_read(admin.wake, &(eventfd_t){0});
    now = weft_now();
    list_for_each (node, &admin.guests)
        attend(container_of(node, struct guest, link), next++->revents, now);
    if (waits[DOOR].revents && admin.door.is_open)
        admit(false);
    if (waits[CONTROL].revents)
        admit(true);
}

static bool owes_a_probe(void)
{
    list_for_each (node, &admin.guests) {
        const struct guest *guest = container_of(node, struct guest, link);

        if (!guest->is_owner && guest->state != GUEST_LEAVING)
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

    while (door_is_given(&admin.door) && owes_a_probe() && weft_now() < last_call)
        take_turn(last_call);
    eventfd_write(admin.stopping, 1);
    list_for_each (node, &admin.guests) {
        struct guest *guest = container_of(node, struct guest, link);

        if (guest->state == GUEST_SERVED_ASIDE)
            take_back(guest);
        dismiss(guest);
    }
    return NULL;
}

/* The program can do without it, as it must where no directory can be written. */
static void open_control(void)
{
    struct problem problem;

    admin.control = rendezvous_listen(CONTROL_SUFFIX, admin.control_name, &problem);
    if (admin.control >= 0)
        rendezvous_list(CONTROL_SUFFIX, NULL, NULL, &problem);
    else
        weft_log(WEFT_WARNING, "the weft command will not find this process", "cause",
                 problem.cause, "fix", WEFT_TEXT("%s, or pass --control off", problem.fix));
}

static void release(void)
{
    while (reserve_spend(&admin.reserve))
        continue;
    if (admin.door.fd >= 0)
        door_close(&admin.door);
    if (admin.control >= 0)
        rendezvous_close(admin.control_name, admin.control);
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

    int error = config->address ? door_open(&admin.door, config->address, admin.wake, problem) : 0;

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
    admin = (struct admin){*config, .door.fd = -1, .control = -1, .wake = -1, .stopping = -1};
    list_init(&admin.guests);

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
