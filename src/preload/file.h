/*
 * The record of a TCP or UDP socket, or of an epoll set, which all of its descriptors share. Each
 * has a real kernel object behind it, which keeps its flags and options. For a connection on the
 * stack, that is a socket that is never connected, so a call that passes this library by can only
 * fail. The stepper's lock guards everything here.
 */
#pragma once

#include <sys/epoll.h>

#include "fiber/wait.h"
#include "net/bound.h"
#include "preload/stepper.h"
#include "preload/table.h"

enum file_kind { FILE_STREAM, FILE_LISTENER, FILE_DATAGRAM, FILE_EPOLL };

enum place {
    UNDECIDED, /* neither connected nor bound */
    PENDING,   /* bound. It moves to the stack when this process first uses it */
    ON_STACK,
    IN_PARENT, /* on the stack of the process that forked this one */
    IN_KERNEL,
};

struct file {
    enum file_kind kind;
    enum place place;
    uint64_t id;
    int fd; /* one of its descriptors, or -1 */
    unsigned descriptors;
    unsigned children; /* forked processes that still have it */
    uint32_t fork_index;
    sa_family_t family;
    bool shared;      /* by a fork since it was bound */
    bool starved;     /* the last call on it gave EAGAIN */
    uint64_t options; /* a bit for each that the program has set. See options.c */
    uint32_t events;  /* when it was last announced */
    uint32_t woken;   /* events that are new since then, even if they were set already */
    struct observer reader;
    struct observer writer;
    struct list interests; /* of epoll sets in it */
    struct list changed;   /* linked until it is announced */
    struct list link;      /* in `all_files` */

    weft_conn *conn;
    weft_address local;
    weft_address peer;
    bool connect_reported;
    bool error_reported;
    bool input_shut;
    bool resets_on_close;
    size_t last_input; /* once it is shut both ways: how much of the input came before that */

    /* A listener or a UDP socket is served by the kernel too. */
    weft_listener *listener;
    weft_udp *udp;
    struct watch kernel_watch;
    bool kernel_may_have_input;
    bool kernel_goes_first;
    bool has_datagram;
    bool output_full;
    bool wants_pktinfo;
    bool wants_pktinfo6;
    bool controls_fragments;
    weft_datagram datagram;

    /* An epoll set. */
    struct list members;
    struct list ready;
    _Atomic unsigned members_on_stack;
    _Atomic bool has_pending;
};

extern struct list all_files;

/* The descriptor's record, unless the caller is Weft itself. It needs no lock. */
static inline struct file *file_tracked(int fd)
{
    struct file *file = table_find(fd);

    return file && !this_thread.inside ? file : NULL;
}

/* NULL without memory, or for too high a descriptor. */
struct file *file_new(int fd, enum file_kind kind, sa_family_t family);

/* Returns false for too high a descriptor. */
bool file_add_descriptor(struct file *file, int fd);

/* The descriptor is being closed. */
void file_remove_descriptor(int fd);

/* Whether any socket waits for the stack to start. */
bool files_are_pending(void);

/* Frees it, and closes what it has on the stack, if no descriptor and no child has it. */
void file_release_if_unused(struct file *file);

/* Before a use: moves it to where that can happen. Returns when to try again, or WEFT_FOREVER. */
weft_time file_prepare(struct file *file);

void file_move_to_stack(struct file *file);

/* Closes what it has on the stack. A connection that is not `reset` still delivers its output. */
void file_move_to_kernel(struct file *file, bool reset);

/* Logs why, at most every ten seconds, and moves it. */
void file_leave_to_kernel(struct file *file, const char *reason);

/* Says, at most every ten seconds, that a call has failed for lack of this. */
void log_unsupported(const char *what);

/* What poll would say. For a file on the stack, or the stack's part of an epoll set. */
uint32_t file_events(struct file *file);

/* Tells those who wait of what has changed, and asks to hear of the next change. */
void file_announce(struct file *file);
void files_announce_changed(void);

/* For a listener or a UDP socket: reserves its address on the stack, and watches its kernel socket.
 */
int file_bind_on_stack(struct file *file, int type, struct bound *bound);
bool file_kernel_has_input(struct file *file);

bool file_is_blocking(int fd);
int file_option(int fd, int level, int name);
