/*
 * Where one user's processes find each other: Unix stream sockets in a directory that only that
 * user can enter. It is $WEFT_RUNTIME_DIR, or else /run/weft for root and /tmp/weft-UID for others,
 * so that a service and a login shell agree. Both ends of a connection check the other's user.
 *
 * Any thread may call these. Each descriptor is the caller's, non-blocking and closed on exec.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/problem.h"

enum { RUNTIME_DIR_NAME_SIZE = 48 };

/* Returns `path`. */
const char *runtime_dir_path(char path[PATH_MAX]);

/*
 * Makes the directory if need be, and stores a new name, which begins with the process id and ends
 * in `suffix`. Returns a listener, or a negative errno.
 */
int runtime_dir_listen(const char *suffix, char name[RUNTIME_DIR_NAME_SIZE],
                       struct problem *problem);

/* Closes the listener, and removes the name unless another process still listens on it. */
void runtime_dir_close(const char *name, int listener);

/* Returns a connection, or a negative errno: -EAGAIN, or -EPERM having refused a user other than
 * this one and root. */
int runtime_dir_accept(int listener, pid_t *peer);

/* Returns a connection, or a negative errno: -ENOENT if nobody listens. `peer` may be NULL. */
int runtime_dir_connect(const char *name, pid_t *peer, struct problem *problem);

/* Removes the sockets that dead processes left, and calls `visit`, if any, for each of the rest. */
int runtime_dir_list(const char *suffix, void (*visit)(const char *name, void *argument),
                     void *argument, struct problem *problem);

/*
 * For any path: removes a socket's file that nothing has open, unseen by a process that does.
 * Returns whether one does.
 */
bool socket_file_sweep(const char *path);
