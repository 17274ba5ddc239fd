/*
 * Weft's side of the multicast tests. Each line on the control connection is "REACTOR VERB SOCKET
 * WORD...", with tabs, where - is NULL, and is answered with its result. Each datagram is logged.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

enum { MAX_SOCKETS = 8, MAX_WORDS = 6, MAX_PAYLOAD = 65507 };

static const char *control_address;
static weft_udp *sockets[MAX_SOCKETS];

static size_t number(const char *word)
{
    return strtoul(word, NULL, 10);
}

/* A datagram is its name, repeated with a space after each. One whose name is "?" is answered. */
static void take(weft_udp **udp, const weft_datagram *datagram)
{
    const char *data = datagram->data;
    const char *space = memchr(data, ' ', datagram->size);
    const size_t period = space ? (size_t)(space - data) + 1 : 0;
    const bool intact = space && memcmp(data, data + period, datagram->size - period) == 0;
    char local[WEFT_ADDRESS_TEXT_SIZE];
    char peer[WEFT_ADDRESS_TEXT_SIZE];

    weft_log(WEFT_INFO, "datagram", "name",
             intact ? WEFT_TEXT("%.*s", (int)period - 1, data) : "damaged", "size",
             WEFT_TEXT("%zu", datagram->size), "socket", WEFT_TEXT("%td", udp - sockets), "reactor",
             WEFT_TEXT("%u", weft_reactor_id()), "local",
             weft_address_format(&datagram->local, local), "peer",
             weft_address_format(&datagram->peer, peer));
    if (intact && data[0] == '?')
        weft_udp_reply(*udp, datagram, "!", 1, WEFT_FOREVER);
}

static int receive(void *udp)
{
    weft_udp *own = *(weft_udp **)udp;
    weft_datagram datagram;

    while (own && weft_udp_receive(own, &datagram, 1, WEFT_FOREVER) > 0)
        take(udp, &datagram);
    return 0;
}

static int send_zeros(weft_udp *udp, const char *to, size_t size)
{
    static const char zeros[MAX_PAYLOAD];
    weft_address address;
    const int error = weft_address_parse(&address, to);

    return error ? error : weft_udp_send(udp, &address, zeros, size, WEFT_FOREVER);
}

static int obey(void *argument)
{
    char **words = argument;
    const char *verb = words[1];
    weft_udp **udp = &sockets[number(words[2]) % MAX_SOCKETS];

    if (strcmp(verb, "open") == 0) {
        const int error = weft_udp_open(udp, words[3]);

        return error ? error : weft_spawn(NULL, receive, udp);
    }
    if (strcmp(verb, "join") == 0)
        return weft_udp_join(*udp, words[3], words[4], words[5]);
    if (strcmp(verb, "leave") == 0)
        return weft_udp_leave(*udp, words[3]);
    if (strcmp(verb, "set") == 0)
        return weft_udp_set_multicast(*udp, words[3], (unsigned)number(words[4]));
    if (strcmp(verb, "send") == 0)
        return send_zeros(*udp, words[3], number(words[4]));
    if (strcmp(verb, "close") != 0)
        return -ENOSYS;
    weft_udp_close(*udp);
    *udp = NULL;
    return 0;
}

static int converse(weft_conn *conn, void *argument)
{
    char line[1024];
    ssize_t size;

    while ((size = weft_read_until(conn, line, sizeof line - 1, "\n", WEFT_FOREVER)) > 0) {
        char *words[MAX_WORDS];
        char *rest = line;
        int result = 0;

        line[size - 1] = '\0';
        for (size_t i = 0; i < MAX_WORDS; i++) {
            words[i] = strsep(&rest, "\t");
            if (words[i] && strcmp(words[i], "-") == 0)
                words[i] = NULL;
        }
        if (!words[2] || weft_call_on((unsigned)number(line), obey, words, &result, WEFT_FOREVER))
            return -EINVAL;

        const char *reply = WEFT_TEXT("%s\n", result < 0 ? strerrorname_np(-result) : "ok");

        weft_write(conn, reply, strlen(reply), WEFT_FOREVER);
    }
    return 0;
}

static int start(void *argument)
{
    return weft_serve(control_address, converse, NULL);
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"control", "ADDRESS", ":0", NULL, weft_parse_address, &control_address}, {NULL}};

    return weft_run(argc, argv, &(weft_program){.options = options, .start = start});
}
