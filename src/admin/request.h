/*
 * One connection to the admin thread, which carries one HTTP request. That thread owns the record,
 * and lends it to a thread of the request's own while a page that takes time is made.
 */
#pragma once

#include <pthread.h>

#include "admin/admin.h"
#include "admin/listener.h"
#include "http/http1/parser.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

enum admin_request_state { ADMIN_READING, ADMIN_ON_THREAD, ADMIN_CLOSING };

struct admin_request {
    const struct admin_config *config;
    const struct admin_listener *listener;
    int fd;
    int stopping;  /* a descriptor that turns readable when the admin thread stops */
    bool is_owner; /* it came by the control socket */
    weft_time deadline;
    const struct page *page;
    struct http_head head;

    /* The admin thread's alone, but for `served`. */
    struct list link;
    enum admin_request_state state;
    pthread_t thread;
    _Atomic bool served;
    size_t size;
    char text[HTTP_MAX_HEAD];
};

struct page {
    const char *path;
    void (*serve)(struct admin_request *request);
    bool is_quick;   /* it never waits, and its reply fits any socket's buffer */
    bool is_private; /* for the control socket alone */
    bool is_local;   /* for this host alone */
};

/* pages.c. Sets request->page, or refuses the request and returns false. */
bool page_find(struct admin_request *request);

/* The pages that have files of their own. */
void serve_connections(struct admin_request *request);
void serve_capture(struct admin_request *request);

/* The rest are in request.c. */

/* Whether it came by a Unix socket, or from a loopback address. */
bool admin_is_local(const struct admin_request *request);

/* A query's value, not decoded. Its `data` is NULL if there is none. */
weft_span admin_query(const struct admin_request *request, const char *name);

/* The same as a number, or `otherwise` if it is not one. */
uint64_t admin_number(const struct admin_request *request, const char *name, uint64_t otherwise);

/* Each of these waits for room until request->deadline. Some return whether all was sent. */

void admin_reply(struct admin_request *request, int status, const char *type, weft_span body);

/* A reply of one line. */
void admin_say(struct admin_request *request, int status, const char *line);

/* A reply in parts, so that one which is cut short cannot pass for whole. */
bool admin_begin(struct admin_request *request, const char *type);
bool admin_send(struct admin_request *request, const void *data, size_t size);

/* `summary` goes in a trailer: Weft-Error if it `failed`, or else Weft-Summary. */
void admin_end(struct admin_request *request, bool failed, const char *summary);

/* Waits that long, and returns true as soon as the peer closes its half or the thread stops. */
bool admin_is_done(const struct admin_request *request, weft_time wait);
