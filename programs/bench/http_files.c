/* The files of --body and --requests. A request's line is [WEIGHT] [METHOD] PATH [BODY-FILE]. */
#include <ctype.h>
#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>

#include "http.h"

enum { MAX_REQUESTS = 1000000, FIRST_ROOM = 4096 };

#define MAX_WEIGHT 1e15
#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

struct reader {
    const char *path;
    unsigned line;
    bool secure;
};

/* Returns 0 or -errno. Either way the caller must free content->iov_base. */
static int read_to_end(FILE *file, struct iovec *content)
{
    for (size_t room = FIRST_ROOM; content->iov_len <= MAX_BATCH;
         room = MIN(2 * room, (size_t)MAX_BATCH + 1)) {
        char *bytes = realloc(content->iov_base, room);

        if (!bytes)
            return -ENOMEM;
        content->iov_base = bytes;
        content->iov_len += fread(bytes + content->iov_len, 1, room - content->iov_len, file);
        if (content->iov_len < room)
            return ferror(file) ? -errno : 0;
    }
    return -EFBIG;
}

static int read_file(const char *path, struct iovec *content)
{
    FILE *file = fopen(path, "re");

    *content = (struct iovec){0};
    if (!file)
        return -errno;

    const int error = read_to_end(file, content);

    fclose(file);
    if (error) {
        free(content->iov_base);
        content->iov_base = NULL;
    }
    return error;
}

static int cannot_read(const char *path, int error)
{
    weft_log(WEFT_ERROR, WEFT_TEXT("cannot read %s: %s", path, strerror(-error)), "fix",
             "name a file of at most 1GiB that this user may read");
    return EXPLAINED;
}

int http_read_body(const char *path, struct iovec *body)
{
    const int error = read_file(path, body);

    return error ? cannot_read(path, error) : 0;
}

static int refuse(const struct reader *reader, const char *cause, const char *fix)
{
    weft_log(WEFT_ERROR, cause, "file", reader->path, "line",
             reader->line ? WEFT_TEXT("%u", reader->line) : NULL, "fix", fix);
    return EXPLAINED;
}

static int expected(const struct reader *reader, const char *what, const char *word)
{
    return refuse(reader,
                  *word ? WEFT_TEXT("expected %s, but found '%.80s'", what, word)
                        : WEFT_TEXT("expected %s before the end of the line", what),
                  "write a line as [WEIGHT] [METHOD] PATH [BODY-FILE], such as: 3 GET /a");
}

/* Ends the first word of *rest, and moves *rest to the next. */
static char *take_word(char **rest)
{
    char *word = *rest;
    char *end = word + strcspn(word, BLANKS);

    *rest = end + strspn(end, BLANKS);
    *end = '\0';
    return word;
}

/* Without its comment, and without blanks at either end. */
static char *trim(char *line)
{
    char *end = line;

    for (char *at = line; (at = strstr(at, NO_BREAK_SPACE));)
        at[0] = at[1] = ' ';
    while (*end && !(*end == '#' && (end == line || isblank((unsigned char)end[-1]))))
        end++;
    while (end > line && isblank((unsigned char)end[-1]))
        end--;
    *end = '\0';
    return line + strspn(line, BLANKS);
}

/* Returns NULL unless it is a path, or a URL with the target's scheme and host. */
static const char *path_in(const struct reader *reader, const char *word)
{
    const char *scheme = reader->secure ? "https://" : "http://";
    const size_t host_size = strlen(http_settings.host);

    if (*word == '/')
        return word;
    if (strncasecmp(word, scheme, strlen(scheme)) != 0)
        return NULL;
    word += strlen(scheme);
    return strcspn(word, "/?#") == host_size &&
                   strncasecmp(word, http_settings.host, host_size) == 0
               ? word + host_size
               : NULL;
}

