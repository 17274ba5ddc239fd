/* What a handler that wraps another can do to a request. */
#include "fiber/wait.h"
#include "http/core/access_log.h"

void weft_http_keep_fields(weft_request *request)
{
    struct extras *extras = exchange_extras(exchange_of(request));

    extras->kept = extras->added;
}

static int push_value(struct exchange *exchange, struct named_value **list, const char *name,
                      void *value)
{
    struct named_value *entry = (struct named_value *)exchange_alloc(exchange, sizeof *entry);

    if (!entry)
        return -ENOMEM;
    *entry = (struct named_value){*list, name, value};
    *list = entry;
    return 0;
}

static struct named_value *find_state(weft_request *request, const char *name)
{
    struct named_value *entry = exchange_extras(exchange_of(request))->states;

    while (entry && strcmp(entry->name, name) != 0)
        entry = entry->next;
    return entry;
}

int weft_http_set_state(weft_request *request, const char *name, void *value)
{
    struct exchange *exchange = exchange_of(request);
    struct named_value *entry = find_state(request, name);

    if (!entry)
        return push_value(exchange, &exchange->extras.states, name, value);
    entry->value = value;
    return 0;
}

void *weft_http_state(weft_request *request, const char *name)
{
    const struct named_value *entry = find_state(request, name);

    return entry ? entry->value : NULL;
}

int weft_http_log_field(weft_request *request, const char *name, const char *value)
{
    struct exchange *exchange = exchange_of(request);
    struct extras *extras = exchange_extras(exchange);
    size_t count = 0;

    for (const struct named_value *entry = extras->log_fields; entry; entry = entry->next)
        count++;
    if (count == ACCESS_LOG_ADDED_FIELDS)
        return -EMSGSIZE;

    char *name_copy = exchange_alloc(exchange, strlen(name) + strlen(value) + 2);

    if (!name_copy)
        return -ENOMEM;

    char *value_copy = stpcpy(name_copy, name) + 1;

    stpcpy(value_copy, value);
    return push_value(exchange, &extras->log_fields, name_copy, value_copy);
}

static void on_deadline(struct timer *timer)
{
    struct exchange *exchange = container_of(timer, struct exchange, timer);
    weft_conn *conn = exchange->head.request.conn;
    weft_fiber *handler = exchange->stream ? exchange->stream->handler : conn->handler;

    if (handler->cancelled || wait_postpone_timeout(conn->net->scheduler, timer))
        return;
    conn->net->scheduler->counters.http_deadlines_passed++;
    exchange->extras.deadline_passed = true;
    exchange->head.keep_alive = false;
    weft_cancel(handler);
}

void weft_http_set_deadline(weft_request *request, weft_time deadline)
{
    struct exchange *exchange = exchange_of(request);

    net_check_owner(request->conn->net, __func__);
    if (deadline >= request->deadline)
        return;
    if (request->deadline == WEFT_FOREVER)
        timer_init(&exchange->timer, on_deadline);
    exchange_extras(exchange);
    request->deadline = deadline;
    timer_set(&request->conn->net->scheduler->wheel, &exchange->timer, deadline);
}
