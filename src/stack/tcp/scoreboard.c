/* The scoreboard's changes in the middle. Those come near its front, so the front is what moves. */
#include "stack/tcp/scoreboard.h"

#include <stdlib.h>

enum { FIRST_ALLOCATION = 32 };

void scoreboard_clear(struct scoreboard *board)
{
    if (board->spans != board->own)
        free(board->spans);
    scoreboard_init(board);
}

bool scoreboard_grow(struct scoreboard *board)
{
    if (board->count <= board->mask)
        return true;

    const size_t capacity = MAX(2U * board->count, FIRST_ALLOCATION);
    struct span *spans = capacity <= SCOREBOARD_MAX_SPANS ? malloc(capacity * sizeof *spans) : NULL;

    if (!spans)
        return false;
    for (unsigned i = 0; i < board->count; i++)
        spans[i] = *span_at(board, i);
    if (board->spans != board->own)
        free(board->spans);
    board->spans = spans;
    board->first = 0;
    board->mask = (uint16_t)(capacity - 1);
    return true;
}

unsigned scoreboard_find(const struct scoreboard *board, uint32_t sequence)
{
    unsigned low = 0;

    for (unsigned high = board->count; low < high;) {
        const unsigned middle = (low + high) / 2;

        if (after(span_at(board, middle)->end, sequence))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool scoreboard_split(struct scoreboard *board, unsigned index, uint32_t sequence)
{
    if (!scoreboard_grow(board))
        return false;
    board->first = (board->first - 1) & board->mask;
    board->count++;
    for (unsigned i = 0; i <= index; i++)
        *span_at(board, i) = *span_at(board, i + 1);
    span_at(board, index)->end = sequence;
    return true;
}

void scoreboard_mark(struct scoreboard *board, unsigned index, uint32_t una, uint32_t marks)
{
    struct span *span = span_at(board, index);
    const uint32_t size = span->end - span_start(board, index, una);

    board->sacked += (marks & SPAN_SACKED ? size : 0) - (span->marks & SPAN_SACKED ? size : 0);
    board->lost += (marks & SPAN_LOST ? size : 0) - (span->marks & SPAN_LOST ? size : 0);
    span->marks = marks;
}

unsigned scoreboard_join(struct scoreboard *board, unsigned index)
{
    if (index == 0 || index >= board->count ||
        !(span_at(board, index - 1)->marks & span_at(board, index)->marks & SPAN_SACKED))
        return index;
    for (unsigned i = index - 1; i > 0; i--)
        *span_at(board, i) = *span_at(board, i - 1);
    board->first = (board->first + 1) & board->mask;
    board->count--;
    return index - 1;
}
