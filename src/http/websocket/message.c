/* The memory for a message that is arriving. It follows what has come, not what was promised. */
#include "http/core/state.h"
#include "http/websocket/socket.h"
#include "net/memory.h"

enum { LARGEST_CHUNK = 60 * 1024, INFLATER_COST = 40 * 1024 };

void ws_note_held(struct ws *ws)
{
    conn_add_held(ws->shown.conn, -(ssize_t)ws->held);
    ws->held = ws->message.capacity + (ws->inflater ? INFLATER_COST : 0);
    conn_add_held(ws->shown.conn, (ssize_t)ws->held);
}

SLOW_PATH static void free_block(struct net *net, struct spare block)
{
    struct spares *spares = &http_state_of(net)->spares;
    const size_t before = spares->bytes + block.size;

    if (budget_is_half_used(&net->memory))
        spare_free(block);
    else
        spares_give(spares, block);
    memory_charge_malloc(net, (ssize_t)(spares->bytes - before));
    memory_trim_later(net);
}

void ws_message_free(struct ws *ws)
{
    const struct ws_message *message = &ws->message;

    if (likely(message->chunk))
        buffer_release(message->chunk);
    else if (message->data)
        free_block(ws->shown.conn->net, (struct spare){(char *)message->data, message->capacity});
    ws->message = (struct ws_message){0};
    ws->lent = false;
    if (unlikely(ws->held))
        ws_note_held(ws);
}

/* Precondition: the message is empty, or in a chunk. */
static inline void move_message(struct ws_message *message, struct ws_message to)
{
    if (unlikely(message->chunk)) {
        to.size = message->size;
        /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): a chunk has data */
        memcpy(to.data, message->data, message->size);
        buffer_release(message->chunk);
    }
    *message = to;
}

static bool extend(struct net *net, struct spare *block, size_t size)
{
    if (size <= block->size)
        return true;
    if (memory_refuses(net))
        return false;

    char *larger = spare_grow(*block, size);

    if (!larger) {
        net_note_shortage(net, -ENOMEM);
        return false;
    }
    memory_charge_malloc(net, (ssize_t)(size - block->size));
    *block = (struct spare){larger, size};
    return true;
}

SLOW_PATH static bool grow_block(struct ws *ws, size_t capacity)
{
    struct ws_message *message = &ws->message;
    struct net *net = ws->shown.conn->net;
    const bool has_block = message->data && !message->chunk;
    struct spare block = has_block ? (struct spare){(char *)message->data, message->capacity}
                                   : spares_take(&http_state_of(net)->spares);

    if (!extend(net, &block, capacity)) {
        if (!has_block && block.data)
            free_block(net, block);
        return false;
    }
    move_message(message, (struct ws_message){(uint8_t *)block.data, message->size, block.size});
    return true;
}

bool ws_message_grow(struct ws *ws, size_t size)
{
    struct ws_message *message = &ws->message;
    struct net *net = ws->shown.conn->net;
    const size_t needed = message->size + size + 1;
    const size_t doubled = MIN(2 * message->capacity, ws->max_message_size);
    const size_t capacity = MAX(needed, doubled);

    if (unlikely(capacity > LARGEST_CHUNK || (message->data && !message->chunk)))
        return grow_block(ws, capacity);

    struct buffer *chunk = heap_alloc(&net->heap, capacity);

    if (unlikely(!chunk)) {
        net_note_shortage(net, -ENOMEM);
        return false;
    }
    move_message(message, (struct ws_message){chunk->data, 0, chunk->room, chunk});
    return true;
}
