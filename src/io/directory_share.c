/*
 * Sharing the threads for file calls among directories. On a dead mount each call keeps its thread,
 * and clients that try again would soon have taken them all.
 */
#include <stdlib.h>
#include <string.h>
#include <weft/sync.h>

#include "io/file.h"
#include "io/state.h"

enum { CALLS_IN_A_DIRECTORY = 16 };

/* It lasts while a call on this reactor uses it. */
struct directory_share {
    struct list link; /* in the reactor's `directory_shares` */
    weft_semaphore places;
    size_t users;
    int fd;
    size_t size;
    char path[];
};

static struct directory_share *find_or_add(struct list *shares, const struct file_call *call)
{
    const char *slash = strrchr(call->path, '/');
    const size_t size = slash ? (size_t)(slash - call->path) : 0;
    struct directory_share *share;

    list_for_each (node, shares) {
        share = container_of(node, struct directory_share, link);
        if (share->fd == call->fd && share->size == size &&
            memcmp(share->path, call->path, size) == 0)
            return share;
    }
    share = malloc(sizeof *share + size);
    if (!share)
        return NULL;
    *share = (struct directory_share){
        .places.count = CALLS_IN_A_DIRECTORY, .fd = call->fd, .size = size};
    memcpy(share->path, call->path, size);
    list_prepend(shares, &share->link);
    return share;
}

int file_call_in_turn(struct file_call *call, weft_time deadline,
                      int (*make)(struct file_call *call, weft_time deadline))
{
    struct file_state *state = reactor_for(__func__)->states[FILE_STATE];
    struct directory_share *share = find_or_add(&state->directory_shares, call);

    if (!share)
        return -ENOMEM;
    share->users++;

    int result = weft_semaphore_acquire(&share->places, deadline);

    if (result == 0) {
        result = make(call, deadline);
        weft_semaphore_release(&share->places);
    }
    if (--share->users == 0) {
        list_remove(&share->link);
        free(share);
    }
    return result;
}
