/* Each parser writes down what it found, in the same form, and the two accounts are compared. */
#include "two_parsers.h"

#include <llhttp.h>
#include <stdio.h>
#include <stdlib.h>

#include "http/core/body.h"
#include "http/core/compose.h"

enum { MAX_TEXT = 16 * 1024 };

struct account {
    bool taken;
    size_t end;
    bool keep_alive;
    size_t size;
    char text[2 * MAX_TEXT];
};

/* What Weft takes on purpose, and llhttp may not. */
struct liberties {
    bool bare_line_feed;    /* RFC 9112, section 2.2 */
    bool folded;            /* in a reply: section 5.2 */
    bool repeated_length;   /* the same one: RFC 9110, section 8.6 */
    bool spaced_extension;  /* RFC 9112, section 7.1.1. Extensions are only skipped */
    bool framing_ignored;   /* a field that llhttp obeys, where the RFC gives it no say */
    bool tab_after_framing; /* RFC 9110, section 5.5 */
};

static void note(struct account *account, const char *data, size_t size)
{
    memcpy(account->text + account->size, data, size);
    account->size += size;
}

static void note_text(struct account *account, const char *text)
{
    note(account, text, strlen(text));
}

static void note_status(struct account *account, int status)
{
    account->size += (size_t)snprintf(account->text + account->size, 8, "%d", status);
}

static bool is_named(weft_span name, const char *wanted)
{
    return http_equal_ignoring_case(name, span_of(wanted));
}

static void note_fields(struct account *account, struct liberties *liberties,
                        const weft_http_field *fields, size_t count)
{
    size_t lengths = 0;

    for (size_t i = 0; i < count; i++) {
        const weft_span name = fields[i].name;
        const weft_span value = fields[i].value;
        const bool frames = is_named(name, "Content-Length") ||
                            is_named(name, "Transfer-Encoding") || is_named(name, "Connection");

        note_text(account, "\n");
        note(account, name.data, name.size);
        note_text(account, ":");
        note(account, value.data, value.size);
        lengths += is_named(name, "Content-Length");
        liberties->framing_ignored |= is_named(name, "Proxy-Connection");
        for (const char *at = value.data; frames && *at != '\n'; at++)
            liberties->tab_after_framing |= *at == '\t';
    }
    liberties->repeated_length |= lengths > 1;
}

/* From a copy of the exact size, so that ASan sees a read past the end. */
static char *copy_of(const char *text, size_t size)
{
    char *copy = malloc(MAX(size, 1));

    if (!copy)
        abort();
    return memcpy(copy, text, size);
}

static int read_request_head(struct account *account, struct liberties *liberties,
                             struct http_reader *reader, const char *text, size_t size)
{
    struct http_head head;
    const int result = http_parse_head(&head, text, size);

    if (result != HTTP_COMPLETE)
        return result;
    note(account, head.request.method.data, head.request.method.size);
    note(account, head.target.data, head.target.size);
    /* An absolute target's host has replaced the field's, which llhttp knows nothing of. */
    for (size_t i = 0; i < head.request.field_count; i++) {
        weft_http_field *field = &head.fields[i];

        if (field->value.data < field->name.data) {
            const char *start = field->name.data + field->name.size + 1;

            start += strspn(start, " \t");
            field->value = (weft_span){start, strcspn(start, " \t\r\n")};
        }
    }
    note_fields(account, liberties, head.fields, head.request.field_count);
    account->end = head.size;
    account->keep_alive = head.keep_alive;
    *reader = head.chunked ? http_reader_for(HTTP_BY_CHUNKS, UINT64_MAX)
                           : http_reader_for(HTTP_BY_LENGTH, head.content_length);
    return HTTP_COMPLETE;
}

static int read_reply_head(struct account *account, struct liberties *liberties,
                           struct http_reader *reader, char *text, size_t size)
{
    struct http_reply_head head;
    int result = http_parse_reply_head(&head, text, size);

