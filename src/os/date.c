/* RFC 9110's IMF-fixdate. libc's gmtime_r takes a lock that every reactor would share. */
#include "os/date.h"

#include <string.h>

#include "os/clock.h"

enum { DAY_S = 86400, DAYS_IN_4_YEARS = 1461, DAYS_IN_400_YEARS = 146097 };
enum { DAYS_BEFORE_1970 = 719468 }; /* from 1 March of the year 0 */

static void put_two_digits(char *at, unsigned number)
{
    at[0] = (char)('0' + number / 10);
    at[1] = (char)('0' + number % 10);
}

/* Years are counted from March, so that a leap day is the last. */
void date_format(char text[DATE_SIZE + 1], uint64_t seconds)
{
    const uint64_t days = seconds / DAY_S;
    const uint64_t quarter_days = 4 * (days + DAYS_BEFORE_1970) + 3;
    const unsigned in_century = (unsigned)(quarter_days % DAYS_IN_400_YEARS) | 3;
    const unsigned in_year = in_century % DAYS_IN_4_YEARS / 4;
    const unsigned month = (5 * in_year + 2) / 153; /* each five have 153 days */
    const uint64_t year =
        quarter_days / DAYS_IN_400_YEARS * 100 + in_century / DAYS_IN_4_YEARS + (month >= 10);
    const unsigned in_day = (unsigned)(seconds % DAY_S);

    memcpy(text, "Www, DD Mmm YYYY hh:mm:ss GMT", DATE_SIZE + 1);
    memcpy(text, &"ThuFriSatSunMonTueWed"[days % 7 * 3], 3);
    put_two_digits(text + 5, in_year - (153 * month + 2) / 5 + 1);
    memcpy(text + 8, &"MarAprMayJunJulAugSepOctNovDecJanFeb"[(size_t)month * 3], 3);
    put_two_digits(text + 12, (unsigned)(year / 100 % 100));
    put_two_digits(text + 14, (unsigned)(year % 100));
    put_two_digits(text + 17, in_day / 3600);
    put_two_digits(text + 20, in_day / 60 % 60);
    put_two_digits(text + 23, in_day % 60);
}

void date_refresh(struct date_cache *cache, weft_time now)
{
    const weft_time wall = cache->clock_zero ? cache->clock_zero + now : clock_read(CLOCK_REALTIME);

    cache->seconds = (uint64_t)(wall / WEFT_SECOND);
    date_format(cache->text, cache->seconds);
    cache->expires = now + WEFT_SECOND - wall % WEFT_SECOND;
}
