/* Deflate streams for one reactor. A stream is large, so one of each kind is kept for reuse. */
#pragma once

#include <weft/http.h>

#include "net/net.h"

/* Deflate and inflate are raw: they have no header. */
enum codec_kind { CODEC_GZIP, CODEC_DEFLATE, CODEC_INFLATE, CODEC_KINDS };

enum codec_flush { CODEC_MORE, CODEC_SYNC, CODEC_FINISH };

struct codec;

/* A fresh stream, which counts against the budget. NULL without memory, or without zlib. */
struct codec *codec_take(struct net *net, enum codec_kind kind);

/* `codec` may be NULL. */
void codec_give(struct net *net, struct codec *codec);

/*
 * Takes what it can of *input, and returns how much it wrote to `out`, or -EBADMSG. It is done with
 * the input, and with the flush, once it returns less than `room`.
 */
ssize_t codec_run(struct codec *codec, weft_span *input, void *out, size_t room,
                  enum codec_flush flush);

void codecs_free_spares(struct net *net);
