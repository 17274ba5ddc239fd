/* A scope lives on its parent's stack, which waits until the last child has left it. */
#include <stdlib.h>
#include <weft/scope.h>

#include "fiber/wait.h"

struct weft_scope {
    struct scheduler *scheduler;
    struct list children;
    struct list parent; /* its wait */
    int (*body)(weft_scope *scope, void *arg);
    void *arg;
    bool cancelled;
    int result;
};

/* The child frees it. */
struct child {
    struct list link;
    weft_scope *scope;
    weft_fiber *fiber;
    int (*function)(void *);
    void *argument;
};

static void check_owner(const weft_scope *scope, const char *call)
{
    if (unlikely(scope->scheduler != current_scheduler))
        log_misuse(call, "was given a scope of another reactor");
}

/* The first reason stands, since what fails afterwards most likely fails because of it. */
static void end_with(weft_scope *scope, int result)
{
    if (scope->cancelled)
        return;
    scope->cancelled = true;
    scope->result = result;
    list_for_each (node, &scope->children)
        weft_cancel(container_of(node, struct child, link)->fiber);
}

static int run_child(void *argument)
{
    struct child *child = argument;
    weft_scope *scope = child->scope;
    const int result = child->function(child->argument);

    fiber_end_values(child->fiber);
    list_remove(&child->link);
    free(child);
    if (result < 0)
        end_with(scope, result);
    if (list_empty(&scope->children))
        wake_all(&scope->parent);
    return 0;
}

static int spawn_child(weft_scope *scope, int (*fn)(void *), void *arg, const void *spawned_at)
{
    struct child *child = malloc(sizeof *child);

    if (!child)
        return -ENOMEM;
    *child = (struct child){.scope = scope, .function = fn, .argument = arg};

    const int error =
        fiber_spawn(&child->fiber, run_child, child, &(weft_spawn_options){0}, spawned_at);

    if (error) {
        free(child);
        return error;
    }
    weft_detach(child->fiber);
    list_append(&scope->children, &child->link);
    if (scope->cancelled)
        weft_cancel(child->fiber);
    return 0;
}

int weft_scope_spawn(weft_scope *scope, int (*fn)(void *), void *arg)
{
    check_owner(scope, __func__);
    return spawn_child(scope, fn, arg, __builtin_return_address(0));
}

void weft_scope_cancel(weft_scope *scope)
{
    check_owner(scope, __func__);
    end_with(scope, 0);
}

static int run_body(void *argument)
{
    weft_scope *scope = argument;

    return scope->body(scope, scope->arg);
}

int weft_scope_run(int (*body)(weft_scope *scope, void *arg), void *arg, weft_time deadline)
{
    weft_scope scope = {.scheduler = fiber_for(__func__)->scheduler, .body = body, .arg = arg};

    list_init(&scope.children);
    list_init(&scope.parent);

    int error = spawn_child(&scope, run_body, &scope, __builtin_return_address(0));

    /* A fiber outside the scope may add a child between the last one's end and this wake-up. */
    while (!error && !list_empty(&scope.children))
        error = wait_on(scope.scheduler, "its scope", &scope.parent, deadline);
    if (error)
        end_with(&scope, error);
    while (!list_empty(&scope.children))
        wait_shielded(scope.scheduler, "its scope", &scope.parent);
    return scope.result;
}
