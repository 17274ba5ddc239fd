/*
 * Compressing a payload (RFC 7692, section 7.2.1). Each frame has a stream of its own, flushed to a
 * byte boundary, so a sender that waits between frames holds no zlib state.
 */
#include "http/websocket/socket.h"

size_t ws_deflate(struct codec *codec, uint8_t *out, const void *data, size_t size, bool last)
{
    const ssize_t made =
        codec_run(codec, &(weft_span){data, size}, out, ws_deflate_room(size), CODEC_SYNC);

    return (size_t)made - (last ? WS_DEFLATE_TAIL : 0);
}
