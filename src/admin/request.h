/*
 * One connection to the admin thread, which carries one HTTP request. That thread owns the record,
 * and lends it to a thread of the guest's own while a page that takes time is made.
 */
#pragma once

#include <pthread.h>

#include "admin/admin.h"
#include "admin/listener.h"
#include "http/http1/parser.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

enum guest_state { GUEST_ASKING, GUEST_SERVED_ASIDE, GUEST_LEAVING };

struct guest {
    const struct admin_config *config;
    const struct door *door;
    int fd;
    int stopping;  /* a descriptor that turns readable when the admin thread stops */
    bool is_owner; /* it came by the control socket */
    weft_time deadline;
    const struct page *page;
    struct http_head head;

    /* The admin thread's alone, but for `served`. */
    struct list link;
    enum guest_state state;
    pthread_t thread;
    _Atomic bool served;
    size_t size;
    char text[HTTP_MAX_HEAD];
};

struct page {
    const char *path;
    void (*serve)(struct guest *guest);
    bool is_quick;   /* it never waits, and its reply fits any socket's buffer */
    bool is_private; /* for the control socket alone */
    bool is_local;   /* for this host alone */
};

/* pages.c. Sets guest->page, or refuses the request and returns false. */
bool page_find(struct guest *guest);

/* The pages that have files of their own. */
void serve_connections(struct guest *guest);
void serve_capture(struct guest *guest);

/* The rest are in request.c. */

/* Whether it came by a Unix socket, or from a loopback address. */
bool guest_is_local(const struct guest *guest);

/* A query's value, not decoded. Its `data` is NULL if there is none. */
weft_span guest_query(const struct guest *guest, const char *name);

/* The same as a number, or `otherwise` if it is not one. */
uint64_t guest_number(const struct guest *guest, const char *name, uint64_t otherwise);

/* Each of these waits for room until guest->deadline. Some return whether all was sent. */

void guest_reply(struct guest *guest, int status, const char *type, weft_span body);

/* A reply of one line. */
void guest_say(struct guest *guest, int status, const char *line);

/* A reply in parts, so that one which is cut short cannot pass for whole. */
bool guest_begin(struct guest *guest, const char *type);
bool guest_send(struct guest *guest, const void *data, size_t size);

/* `summary` goes in a trailer: Weft-Error if it `failed`, or else Weft-Summary. */
void guest_end(struct guest *guest, bool failed, const char *summary);

/* Waits that long, and returns true as soon as the peer closes its half or the thread stops. */
bool guest_is_done(const struct guest *guest, weft_time wait);
