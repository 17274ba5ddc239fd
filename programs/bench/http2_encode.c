/* Each request's header block in every form of enum block_form, by nghttp2's HPACK encoder. */
#include <ctype.h>
#include <nghttp2/nghttp2.h>
#include <stdlib.h>

#include "http2.h"

enum { ENTRY_OVERHEAD = 32, SET_TABLE_TO_0 = 0x20 }; /* RFC 7541, sections 4.1 and 6.3 */

struct encoded {
    size_t size;
    uint8_t bytes[MAX_FRAME];
};

struct encoder {
    nghttp2_hd_deflater *with_table;
    nghttp2_hd_deflater *without_table;
    nghttp2_nv fields[1 + MAX_HEADERS]; /* those of every request */
    size_t field_count;
    struct encoded common[REQUEST_FORMS];
    struct encoded block;
};

static nghttp2_nv field(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value)};
}

/* HTTP/2 forbids these: RFC 9113, section 8.2.2. */
static bool is_for_http1(const char *header)
{
    static const char *const names[] = {
        "Connection:", "Keep-Alive:", "Proxy-Connection:", "Upgrade:", NULL};

    for (const char *const *name = names; *name; name++)
        if (http_has_name(header, *name))
            return true;
    return false;
}

static int add_field(struct encoder *encoder, const char *header)
{
    const size_t name_size = strcspn(header, ":");
    const char *value = header + name_size + 1 + strspn(header + name_size + 1, " \t");
    nghttp2_nv *made = &encoder->fields[0];

    if (!http_has_name(header, "Host:")) {
        char *name = strndup(header, name_size);

        if (!name)
            return -ENOMEM;
        for (char *at = name; *at; at++)
            *at = (char)tolower(*at);
        made = &encoder->fields[encoder->field_count++];
        *made = field(name, value);
    }
    made->value = (uint8_t *)value;
    made->valuelen = strlen(value);
    while (made->valuelen > 0 && isblank(made->value[made->valuelen - 1]))
        made->valuelen--;
    return 0;
}

static int append(struct encoded *to, nghttp2_hd_deflater *deflater, const nghttp2_nv *fields,
                  size_t count)
{
    const ssize_t size =
        nghttp2_hd_deflate_hd(deflater, to->bytes + to->size, MAX_FRAME - to->size, fields, count);

    if (size < 0)
        return size == NGHTTP2_ERR_NOMEM ? -ENOMEM : -EMSGSIZE;
    to->size += (size_t)size;
    return 0;
}

/* Only these go in the table, and only if all fit, so that requests may come in any order. */
static int encode_common_fields(struct encoder *encoder)
{
    size_t table_size = 0;
    int error = 0;

    encoder->fields[encoder->field_count++] = field(":authority", http_settings.host);
    for (size_t i = 0; i < http_settings.header_count && !error; i++)
        if (!is_for_http1(http_settings.headers[i]))
            error = add_field(encoder, http_settings.headers[i]);
    for (size_t i = 0; i < encoder->field_count; i++)
        table_size += encoder->fields[i].namelen + encoder->fields[i].valuelen + ENTRY_OVERHEAD;
    for (unsigned form = 0; form < REQUEST_FORMS && !error; form++)
        error = append(&encoder->common[form],
                       form <= USES_TABLE && table_size <= DEFAULT_TABLE ? encoder->with_table
                                                                         : encoder->without_table,
                       encoder->fields, encoder->field_count);
    return error;
}

static int encode_request(struct encoder *encoder, struct request *request, unsigned form,
                          bool secure)
{
    const nghttp2_nv start[] = {field(":method", request->method),
                                field(":scheme", secure ? "https" : "http"),
                                field(":path", request->path)};
    const nghttp2_nv length = field("content-length", WEFT_TEXT("%zu", request->body_size));
    const struct encoded *common = &encoder->common[form];
    struct encoded *block = &encoder->block;

    block->size = 0;
    if (form == EMPTIES_TABLE)
        block->bytes[block->size++] = SET_TABLE_TO_0;

    int error = append(block, encoder->without_table, start, 3);

    if (error || common->size > MAX_FRAME - block->size)
        return error ? error : -EMSGSIZE;
    memcpy(block->bytes + block->size, common->bytes, common->size);
    block->size += common->size;
    if (http_states_length(request) && (error = append(block, encoder->without_table, &length, 1)))
        return error;

    void *copy = malloc(block->size);

    if (!copy)
        return -ENOMEM;
    request->heads[form] = (struct iovec){memcpy(copy, block->bytes, block->size), block->size};
    return 0;
}

static int encode_all(struct encoder *encoder, bool secure)
{
    if (nghttp2_hd_deflate_new(&encoder->with_table, DEFAULT_TABLE) != 0 ||
        nghttp2_hd_deflate_new(&encoder->without_table, 0) != 0)
        return -ENOMEM;

    /* Its first block would announce its table's size, which is not for the server to see. */
    int error = append(&encoder->block, encoder->without_table, NULL, 0);

    if (!error)
        error = encode_common_fields(encoder);
    for (size_t i = 0; i < http_settings.request_count; i++)
        for (unsigned form = 0; form < REQUEST_FORMS && !error; form++)
            error = encode_request(encoder, &http_settings.requests[i], form, secure);
    return error;
}

int http2_encode(const struct load *load)
{
    struct encoder *encoder = calloc(1, sizeof *encoder);

    if (!encoder)
        return -ENOMEM;

    const int error = encode_all(encoder, load->secure);

    if (error == -EMSGSIZE)
        weft_log(WEFT_ERROR, "a request's path and fields take over 16 KiB in HTTP/2", "fix",
                 "shorten them");
    for (size_t i = 1; i < encoder->field_count; i++)
        free(encoder->fields[i].name);
    if (encoder->with_table)
        nghttp2_hd_deflate_del(encoder->with_table);
    if (encoder->without_table)
        nghttp2_hd_deflate_del(encoder->without_table);
    free(encoder);
    return error == -EMSGSIZE ? EXPLAINED : error;
}
