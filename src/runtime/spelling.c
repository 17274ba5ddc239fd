/* The edit distance of two names, with a swap of neighbours as one edit. */
#include "runtime/spelling.h"

#include <stdint.h>
#include <string.h>

#include "base/compiler.h"

static bool same(char a, char b)
{
    return spelling_fold(a) == spelling_fold(b);
}

size_t spelling_distance(const char *typed, const char *name)
{
    const size_t rows = strnlen(typed, MAX_SPELLING - 1);
    const size_t columns = strnlen(name, MAX_SPELLING - 1);
    /* cost[i][j] is for the first i letters of `typed` and the first j of `name`. */
    uint8_t cost[MAX_SPELLING][MAX_SPELLING] = {0};

    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            int least = (int)MAX(i, j);

            if (i > 0 && j > 0)
                least = MIN(MIN(cost[i - 1][j], cost[i][j - 1]) + 1,
                            cost[i - 1][j - 1] + !same(typed[i - 1], name[j - 1]));
            if (i > 1 && j > 1 && same(typed[i - 1], name[j - 2]) &&
                same(typed[i - 2], name[j - 1]))
                least = MIN(least, cost[i - 2][j - 2] + 1);
            cost[i][j] = (uint8_t)least;
        }
    }

    const size_t distance = cost[rows][columns];
    const bool has_extra_word =
        rows > columns && cost[columns][columns] == 0 && same(typed[columns], '_');

    return has_extra_word || distance <= MAX(rows, columns) / 3 ? distance : SIZE_MAX;
}
