/* The library's one use of zlib. */
#include "http/core/codec.h"

#include "config.h"
#include "http/core/state.h"
#include "net/memory.h"

#if HAVE_ZLIB

#define ZLIB_CONST
#include <zlib.h>

/* A reactor serves others meanwhile, and the higher levels take much longer for little gain. */
enum { LEVEL = 4, MEMORY_LEVEL = 8, GZIP_WRAPPER = 16 };

struct codec {
    z_stream zlib;
    enum codec_kind kind;
};

/* By the formulas in zconf.h. */
static ssize_t cost_of(const struct codec *codec)
{
    return codec->kind == CODEC_INFLATE ? 40 * KIB : 262 * KIB;
}

static void codec_free(struct net *net, struct codec *codec)
{
    memory_charge_malloc(net, -cost_of(codec));
    (codec->kind == CODEC_INFLATE ? inflateEnd : deflateEnd)(&codec->zlib);
    free(codec);
}

struct codec *codec_take(struct net *net, enum codec_kind kind)
{
    struct codec **spare = &http_state_of(net)->spare_codecs[kind];
    struct codec *codec = *spare;

    *spare = NULL;
    if (codec) {
        (kind == CODEC_INFLATE ? inflateReset : deflateReset)(&codec->zlib);
        return codec;
    }
    codec = calloc(1, sizeof *codec);
    if (!codec)
        return NULL;
    codec->kind = kind;

    const int bits = kind == CODEC_GZIP ? MAX_WBITS + GZIP_WRAPPER : -MAX_WBITS;

    if ((kind == CODEC_INFLATE ? inflateInit2(&codec->zlib, bits)
                               : deflateInit2(&codec->zlib, LEVEL, Z_DEFLATED, bits, MEMORY_LEVEL,
                                              Z_DEFAULT_STRATEGY)) != Z_OK) {
        free(codec);
        return NULL;
    }
    memory_charge_malloc(net, cost_of(codec));
    return codec;
}

void codec_give(struct net *net, struct codec *codec)
{
    if (!codec)
        return;

    struct codec **spare = &http_state_of(net)->spare_codecs[codec->kind];

    if (*spare)
        codec_free(net, codec);
    else
        *spare = codec;
}

ssize_t codec_run(struct codec *codec, weft_span *input, void *out, size_t room,
                  enum codec_flush flush)
{
    static const int flushes[] = {
        [CODEC_MORE] = Z_NO_FLUSH, [CODEC_SYNC] = Z_SYNC_FLUSH, [CODEC_FINISH] = Z_FINISH};
    z_stream *zlib = &codec->zlib;
    const uInt given = (uInt)MIN(input->size, UINT32_MAX);

    zlib->next_in = (const Bytef *)input->data;
    zlib->avail_in = given;
    zlib->next_out = out;
    zlib->avail_out = (uInt)room;

    const int result = (codec->kind == CODEC_INFLATE ? inflate : deflate)(zlib, flushes[flush]);

    *input = (weft_span){(const char *)zlib->next_in, input->size - (given - zlib->avail_in)};
    return result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR
               ? (ssize_t)(room - zlib->avail_out)
               : -EBADMSG;
}

void codecs_free_spares(struct net *net)
{
    struct codec **spares = http_state_of(net)->spare_codecs;

    for (size_t kind = 0; kind < CODEC_KINDS; kind++) {
        if (spares[kind])
            codec_free(net, spares[kind]);
        spares[kind] = NULL;
    }
}

#else

struct codec *codec_take(struct net *net, enum codec_kind kind)
{
    return NULL;
}

void codec_give(struct net *net, struct codec *codec)
{
}

ssize_t codec_run(struct codec *codec, weft_span *input, void *out, size_t room,
                  enum codec_flush flush)
{
    return -ENOTSUP;
}

void codecs_free_spares(struct net *net)
{
}

#endif
