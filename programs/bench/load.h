/*
 * A run of weft-bench: what was asked for, and what a mode does about it. A mode is one file that
 * defines a `struct mode`, which is declared here and listed in command_line.c.
 */
#pragma once

#include <weft/tls.h>
#include <weft/weft.h>

#include "tally.h"

enum { EXIT_USAGE = 2 };

/* What `build` returns for a failure that it has logged. */
enum { EXPLAINED = -EALREADY };

/* For the longest host name, with a prefix and a port. */
enum { ADDRESS_SIZE = 288 };

/* Read-only once the run has begun, but a search sets `rate` between its trials. */
struct load {
    const struct mode *mode;
    char address[ADDRESS_SIZE];
    uint64_t connections;
    uint64_t pipeline;
    uint64_t size; /* of a message, or of a request's body */
    uint64_t rate; /* 0 for a closed loop */
    weft_time duration;
    weft_time warm_up;
    weft_time latency_limit; /* 0 unless the run is a search */
    double percentile;       /* that the limit is on, up to 100 */
    weft_time timeout;
    weft_time wait;
    bool close;
    bool json;
    const char *page_file; /* or NULL */
    char **arguments;      /* the command line, then NULL */

    bool secure;
    char tls_host[ADDRESS_SIZE];
    weft_tls *tls; /* if `secure`; main.c frees it */

    char *batch; /* what a connection sends at a time; main.c frees it */
    size_t batch_size;
};

struct report;
struct shard;

/* The steps are in the order of a run. Those that return int give 0 or a negative errno. */
struct mode {
    const char *name;
    const weft_option *options; /* those that it adds to --help, or NULL */
    const char *const *takes;   /* the names of all that apply to it, then NULL */
    uint64_t default_size;
    bool sends_regardless;            /* under --rate, no send waits for a reply */
    weft_option_parser *parse_target; /* into the struct load; NULL if it takes no target */

    /* Returns the rule that the options break, or NULL. May be NULL. */
    const char *(*check)(const struct load *load);
    /* If not NULL, it takes the place of all that follow, and returns the exit status. */
    int (*run)(const struct load *load, struct shard *shards);
    /* Makes what the reactors share. */
    int (*build)(struct load *load);
    /* Waits for a handshake on each new connection, and may set shard->refusal. May be NULL. */
    int (*greet)(struct shard *shard, weft_conn *conn, weft_time deadline);
    /*
     * On each reactor that has connections: waits for the target, and gets ready. A failure ends
     * the run, and is described in the tally if its number does not say enough.
     */
    int (*prepare)(struct shard *shard);
    /* Once all have prepared. May be NULL. */
    void (*announce)(const struct tally *sum);
    /* On the same reactors: applies the load for its duration. */
    int (*drive)(struct shard *shard);
    /* Adds its own figures with report_figure. May be NULL. */
    void (*report)(struct report *report, const struct tally *sum);
};

extern const struct mode http_mode, echo_mode, kv_mode, udp_mode, hold_mode, packets_mode, ws_mode;

/* command_line.c */

/* Runs start(load) as weft_run does, unless the command line is wrong. Returns the exit status. */
int command_line_run(int argc, char **argv, int (*start)(struct load *load));

/* A parse_target for an address with a port, or a Unix socket. */
weft_option_parser parse_target_address;

/* The same, without Unix sockets. */
weft_option_parser parse_target_host;

/* compare.c */

/* The command `weft-bench compare`, given the words after that. Returns the exit status. */
int compare_run(int count, char **words);

/* pattern.c */

/* How many different messages a pattern holds: one at each offset below this. */
enum { PATTERN_OFFSETS = 256 };

/* Makes load->batch of `size` arbitrary bytes, and PATTERN_OFFSETS more. Returns 0 or -ENOMEM. */
int pattern_build(struct load *load, size_t size);
