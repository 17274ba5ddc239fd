/* What the tests of TLS in the runtime share. Files are named from the current directory. */
#pragma once

#include <errno.h>
#include <weft/tls.h>

#include "support/in_runtime.h"

#define IDENTITY(name)                                                                             \
    {                                                                                              \
        name ".pem", name ".key"                                                                   \
    }
#define SERVER(...) new_server((weft_tls_config){__VA_ARGS__})
#define CLIENT(...) new_client((weft_tls_config){__VA_ARGS__})

/* With no identity it is localhost's, and with no CA file it trusts root.pem. */
weft_tls *new_server(weft_tls_config config);
weft_tls *new_client(weft_tls_config config);

/* One side's handshake. */
struct side {
    weft_conn *conn; /* NULL once it has failed */
    weft_tls *tls;
    int result;
    const char *why;
};

struct meeting {
    struct side client;
    struct side server;
};

/* Runs both handshakes, on a new pair or on the one given. */
struct meeting meet(weft_tls *client, weft_tls *server, const char *host);
struct meeting meet_on(struct pair pair, weft_tls *client, weft_tls *server, const char *host);

/* Aborts what is still open. */
void part(struct meeting meeting);

/* Meets and parts, and returns how it went for the client. */
struct side try_host(weft_tls *client, weft_tls *server, const char *host);

void free_both(weft_tls *client, weft_tls *server);

/* Frees both configs, which the connections must not need. */
struct pair secure_pair_of(weft_tls *client, weft_tls *server);
struct pair secure_pair(void);

weft_tls_info info_of(weft_conn *conn);

/* Sends bytes past TLS, as someone on the path could. */
void inject(weft_conn *conn, const void *bytes, size_t size);

/* Ends the stream past TLS. */
void cut(weft_conn *conn);

/* Runs the tests once for each version. */
int run_for_each_version(int argc, char **argv, const struct CMUnitTest *tests, size_t count);
extern bool is_version_1_3;
