/* Parts of a FRAME_SEGMENT that point to shared bytes, where other parts carry a copy. */
#pragma once

#include "stack/stack.h"

/*
 * Makes the part refer to the queue's next `part->buffer.size` bytes, and passes them. Returns
 * false, having changed nothing, if they must be copied.
 */
bool frame_attach_shared(struct stack *stack, struct frame *part, struct cursor *cursor);
