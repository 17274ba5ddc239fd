/* For the property test and the fuzzer: what the frame parser makes of a stream. */
#pragma once

#include "http/websocket/frame.h"

/*
 * Parses the stream as it arrives `step` bytes at a time, and writes each frame to `out` as its
 * first byte, its length in 8 bytes and its unmasked payload. Returns the size of that, which is at
 * most 5 times the stream's. *fault is why the parser stopped early, or NULL.
 */
size_t transcribe(struct ws_parser parser, const uint8_t *stream, size_t size, size_t step,
                  uint8_t *out, const char **fault);

/* The start of a frame's entry. Returns where it ended. */
uint8_t *transcribe_header(uint8_t *at, unsigned first_byte, uint64_t size);

/* Checks UTF-8 by decoding it, which is not how the library does. */
bool decodes_as_utf8(const uint8_t *text, size_t size);

/* The library's verdict, when it is given `step` bytes at a time. */
bool passes_as_utf8(const uint8_t *text, size_t size, size_t step);
