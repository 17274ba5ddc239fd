/* Gives one message to Weft's parser and to llhttp, for the differential test and the fuzzer. */
#pragma once

#include "http/http1/parser.h"

enum agreement {
    BOTH_TAKE,     /* and found the same parts, body and end */
    NEITHER_TAKES, /* it is wrong, or not all there */
    ONLY_WEFT,     /* for a reason that the RFCs give */
    ONLY_LLHTTP,   /* which is safe, since a refusal ends the connection */
};

/*
 * Aborts, and prints the message, if the two read it differently, if Weft takes what it has no
 * reason to, or if Weft's reading changes when the bytes come `step` at a time.
 */
enum agreement compare_parsers(bool is_reply, weft_span text, size_t step);
