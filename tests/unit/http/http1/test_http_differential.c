/* Seeded messages, sound and damaged, through Weft's parser and llhttp. */
#include "support/support.h"
#include "two_parsers.h"

struct message {
    uint64_t *seed;
    size_t size;
    char text[8192];
};

#define PICK(message, ...)                                                                         \
    ((const char *const[]){__VA_ARGS__})[random_below(                                             \
        (message)->seed, sizeof((const char *const[]){__VA_ARGS__}) / sizeof(char *))]

static void add(struct message *message, const char *text)
{
    memcpy(message->text + message->size, text, strlen(text));
    message->size += strlen(text);
}

static void add_in_any_case(struct message *message, const char *text)
{
    const bool scramble = random_below(message->seed, 2);

    for (; *text; text++) {
        const bool is_letter = (*text | 0x20) >= 'a' && (*text | 0x20) <= 'z';

        message->text[message->size++] =
            (char)(*text ^ (scramble && is_letter ? random_below(message->seed, 2) << 5 : 0));
    }
}

static void add_some(struct message *message, const char *alphabet, size_t count)
{
    while (count-- > 0)
        message->text[message->size++] = alphabet[random_below(message->seed, strlen(alphabet))];
}

static void add_field(struct message *message, const char *name, const char *value)
{
    add_in_any_case(message, name);
    add(message, PICK(message, ": ", ": ", ":", ":  ", ":\t"));
    add_in_any_case(message, value);
    add(message, PICK(message, "\r\n", "\r\n", " \r\n"));
}

/* Of every size round the sixteen bytes that are scanned at once. */
static void add_other_fields(struct message *message)
{
    for (unsigned left = random_below(message->seed, 4); left > 0; left--) {
        add(message, "X");
        add_some(message, PICK(message, "abcXYZ-", "az09_.!~|-"), random_below(message->seed, 36));
        add(message, ":");
        add_some(message, "abc09 \t,;:=\"/\x80\xff", random_below(message->seed, 50));
        add(message, "\r\n");
    }
}

static void add_content(struct message *message, size_t size)
{
    add_some(message, "ab0 :;\r\n", size);
}

static void add_chunks(struct message *message)
{
    for (unsigned left = random_below(message->seed, 4) + 1; left > 0; left--) {
        const unsigned size = left > 1 ? 1 + random_below(message->seed, 40) : 0;
        char line[16];

        snprintf(line, sizeof line, PICK(message, "%x", "%X", "%04x"), size);
        add(message, line);
        add(message, PICK(message, "\r\n", "\r\n", "\r\n", ";a\r\n", ";c=\"d; e\";a=b\r\n"));
        add_content(message, size);
        if (size == 0)
            add_other_fields(message);
        add(message, "\r\n");
    }
}

static void add_first_line(struct message *message, bool is_reply, bool old_version, bool has_body)
{
    const char *version = old_version ? "HTTP/1.0" : "HTTP/1.1";

    if (is_reply) {
        add(message, version);
        add(message, has_body ? PICK(message, " 200 OK", " 404 Not Found", " 500 ", " 201")
                              : PICK(message, " 204 No Content", " 304 Not Modified",
                                     " 103 Early Hints", " 200 OK"));
        add(message, "\r\n");
        return;
    }
    add(message,
        PICK(message, "GET ", "POST ", "PUT ", "DELETE ", "HEAD ", "PROPFIND ", "M-SEARCH "));
    add(message, PICK(message, "/", "/", "/", "http://example.com:81/"));
    add_some(message, "abc09/%.-_~?=&+:@", random_below(message->seed, 40));
    add(message, " ");
    add(message, version);
    add(message, "\r\n");
    add_field(message, "Host",
              PICK(message, "a", "[::1]:8080", "www.some_service.example.org:443"));
}

static void compose(struct message *message, bool is_reply)
{
    const bool old_version = random_below(message->seed, 4) == 0;
    const enum {
        NO_BODY,
        BY_LENGTH,
        BY_CHUNKS
    } framing = random_below(message->seed, old_version ? 2 : 3);
    const unsigned length = random_below(message->seed, 40);
    char number[16];

    add_first_line(message, is_reply, old_version, framing != NO_BODY);
    add_other_fields(message);
    if (random_below(message->seed, 2))
        add_field(message, "Connection",
                  old_version ? "keep-alive"
                              : PICK(message, "close", "keep-alive", "TE, close", "a,b"));
    snprintf(number, sizeof number, PICK(message, "%u", "%03u"), length);
    if (framing != NO_BODY)
        add_field(message, framing == BY_LENGTH ? "Content-Length" : "Transfer-Encoding",
                  framing == BY_LENGTH ? number : "chunked");
    add_other_fields(message);
    add(message, "\r\n");
    if (framing == BY_CHUNKS)
        add_chunks(message);
    else if (framing == BY_LENGTH)
        add_content(message, length);
    add(message, "GET /next");
}

static void replace(struct message *message, size_t at, size_t removed, weft_span added)
{
    memmove(message->text + at + added.size, message->text + at + removed,
            message->size - at - removed);
    memcpy(message->text + at, added.data, added.size);
    message->size += added.size - removed;
}

static void damage(struct message *message)
{
    const size_t at = random_below(message->seed, message->size);
    const char *line = memchr(message->text + at, '\n', message->size - at);
    const char byte = "\r\n \t:;,\"0fx-+#\x7f\x80"[random_below(message->seed, 17)];

    if (line && random_below(message->seed, 4) == 0)
        replace(
            message, (size_t)(line + 1 - message->text), 0,
            span_of(PICK(message, "Content-Length: 3\r\n", "Transfer-Encoding: chunked\r\n",
                         "Transfer-Encoding: identity\r\n", "Transfer-Encoding: chunked, gzip\r\n",
                         "Content-Length : 3\r\n", "Host: b\r\n", " folded\r\n", "\r\n")));
    else
        replace(message, at, random_below(message->seed, 2),
                (weft_span){&byte, random_below(message->seed, 4) > 0});
}

TEST(sound_messages_are_read_alike)
{
    uint64_t seed = 1;

    for (unsigned round = 0; round < 10000; round++) {
        struct message message = {&seed};

        compose(&message, round % 2);
        if (compare_parsers(round % 2, (weft_span){message.text, message.size},
                            1 + round / 2 % 24) != BOTH_TAKE)
            fail_msg("not both took: %.*s", (int)message.size, message.text);
    }
}

TEST(damaged_messages_are_never_read_in_two_ways)
{
    enum { ROUNDS = 40000 };
    uint64_t seed = 1 << 30;
    unsigned counts[ONLY_LLHTTP + 1] = {0};

    for (unsigned round = 0; round < ROUNDS; round++) {
        struct message message = {&seed};

        compose(&message, round % 2);
        for (unsigned i = 0; i <= round % 3; i++)
            damage(&message);
        counts[compare_parsers(round % 2, (weft_span){message.text, message.size},
                               1 + round / 2 % 64)]++;
    }
    /* Excuses must stay rare, or the comparison would show little. */
    assert_in_range(counts[BOTH_TAKE], ROUNDS / 5, ROUNDS);
    assert_in_range(counts[NEITHER_TAKES], ROUNDS / 5, ROUNDS);
    assert_in_range(counts[ONLY_WEFT], 1, ROUNDS / 10);
    assert_in_range(counts[ONLY_LLHTTP], 1, ROUNDS / 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sound_messages_are_read_alike),
        cmocka_unit_test(damaged_messages_are_never_read_in_two_ways),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