    if (result == HTTP_FOLDED) {
        liberties->folded = true;
        http_unfold(text, head.size);
        result = http_parse_reply_head(&head, text, head.size);
        if (result > 0)
            abort();
    }
    if (result != HTTP_COMPLETE)
        return result;
    note_status(account, head.status);
    note_fields(account, liberties, head.fields, head.field_count);
    *reader = http_reader_for_reply(&head, false);
    liberties->framing_ignored |=
        !http_reader_pending(reader) && (head.chunked || head.content_length > 0);
    account->end = head.size;
    account->keep_alive = head.keep_alive && reader->next != NEXT_CLOSE;
    return HTTP_COMPLETE;
}

static void read_body(struct account *account, struct liberties *liberties,
                      struct http_reader *reader, weft_span text, size_t step)
{
    note_text(account, "\n\n");
    for (size_t seen = 0; http_reader_pending(reader) && account->end + seen < text.size;) {
        const char *at = text.data + account->end;
        ssize_t used;

        seen = MIN(seen + step, text.size - account->end);
        if (reader->left > 0) {
            used = (ssize_t)MIN(seen, reader->left);
            note(account, at, (size_t)used);
            reader->left -= (uint64_t)used;
        } else {
            const bool is_size = reader->next == NEXT_CHUNK_SIZE;
            char *copy = copy_of(at, seen);

            used = http_reader_decode(reader, (weft_span){copy, seen});
            free(copy);
            if (used < 0)
                return;
            liberties->spaced_extension |= is_size && memchr(at, ';', (size_t)used);
        }
        account->end += (size_t)used;
        seen = used > 0 ? 0 : seen;
    }
    account->taken = !http_reader_pending(reader) || reader->next == NEXT_CLOSE;
    if (reader->trailers) {
        const struct http_trailers *trailers = reader->trailers;

        note_fields(account, liberties, trailers->fields, trailers->count);
        for (size_t i = 0; i < trailers->count; i++)
            liberties->framing_ignored |= !http_may_add(trailers->fields[i]);
    }
    free(reader->trailers);
}

static void read_with_weft(struct account *account, struct liberties *liberties, bool is_reply,
                           weft_span text, size_t step)
{
    struct http_reader reader = {0};
    int result = HTTP_INCOMPLETE;

    for (size_t seen = 0; result == HTTP_INCOMPLETE && seen < text.size;) {
        char *copy = copy_of(text.data, seen = MIN(seen + step, text.size));

        result = is_reply ? read_reply_head(account, liberties, &reader, copy, seen)
                          : read_request_head(account, liberties, &reader, copy, seen);
        free(copy);
    }
    if (result != HTTP_COMPLETE)
        return;
    for (size_t i = 1; i < account->end; i++)
        liberties->bare_line_feed |= text.data[i] == '\n' && text.data[i - 1] != '\r';
    read_body(account, liberties, &reader, text, step);
}

static int on_text(llhttp_t *parser, const char *at, size_t size)
{
    note(parser->data, at, size);
    return 0;
}

static int on_name(llhttp_t *parser, const char *at, size_t size)
{
    note_text(parser->data, "\n");
    note(parser->data, at, size);
    note_text(parser->data, ":");
    return 0;
}

static int on_value(llhttp_t *parser, const char *at, size_t size)
{
    while (size > 0 && (at[size - 1] == ' ' || at[size - 1] == '\t'))
        size--;
    return on_text(parser, at, size);
}

static int on_status_line_end(llhttp_t *parser)
{
    note_status(parser->data, parser->status_code);
    return 0;
}

static int on_head_end(llhttp_t *parser)
{
    struct account *account = parser->data;

    note_text(account, "\n\n");
    account->keep_alive = llhttp_should_keep_alive(parser);
    parser->upgrade = 0; /* the offer is not taken up */
    return 0;
}

