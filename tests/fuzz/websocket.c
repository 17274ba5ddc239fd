/*
 * A libFuzzer target for WebSocket's frame parser and UTF-8 check. A stream must give the same
 * frames and the same fault however it is cut up. The input's first byte picks the role and the
 * cuts.
 */
#include <assert.h>
#include <stdlib.h>

#include "unit/http/websocket/transcript.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2)
        return 0;

    const struct ws_parser parser = {data[0] & 1, data[0] & 2};
    const size_t step = 1 + data[0] / 4;
    uint8_t *whole = malloc(5 * size);
    uint8_t *cut = malloc(5 * size);
    const char *faults[2];

    assert(whole && cut);

    const size_t whole_size = transcribe(parser, data + 1, size - 1, size, whole, &faults[0]);
    const size_t cut_size = transcribe(parser, data + 1, size - 1, step, cut, &faults[1]);

    assert(whole_size == cut_size && faults[0] == faults[1] && memcmp(whole, cut, cut_size) == 0);
    assert(passes_as_utf8(data + 1, size - 1, step) == decodes_as_utf8(data + 1, size - 1));
    free(whole);
    free(cut);
    return 0;
}
