/*
 * A chat over TLS. A client's first line is "NAME ROOM", and each later one goes to that room.
 *
 * Each reactor lists its own members, and it alone writes to them. A member is freed with its
 * connection. A room is only a colour, which gives all of its members the same order of lines.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <weft/tls.h>
#include <weft/weft.h>

#define PATIENCE (10 * WEFT_SECOND)

enum { LONGEST_LINE = 1024, LONGEST_NAME = 31, BUCKETS = 4096 };

struct member {
    LIST_ENTRY(member) link;
    weft_conn *conn;
    uint64_t room; /* the hash of its name */
    char name[LONGEST_NAME + 1];
};

LIST_HEAD(bucket, member);

struct message {
    uint64_t room;
    size_t size;
    char text[LONGEST_NAME + sizeof ": " + LONGEST_LINE];
};

static const char *listen_address;
static weft_tls_config tls_config;
static weft_hash_key room_key;
static weft_local *buckets;

static struct bucket *bucket_of(uint64_t room)
{
    return (struct bucket *)weft_local_get(buckets) + room % BUCKETS;
}

/* Nothing here lets another fiber run, so the list changes only by the abort. */
static int deliver_here(void *arg)
{
    const struct message *message = arg;

    for (struct member *member = LIST_FIRST(bucket_of(message->room)), *next; member;
         member = next) {
        next = LIST_NEXT(member, link);
        if (member->room == message->room &&
            weft_try_write(member->conn, message->text, message->size) == -EAGAIN)
            weft_abort(member->conn); /* it is too far behind */
    }
    return 0;
}

static int deliver_everywhere(void *message)
{
    return weft_call_on_all(deliver_here, message, NULL, WEFT_FOREVER);
}

/* It waits for the reactors and never for a client, so the message can be on the stack. */
static int say(const struct member *member, const char *separator, const char *words)
{
    struct message message = {member->room};
    int result;

    message.size = (size_t)snprintf(message.text, sizeof message.text, "%s%s%s\n", member->name,
                                    separator, words);

    const int error =
        weft_colour_call(member->room, deliver_everywhere, &message, &result, WEFT_FOREVER);

    return error ? error : result;
}

static void leave(void *state)
{
    struct member *member = state;

    LIST_REMOVE(member, link);
    free(member);
}

static int join(weft_conn *conn, const char *line)
{
    static const char usage[] = "Send NAME ROOM, with a name of up to 31 bytes\n";
    char name[LONGEST_LINE];
    char room[LONGEST_LINE];
    char more;

    if (sscanf(line, "%s %s %c", name, room, &more) != 2 || strlen(name) > LONGEST_NAME)
        return (int)weft_write(conn, usage, sizeof usage - 1, weft_after(PATIENCE));

    struct member *member = calloc(1, sizeof *member);

    if (!member)
        return -ENOMEM;
    member->conn = conn;
    member->room = weft_hash(&room_key, room, strlen(room));
    memcpy(member->name, name, strlen(name) + 1);
    LIST_INSERT_HEAD(bucket_of(member->room), member, link);
    weft_set_state(conn, member, leave);

    /* Even in a quiet room, drop one that has vanished or takes nothing. */
    weft_keep_alive(conn, 6 * PATIENCE, PATIENCE, 3);
    weft_user_timeout(conn, PATIENCE);
    return say(member, " ", "joined");
}

/* Takes the whole lines that have come. Between calls a member has no fiber. */
static int converse(weft_conn *conn, void *arg)
{
    char line[LONGEST_LINE];
    ssize_t result = 0;

    while (!weft_stopping() && (result = weft_read_until(conn, line, sizeof line, "\n", 0)) > 0) {
        const struct member *member = weft_state(conn);

        line[result - 1] = '\0';
        line[strcspn(line, "\r")] = '\0';
        result = member ? say(member, ": ", line) : join(conn, line);
        if (result < 0)
            return (int)result;
    }
    if (result != -ETIMEDOUT)
        return (int)result;
    return weft_idle(conn, weft_state(conn) ? WEFT_FOREVER : weft_after(6 * PATIENCE));
}

static int start(void *arg)
{
    weft_tls *tls = NULL;

    if (getrandom(&room_key, sizeof room_key, 0) < 0)
        return -errno;

    int error = weft_local_new(&buckets, BUCKETS * sizeof(struct bucket), NULL, NULL, NULL);

    if (!error)
        error = weft_tls_server_new(&tls, &tls_config);
    if (!error)
        error = weft_tls_serve(listen_address, tls, converse, NULL);
    weft_tls_free(tls);
    return error;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", "127.0.0.1:7000", "host:port, [v6]:port or :port",
         weft_parse_addresses, &listen_address, .separator = ','},
        {"tls-cert", "FILE", "site.pem", "The PEM certificate and its intermediates",
         weft_parse_text, &tls_config.identity.certificate_file},
        {"tls-key", "FILE", "site.key", "Its private key", weft_parse_text,
         &tls_config.identity.key_file},
        {NULL},
    };

    return weft_run(argc, argv, &(weft_program){"A chat with rooms, over TLS.", options, start});
}
