/* The time of day as Internet protocols write it. One thread formats it once a second. */
#pragma once

#include <weft/time.h>

enum { DATE_SIZE = sizeof "Sun, 06 Nov 1994 08:49:37 GMT" - 1 };

/* Zeroed memory is an empty cache. */
struct date_cache {
    weft_time expires;
    weft_time clock_zero; /* if simulated, the time of day when the clock read 0 */
    uint64_t seconds;     /* since 1970, of `text` */
    char text[DATE_SIZE + 1];
};

/* `seconds` are since 1970. */
void date_format(char text[DATE_SIZE + 1], uint64_t seconds);

void date_refresh(struct date_cache *cache, weft_time now);

static inline const char *date_text(struct date_cache *cache, weft_time now)
{
    if (now >= cache->expires)
        date_refresh(cache, now);
    return cache->text;
}
