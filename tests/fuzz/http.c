/* Fuzzes HTTP's heads and body framing, beside llhttp. The first byte says how to read the rest. */
#include "unit/http/http1/two_parsers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > 0)
        compare_parsers(data[0] & 1, (weft_span){(const char *)data + 1, size - 1},
                        1 + data[0] / 2);
    return 0;
}
