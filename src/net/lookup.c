/*
 * Look-ups that are under way. getaddrinfo cannot be interrupted, so one may outlast its callers'
 * deadlines and even their reactors. It therefore knows none of them, and signals by an eventfd.
 * All who ask for a name meanwhile, on any reactor, share it. The last to let go frees it.
 */
#include "net/lookup.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <weft/poll.h>

#include "net/endpoint.h"
#include "net/membership.h"
#include "pool/pools.h"

struct lookup {
    struct task task;
    struct list link; /* in `unanswered` */
    unsigned holders; /* the callers, and the task */
    int answered;     /* an eventfd */
    ssize_t result;
    char name[HOST_NAME_SIZE];
    weft_address found[WEFT_RESOLVE_MAX];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for the list, and each `holders` */
static struct list unanswered = {&unanswered, &unanswered};

static int error_of(int code)
{
    switch (code) {
    case EAI_AGAIN:
    case EAI_FAIL:
        return -EREMOTEIO;
    case EAI_MEMORY:
        return -ENOMEM;
    case EAI_SYSTEM:
        return errno ? -errno : -EREMOTEIO;
    default:
        return -ENXIO;
    }
}

static const struct addrinfo *next_of(const struct addrinfo *from, int family, bool is_wanted)
{
    while (from && (from->ai_family == family) != is_wanted)
        from = from->ai_next;
    return from;
}

static size_t add_once(weft_address *found, size_t count, const struct addrinfo *one)
{
    weft_address *address = memset(&found[count], 0, sizeof *found);

    memcpy(address, one->ai_addr, one->ai_addrlen);
    address_unmap(address);
    for (size_t i = 0; i < count; i++)
        if (same_ip(&found[i], address))
            return count;
    return count + 1;
}

/* The list is in RFC 6724's order. RFC 8305, section 4, keeps that within each family. */
static size_t interleave(const struct addrinfo *all, weft_address found[WEFT_RESOLVE_MAX])
{
    const int first_family = all->ai_family;
    const struct addrinfo *next[2] = {all, next_of(all, first_family, false)};
    size_t count = 0;

    while ((next[0] || next[1]) && count < WEFT_RESOLVE_MAX) {
        const size_t side = next[count % 2] ? count % 2 : 1 - count % 2;

        count = add_once(found, count, next[side]);
        next[side] = next_of(next[side]->ai_next, first_family, side == 0);
    }
    return count;
}

/* With the lock. */
static void let_go(struct lookup *lookup, unsigned holds)
{
    lookup->holders -= holds;
    if (lookup->holders > 0)
        return;
    list_remove(&lookup->link);
    close(lookup->answered);
    free(lookup);
}

static void ask(struct task *task)
{
    /* No AI_ADDRCONFIG: a bypass driver may have a family that the kernel lacks. */
    static const struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct lookup *lookup = container_of(task, struct lookup, task);
    struct addrinfo *all;
    const int code = getaddrinfo(lookup->name, NULL, &hints, &all);

    lookup->result = code ? error_of(code) : (ssize_t)interleave(all, lookup->found);
    if (!code)
        freeaddrinfo(all);
    pthread_mutex_lock(&lock);
    list_remove(&lookup->link);
    pthread_mutex_unlock(&lock);
    /* Not under the lock, which the reactor that this wakes is about to want. */
    eventfd_write(lookup->answered, 1);
    pthread_mutex_lock(&lock);
    let_go(lookup, 1);
    pthread_mutex_unlock(&lock);
}

/* With the lock. */
static int begin(struct lookup **out, const char *name)
{
    struct lookup *lookup = calloc(1, sizeof *lookup);

    if (!lookup)
        return -ENOMEM;
    lookup->task.run = ask;
    lookup->holders = 1;
    memcpy(lookup->name, name, strlen(name) + 1);
    list_append(&unanswered, &lookup->link);
    lookup->answered = eventfd(0, EFD_CLOEXEC);

    const int error = lookup->answered < 0 ? -errno : pool_submit(pools.names, &lookup->task);

    if (error)
        let_go(lookup, 1);
    else
        *out = lookup;
    return error;
}

static int join(struct lookup **out, const char *name, struct counters *counters)
{
    int error = 0;

    *out = NULL;
    pthread_mutex_lock(&lock);
    list_for_each (node, &unanswered)
        if (strcmp(container_of(node, struct lookup, link)->name, name) == 0)
            *out = container_of(node, struct lookup, link);
    if (!*out) {
        error = begin(out, name);
        counters->name_lookups += error == 0;
        counters->name_refusals += error == -ENOBUFS;
    }
    if (*out)
        (*out)->holders++;
    pthread_mutex_unlock(&lock);
    return error;
}

ssize_t lookup_name(const char *name, weft_address found[WEFT_RESOLVE_MAX], weft_time deadline)
{
    struct reactor *reactor = reactor_for("weft_resolve");
    struct lookup *own;

    if (!pools_side_of(reactor)) /* a simulation asks nothing of the real world */
        return -ENXIO;

    ssize_t result = join(&own, name, &reactor->scheduler.counters);

    if (!own)
        return result;
    result = weft_wait_fd(own->answered, POLLIN, deadline);
    pthread_mutex_lock(&lock);
    if (result > 0 && (result = own->result) > 0)
        memcpy(found, own->found, (size_t)result * sizeof *found);

    const bool is_unwanted = own->holders == 2 && list_linked(&own->link);

    let_go(own, is_unwanted && task_withdraw(&own->task) ? 2 : 1);
    pthread_mutex_unlock(&lock);
    return result;
}
