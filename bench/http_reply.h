/* Reading and checking HTTP replies, for one reactor's clients. */
#pragma once

#include "load.h"

struct reply_reader {
    const struct load *load;
    struct tally *tally;
    weft_time end; /* of the run */
    /* The last short reply that passed every check. One with the same bytes passes them too. */
    size_t known_size;
    int known_result;
    char known[1024];
};

enum { REPLY_FAILED = -1, REPLY_KEEPS_OPEN, REPLY_CLOSES };

/* Takes one reply from the stream. A failure has been counted, unless the fiber was cancelled. */
int reply_read(struct reply_reader *reader, weft_conn *conn, weft_time deadline);

/* Counts a failed read or write in the same way. Returns REPLY_FAILED. */
int transfer_failed(struct tally *tally, ssize_t result);
