/* Dates are only compared, so they are never turned into seconds. */
#include "http/files/selection.h"

enum { YEAR, MONTH, DAY, HOUR, MINUTE, SECOND, DATE_PARTS };

/* From the weekday's end. A letter stands for a digit of the part, and `bbb` for a month's name. */
static const char part_letters[] = "Ybdhms";
static const char *const date_forms[] = {", dd bbb YYYY hh:mm:ss GMT", ", dd-bbb-YY hh:mm:ss GMT",
                                         " bbb dd hh:mm:ss YYYY"};

static int month_at(const char *text)
{
    for (size_t month = 0; month < 12; month++)
        if (http_equal_ignoring_case(
                (weft_span){text, 3},
                (weft_span){&"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * month], 3}))
            return (int)month + 1;
    return 0;
}

static bool fits_form(weft_span text, const char *form, int parts[DATE_PARTS])
{
    if (text.size != strlen(form))
        return false;
    memset(parts, 0, DATE_PARTS * sizeof *parts);
    parts[MONTH] = month_at(text.data + strcspn(form, "b"));
    for (size_t i = 0; i < text.size; i++) {
        const char *letter = strchr(part_letters, form[i]);
        const int c =
            text.data[i] == ' ' && form[i] == 'd' && form[i + 1] == 'd' ? '0' : text.data[i];

        if (!letter && c != form[i])
            return false;
        if (!letter || form[i] == 'b')
            continue;
        if (c < '0' || c > '9')
            return false;
        parts[letter - part_letters] = parts[letter - part_letters] * 10 + (c - '0');
    }
    return parts[MONTH] > 0 && parts[DAY] >= 1 && parts[DAY] <= 31 && parts[HOUR] < 24 &&
           parts[MINUTE] < 60 && parts[SECOND] <= 60;
}

int64_t http_date_order(weft_span text, weft_span now)
{
    const int64_t one_year = 10000000000;
    int parts[DATE_PARTS];
    int64_t order = 0;
    size_t form = 0;

    while (text.size > 0 && *text.data != ',' && *text.data != ' ')
        text = (weft_span){text.data + 1, text.size - 1};
    while (!fits_form(text, date_forms[form], parts))
        if (++form == COUNT_OF(date_forms))
            return -1;
    for (size_t i = 0; i < DATE_PARTS; i++)
        order = order * 100 + parts[i];
    if (!strstr(date_forms[form], "YYYY")) { /* the latest that is at most 50 years ahead */
        const int64_t latest = http_date_order(now, now) + 50 * one_year;

        order = latest - (latest - order) % (100 * one_year);
    }
    return order;
}

/* The fields that matter. A list may come in several lines, and each of the others only once. */
struct conditions {
    bool has_match, matches;
    bool has_none_match, matches_weakly;
    weft_span unmodified_since, modified_since, if_range, range;
};

static bool lists_tag(weft_span list, weft_span etag, bool even_weak)
{
    for (weft_span tag; http_list_next(&list, &tag);) {
        if (even_weak && tag.size > 2 && memcmp(tag.data, "W/", 2) == 0)
            tag = (weft_span){tag.data + 2, tag.size - 2};
        if (weft_span_is(tag, "*") || spans_equal(tag, etag))
            return true;
    }
    return false;
}

/* A repeated field becomes an empty one, which is invalid. */
static void note_single(weft_span *noted, weft_span value)
{
    *noted = noted->data ? span_of("") : value;
}

static inline void note_condition(struct conditions *conditions, weft_http_field field,
                                  weft_span etag)
{
    if (is_called(field.name, "If-Match")) {
        conditions->has_match = true;
        conditions->matches |= lists_tag(field.value, etag, false);
    } else if (is_called(field.name, "If-None-Match")) {
        conditions->has_none_match = true;
        conditions->matches_weakly |= lists_tag(field.value, etag, true);
    } else if (is_called(field.name, "If-Unmodified-Since")) {
        note_single(&conditions->unmodified_since, field.value);
    } else if (is_called(field.name, "If-Modified-Since")) {
        note_single(&conditions->modified_since, field.value);
    } else if (is_called(field.name, "If-Range")) {
        note_single(&conditions->if_range, field.value);
    } else if (is_called(field.name, "Range")) {
        note_single(&conditions->range, field.value);
    }
}

/* `otherwise` is the answer for a date that is absent or invalid. */
static bool is_modified_since(const struct version *version, weft_span date, bool otherwise)
{
    if (date.size == 0)
        return otherwise;
    if (spans_equal(date, version->modified))
        return false;

    const int64_t since = http_date_order(date, version->now);

    return since < 0 ? otherwise : http_date_order(version->modified, version->now) > since;
}

/* Section 13.2.2, steps 1 to 4. */
static int status_by_conditions(const struct conditions *conditions, const struct version *version,
                                bool retrieves)
{
    if (conditions->has_match ? !conditions->matches
                              : is_modified_since(version, conditions->unmodified_since, false))
        return 412;
    if (conditions->has_none_match && conditions->matches_weakly)
        return retrieves ? 304 : 412;
    if (!conditions->has_none_match && retrieves &&
        !is_modified_since(version, conditions->modified_since, true))
        return 304;
    return 200;
}

/* Returns whether it is well formed. One that the file has nothing of gets a size of 0. */
static bool parse_range(struct range *range, weft_span text, uint64_t file_size)
{
    const char *dash = memchr(text.data, '-', text.size);

    if (!dash)
        return false;

    const weft_span before = {text.data, (size_t)(dash - text.data)};
    const weft_span after = {dash + 1, text.size - before.size - 1};
    uint64_t first = 0;
    uint64_t last = UINT64_MAX;

    if ((before.size > 0 && !http_parse_decimal(before, &first)) ||
        ((after.size > 0 || before.size == 0) && !http_parse_decimal(after, &last)) || last < first)
        return false;
    if (before.size == 0) /* the last so many bytes */
        *range = (struct range){file_size - MIN(last, file_size), MIN(last, file_size)};
    else
        *range =
            (struct range){first, first < file_size ? MIN(last, file_size - 1) + 1 - first : 0};
    return true;
}

/* Returns whether to heed the field: ranges that add up to more than the file would amplify. */
static bool parse_ranges(struct selection *selection, weft_span field, uint64_t file_size)
{
    const size_t prefix = strlen("bytes=");
    uint64_t sum = 0;
    bool any = false;

    if (field.size < prefix || !is_called((weft_span){field.data, prefix}, "bytes="))
        return false;
    field = (weft_span){field.data + prefix, field.size - prefix};
    selection->count = 0;
    for (weft_span text; http_list_next(&field, &text); any = true) {
        struct range range;

        if (!parse_range(&range, text, file_size) || range.size > file_size - sum ||
            selection->count == HTTP_MAX_RANGES)
            return false;
        sum += range.size;
        if (range.size > 0)
            selection->ranges[selection->count++] = range;
    }
    return any;
}

/* Section 13.1.5. */
static bool is_same_version(weft_span if_range, const struct version *version)
{
    return !if_range.data || spans_equal(if_range, version->etag) ||
           spans_equal(if_range, version->modified);
}

void http_select(struct selection *selection, const weft_request *request,
                 const struct version *version)
{
    const bool is_get = weft_span_is(request->method, "GET");
    struct conditions conditions = {0};

    for (size_t i = 0; i < request->field_count; i++)
        note_condition(&conditions, request->fields[i], version->etag);
    selection->status =
        status_by_conditions(&conditions, version, is_get || weft_span_is(request->method, "HEAD"));
    if (selection->status == 200 && is_get && version->size > 0 &&
        parse_ranges(selection, conditions.range, version->size) &&
        is_same_version(conditions.if_range, version)) {
        selection->status = selection->count > 0 ? 206 : 416;
    } else {
        selection->count = 1;
        selection->ranges[0] = (struct range){0, version->size};
    }
}