/* A relative name starts from the directory of the file of requests. */
static int read_named_body(const struct reader *reader, char *name, struct iovec *body)
{
    const char *slash = strrchr(reader->path, '/');
    char *path;

    name += *name == '@'; /* as curl has it */
    if (strlen(name) > 1 && *name == '"' && name[strlen(name) - 1] == '"') {
        name[strlen(name) - 1] = '\0';
        name++;
    }
    if (asprintf(&path, "%.*s%s", slash && *name != '/' ? (int)(slash + 1 - reader->path) : 0,
                 reader->path, name) < 0)
        return -ENOMEM;

    int error = read_file(path, body);

    if (error)
        error = refuse(reader, WEFT_TEXT("cannot read the body %s: %s", path, strerror(-error)),
                       "after the path, name a file of at most 1GiB. In a path, write a space as "
                       "%20");
    free(path);
    return error;
}

static bool parse_weight(const char *word, double *weight)
{
    char *end;

    *weight = strtod(word, &end);
    return end == word + strspn(word, "0123456789.") && end > word &&
           (*end == '\0' || strcmp(end, "%") == 0) && *weight <= MAX_WEIGHT;
}

static int read_request(const struct reader *reader, char *rest)
{
    const char *word = take_word(&rest);
    const char *method = NULL;
    struct iovec body = {0};
    double weight = 1;

    if (isdigit((unsigned char)*word) || strchr(".-", *word)) {
        if (!parse_weight(word, &weight))
            return expected(reader, "a weight, such as 3, 0.5 or 70%", word);
        word = take_word(&rest);
    }
    if (*word && !strchr(word, '/') && *rest) {
        const char *wanted = http_parse_method(word, &method);

        if (wanted)
            return expected(reader, wanted, word);
        word = take_word(&rest);
    }

    const char *path = path_in(reader, word);

    if (!path)
        return expected(reader, "a path that starts with /, or a URL on the target's host", word);
    if (weight == 0)
        return 0;
    if (http_settings.request_count == MAX_REQUESTS)
        return refuse(reader, "there are over a million requests", "keep fewer");

    int error = *rest ? read_named_body(reader, rest, &body) : 0;

    if (!error && (error = http_add_request(weight, method, path, body)))
        free(body.iov_base);
    return error;
}

static int read_lines(struct reader *reader, char *text)
{
    int error = 0;

    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        text += strlen(BYTE_ORDER_MARK);
    while (*text && !error) {
        char *line = text;
        char *end = line + strcspn(line, "\r\n");

        text = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        reader->line++;
        line = trim(line);
        error = *line ? read_request(reader, line) : 0;
    }
    reader->line = 0;
    if (!error && http_settings.request_count == 0)
        return refuse(reader, "the file has no request with a weight above 0",
                      "add a line such as: GET /");
    return error;
}

/* From UTF-8, or from UTF-16 with its mark. `text` is zeroed, with room for twice the content. */
static bool decode(struct iovec content, char *text)
{
    char *from = content.iov_base;
    char *to = text;
    size_t room = 2 * content.iov_len;
    const bool is_wide = content.iov_len >= 2 &&
                         (memcmp(from, "\xff\xfe", 2) == 0 || memcmp(from, "\xfe\xff", 2) == 0);
    iconv_t converter = iconv_open("UTF-8", is_wide ? "UTF-16" : "UTF-8");

    if ((intptr_t)converter == -1)
        return false;
    iconv(converter, &from, &content.iov_len, &to, &room);
    iconv_close(converter);
    return content.iov_len == 0 && text + strlen(text) == to;
}

int http_read_requests(const char *path, bool secure)
{
    struct reader reader = {path, .secure = secure};
    struct iovec content;
    int error = read_file(path, &content);

    if (error)
        return cannot_read(path, error);

    char *text = calloc(2, content.iov_len + 1);

    if (!text)
        error = -ENOMEM;
    else if (!decode(content, text))
        error = refuse(&reader, "the file of requests is not UTF-8 text", "save it as UTF-8");
    else
        error = read_lines(&reader, text);
    free(text);
    free(content.iov_base);
    return error;
}
