/* Bytes to be echoed. They do not repeat, so a piece that is dropped, doubled or moved shows. */
#include <stdlib.h>

#include "load.h"

int pattern_build(struct load *load, size_t size)
{
    unsigned short seed[3] = {1, 2, 3};

    load->batch = malloc(size + PATTERN_OFFSETS);
    if (!load->batch)
        return -ENOMEM;
    load->batch_size = size;
    for (size_t i = 0; i < size + PATTERN_OFFSETS; i++)
        load->batch[i] = (char)(nrand48(seed) >> 16);
    return 0;
}
