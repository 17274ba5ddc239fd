/* Reading a peer's selective acknowledgments (RFC 2018, RFC 2883) into the scoreboard. */
#include "stack/tcp/ack.h"

static struct sack_block block_at(const struct segment *segment, unsigned index)
{
    return (struct sack_block){ntohl(segment->sacks[index].start),
                               ntohl(segment->sacks[index].end)};
}

/* An honest peer's edges fall between segments. One that cuts finer would only cost memory. */
static bool cut(struct tcp *tcp, unsigned index, uint32_t sequence)
{
    return tcp->board.count < 64 + 2 * tcp_flight(tcp) / tcp->mss &&
           scoreboard_split(&tcp->board, index, sequence);
}

static void take_block(struct tcp *tcp, struct sack_block block, struct delivery *delivery)
{
    struct scoreboard *board = &tcp->board;
    unsigned index = scoreboard_find(board, block.start);

    for (; index < board->count; index++) {
        const uint32_t start = span_start(board, index, tcp->snd_una);
        const struct span span = *span_at(board, index);

        if (!before(start, block.end))
            break;
        if (!(span.marks & SPAN_SACKED)) {
            if (before(start, block.start)) {
                cut(tcp, index, block.start);
                continue;
            }
            if (after(span.end, block.end) && !cut(tcp, index, block.end))
                break;
            rack_note_delivered(tcp, delivery, span_at(board, index),
                                span_at(board, index)->end - start, false);
            scoreboard_mark(board, index, tcp->snd_una, SPAN_SACKED | SPAN_RESENT);
        }
        index = scoreboard_join(board, index);
    }
    scoreboard_join(board, index);
}

/* RFC 2883, section 5: a first block that is already acknowledged, or is inside the second. */
static bool reports_duplicate(const struct segment *segment)
{
    const struct sack_block first = block_at(segment, 0);

    if (!after(first.end, segment->ack))
        return true;
    return segment->sack_count > 1 && !before(first.start, block_at(segment, 1).start) &&
           !after(first.end, block_at(segment, 1).end);
}

struct sack_block sack_take_blocks(struct tcp *tcp, const struct segment *segment,
                                   struct delivery *delivery)
{
    struct sack_block duplicate = {0};

    for (unsigned i = 0; i < segment->sack_count; i++) {
        const struct sack_block block = block_at(segment, i);
        const uint32_t size = block.end - block.start;

        /* Even a duplicate is of something that was sent, within the last few windows. */
        if (size - 1 >= TCP_MAX_WINDOW || tcp->snd_nxt - block.end > 4 * TCP_MAX_WINDOW)
            COUNT(tcp->stack, tcp_unacceptable);
        else if (i == 0 && reports_duplicate(segment))
            duplicate = block;
        else if (after(block.end, tcp->snd_una))
            take_block(tcp, block, delivery);
    }
    return duplicate;
}
