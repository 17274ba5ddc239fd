/*
 * A device reads only its own memory. So a reactor copies a broadcast there once, and each
 * connection's frames refer to that copy.
 */
#include "stack/external.h"

#include "memory/shared.h"

/* For fewer connections, the copy and its allocation cost about what they save. */
enum { WORTH_A_DEVICE_COPY = 8 };

bool frame_attach_shared(struct stack *stack, struct frame *part, struct cursor *cursor)
{
    struct packet_queue *queue = stack->frames.queue;
    struct cursor after = *cursor;
    size_t size;
    const uint8_t *bytes = cursor_take(&after, part->buffer.size, &size);

    if (!buffer_is_slice(after.buffer) || size < part->buffer.size || !queue->ops->copy_to_device)
        return false;

    struct hold *hold = hold_of(after.buffer);

    if (!hold->device_copy_tried && hold->users >= WORTH_A_DEVICE_COPY) {
        hold->device_copy_tried = true;
        hold->device_copy = queue->ops->copy_to_device(queue, hold->data, hold->size);
    }
    if (!hold->device_copy)
        return false;
    queue->ops->attach(part, hold->device_copy, (size_t)(bytes - hold->data));
    part->flags |= FRAME_EXTERNAL;
    *cursor = after;
    COUNT(stack, frames_external);
    return true;
}
