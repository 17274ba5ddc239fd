/* What crosses between the two processes of a takeover. Each call waits for at most PATIENCE. */
#pragma once

#include <weft/time.h>

#include "os/pages.h"

#define RUNTIME_DIR_SUFFIX ".takeover"

/* Changes with anything that both processes read, shared memory included. */
enum { TAKEOVER_VERSION = 1 };

enum { OFFER_NAME_SIZE = 96, ARRANGEMENT_SIZE = 48, LOAN_TERMS_SIZE = 2048 };

/* From the new process. Its size never changes, so any version can refuse any other. */
struct takeover_request {
    uint32_t version;
    enum { REQUEST_LOAN, REQUEST_RETIREMENT } kind;
    uint64_t network; /* its namespace's cookie */
    char arrangement[ARRANGEMENT_SIZE];
    char name[OFFER_NAME_SIZE];
};

/* Descriptors, which it owns, and what the borrower must know of them. Zeroed, it is empty. */
struct loan {
    unsigned count;
    int *fds;
    int error; /* of the first loan_add that failed */
    _Alignas(uint64_t) uint8_t terms[LOAN_TERMS_SIZE];
};

/* Adds a duplicate. */
void loan_add(struct loan *loan, int fd);

/* Gives the caller a descriptor. */
int loan_take(struct loan *loan, unsigned index);

/* Takes a descriptor that pages_map_file made, and maps it. Returns 0, or -errno. */
int loan_map(struct loan *loan, unsigned index, struct pages *out);

/* Closes those that were not taken. */
void loan_close(struct loan *loan);

/* Each of these returns 0 or a negative errno. */

/* Readies a new connection for the rest. */
int channel_prepare(int channel);
int request_send(int channel, const struct takeover_request *request);
int request_receive(int channel, struct takeover_request *request);

/* Sends the loan, or else its error. */
int loan_send(int channel, const struct loan *loan);

/* A refusal is in loan->error. */
int loan_receive(int channel, struct loan *loan);

/* Of the namespace that the socket was made in. */
uint64_t network_cookie(int socket);