static int on_message_end(llhttp_t *parser)
{
    ((struct account *)parser->data)->taken = true;
    return HPE_PAUSED;
}

static llhttp_errno_t read_with_llhttp(struct account *account, bool is_reply, weft_span text)
{
    const llhttp_settings_t settings = {
        .on_method = on_text,
        .on_url = on_text,
        .on_status_complete = on_status_line_end,
        .on_header_field = on_name,
        .on_header_value = on_value,
        .on_headers_complete = on_head_end,
        .on_body = on_text,
        .on_message_complete = on_message_end,
    };
    llhttp_t parser;

    llhttp_init(&parser, is_reply ? HTTP_RESPONSE : HTTP_REQUEST, &settings);
    parser.data = account;

    const llhttp_errno_t result = llhttp_execute(&parser, text.data, text.size);

    account->end = account->taken ? (size_t)(llhttp_get_error_pos(&parser) - text.data) : text.size;
    if (result == HPE_OK)
        llhttp_finish(&parser);
    return result;
}

static bool are_same(const struct account *a, const struct account *b)
{
    return a->taken == b->taken &&
           (!a->taken || (a->end == b->end && a->keep_alive == b->keep_alive &&
                          a->size == b->size && memcmp(a->text, b->text, a->size) == 0));
}

/* llhttp knows a list of methods and of versions, and judges a target's bytes itself. */
static bool is_excused(const struct liberties *liberties, llhttp_errno_t error)
{
    switch (error) {
    case HPE_INVALID_METHOD:
    case HPE_INVALID_CONSTANT:
    case HPE_INVALID_VERSION:
    case HPE_INVALID_URL:
        return true;
    case HPE_UNEXPECTED_CONTENT_LENGTH:
        return liberties->repeated_length || liberties->bare_line_feed;
    case HPE_INVALID_CHUNK_SIZE:
    case HPE_STRICT:
        return liberties->spaced_extension || liberties->bare_line_feed;
    default:
        return liberties->bare_line_feed;
    }
}

static void print_escaped(const char *title, const char *text, size_t size)
{
    fprintf(stderr, "%s: \"", title);
    for (size_t i = 0; i < size; i++)
        fprintf(stderr, text[i] >= ' ' && text[i] < 0x7f ? "%c" : "\\%03o", (uint8_t)text[i]);
    fputs("\"\n", stderr);
}

_Noreturn static void report(const char *what, weft_span text, const struct account *a,
                             const struct account *b)
{
    print_escaped(what, text.data, text.size);
    for (const struct account *account = a; account; account = account == a ? b : NULL) {
        fprintf(stderr, "taken %d, end %zu, keep-alive %d, ", account->taken, account->end,
                account->keep_alive);
        print_escaped("found", account->text, account->size);
    }
    abort();
}

enum agreement compare_parsers(bool is_reply, weft_span text, size_t step)
{
    static struct account whole, in_steps, theirs;
    struct liberties liberties = {0};

    text.size = MIN(text.size, MAX_TEXT);
    whole.size = in_steps.size = theirs.size = 0;
    whole.taken = in_steps.taken = theirs.taken = false;
    read_with_weft(&whole, &liberties, is_reply, text, MAX_TEXT);
    read_with_weft(&in_steps, &liberties, is_reply, text, step);
    if (!are_same(&whole, &in_steps))
        report("it is read differently in pieces", text, &whole, &in_steps);

    const llhttp_errno_t error = read_with_llhttp(&theirs, is_reply, text);

    if (!whole.taken)
        return theirs.taken ? ONLY_LLHTTP : NEITHER_TAKES;
    if (are_same(&whole, &theirs))
        return BOTH_TAKE;
    if (liberties.folded || liberties.framing_ignored || liberties.tab_after_framing ||
        (!theirs.taken && is_excused(&liberties, error)))
        return ONLY_WEFT;
    report(llhttp_errno_name(error), text, &whole, &theirs);
}
