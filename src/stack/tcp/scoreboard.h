/*
 * What is in flight: the sequence space from the first unacknowledged number, in spans. A span is
 * as long as its bytes share a time of sending and a fate, so a burst is one until it is cut.
 */
#pragma once

#include <weft/time.h>

#include "base/compiler.h"

enum span_mark {
    SPAN_SACKED = 1 << 0,
    SPAN_LOST = 1 << 1,   /* and not yet sent again */
    SPAN_RESENT = 1 << 2, /* so its ACK could be for either copy */
};

struct span {
    weft_time sent_at;
    uint32_t end;
    uint32_t marks;
};

enum { SCOREBOARD_MAX_SPANS = 4096 };

/* A ring, which is `own` until that is too small. It must not be moved. */
struct scoreboard {
    struct span *spans;
    uint16_t first;
    uint16_t count;
    uint16_t mask;
    uint32_t sacked; /* bytes with each mark */
    uint32_t lost;
    struct span own[2];
};

/* Sequence numbers compare modulo 2^32. */
static inline bool before(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

static inline bool after(uint32_t a, uint32_t b)
{
    return before(b, a);
}

static inline void scoreboard_init(struct scoreboard *board)
{
    *board = (struct scoreboard){.spans = board->own, .mask = COUNT_OF(board->own) - 1};
}

/* Empties it, and frees what it has allocated. */
void scoreboard_clear(struct scoreboard *board);

static inline struct span *span_at(const struct scoreboard *board, unsigned index)
{
    return &board->spans[(board->first + index) & board->mask];
}

/* `una` is where the first span starts. */
static inline uint32_t span_start(const struct scoreboard *board, unsigned index, uint32_t una)
{
    return index == 0 ? una : span_at(board, index - 1)->end;
}

/* Returns whether there is room for one more span. */
bool scoreboard_grow(struct scoreboard *board);

/* New sequence space up to `end` has been sent. */
static inline void scoreboard_append(struct scoreboard *board, uint32_t una, uint32_t end,
                                     weft_time now)
{
    struct span *last = span_at(board, board->count - 1U);

    if (board->count > 0 && last->sent_at == now && last->marks == 0) {
        last->end = end;
    } else if (likely(board->count <= board->mask) || scoreboard_grow(board)) {
        *span_at(board, board->count++) = (struct span){now, end};
    } else {
        /* The last takes it in. That forgets a SACK, and makes the time no more than a bound. */
        const uint32_t size = last->end - span_start(board, board->count - 1U, una);

        board->sacked -= last->marks & SPAN_SACKED ? size : 0;
        board->lost -= last->marks & SPAN_LOST ? size : 0;
        *last = (struct span){now, end, SPAN_RESENT};
    }
}

/* Removes the first span, or its part before `ack`, and returns that. Precondition: una < ack. */
HOT_PATH struct span scoreboard_take_first(struct scoreboard *board, uint32_t una, uint32_t ack)
{
    struct span taken = *span_at(board, 0);

    if (after(taken.end, ack)) {
        taken.end = ack;
    } else {
        board->first = (board->first + 1) & board->mask;
        board->count--;
    }
    if (unlikely(taken.marks)) {
        board->sacked -= taken.marks & SPAN_SACKED ? taken.end - una : 0;
        board->lost -= taken.marks & SPAN_LOST ? taken.end - una : 0;
    }
    if (board->count == 0 && unlikely(board->spans != board->own))
        scoreboard_clear(board);
    return taken;
}

/* The index of the span that holds `sequence`, or the count if none does. */
unsigned scoreboard_find(const struct scoreboard *board, uint32_t sequence);

/* Cuts a span before `sequence`, which is inside it. Returns false if there is no room. */
bool scoreboard_split(struct scoreboard *board, unsigned index, uint32_t sequence);

void scoreboard_mark(struct scoreboard *board, unsigned index, uint32_t una, uint32_t marks);

/* Joins the span to the one before it if both are SACKed. Returns its index afterwards. */
unsigned scoreboard_join(struct scoreboard *board, unsigned index);
