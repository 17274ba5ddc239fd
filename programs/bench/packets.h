/* What the parts of the mode `packets` share. Sizes here include the FCS unless they say not. */
#pragma once

#include <stdio.h>

#include "packets_range.h"
#include "packets_search.h"
#include "packets_wire.h"
#include "report.h"

enum { MAX_SIZES = 12, MAX_SWEEP_SIZES = 32 };

enum role { SEND, COUNT, REFLECT, REPLAY };

/* A direction has the number of the device that sends it. */
enum { FORWARD = WEFT_MAIN_DEVICE, REVERSE = WEFT_SECOND_DEVICE, DIRECTIONS };

/* A sender is one direction of one reactor. */
enum { MAX_SENDERS = 1024 * DIRECTIONS };

/* What belongs to the frames that one device sends. */
struct side {
    struct endpoints own; /* their sources, and the other direction's destinations */
    struct endpoints next_hop;
    struct ether_addr to_mac;
    bool has_to_mac;
    weft_claim claim;
};

/* The options, and what follows from them and the devices. Read-only during a trial. */
struct plan {
    enum role role;
    bool imix;
    bool search;
    bool rfc2544;
    bool bidirectional;
    uint64_t flows;
    uint64_t burst;
    uint64_t vlan;
    double permitted_loss; /* a share */
    uint64_t burst_searches;
    weft_claim claim;
    bool has_claim;
    struct side sides[DIRECTIONS];
    unsigned sweep_count;
    uint16_t sweep[MAX_SWEEP_SIZES];
    const char *csv;
    const char *pcap;
    bool flat_out;
    bool loop;

    unsigned device_count;
    weft_device devices[2]; /* as they were at the start */
    unsigned size_count;
    uint16_t sizes[MAX_SIZES]; /* sent in turn */
    uint32_t mark;             /* tells this run's frames from others */
    unsigned sender_count;
};

extern struct plan plan;

static inline unsigned direction_count(void)
{
    return plan.bidirectional ? DIRECTIONS : 1;
}

static inline weft_device_id input_device(unsigned direction)
{
    return plan.device_count > 1 ? !direction : WEFT_MAIN_DEVICE;
}

static inline bool uses_ipv6(void)
{
    return plan.sides[REVERSE].own.family == AF_INET6;
}

/* Whether an option gave an address of this family. */
static inline bool names_family(sa_family_t family)
{
    return plan.sides[FORWARD].own.family == family || plan.sides[REVERSE].own.family == family ||
           plan.sides[FORWARD].next_hop.family == family ||
           plan.sides[REVERSE].next_hop.family == family;
}

static inline bool has_next_hop(void)
{
    return plan.sides[FORWARD].next_hop.family || plan.sides[REVERSE].next_hop.family;
}

static inline bool expects_returns(void)
{
    return plan.search || plan.rfc2544 || plan.device_count > 1;
}

enum { WINDOW_WORDS = 256 };

/* What one reactor has seen of one sender's sequence. */
struct stream {
    uint32_t mark; /* 0 until a frame has come */
    uint64_t lowest;
    uint64_t highest;
    uint64_t distinct;
    struct {
        uint64_t index;
        uint64_t bits;
    } window[WINDOW_WORDS]; /* which of the latest numbers have come */
};

/* In tally.counts. */
enum {
    SENT,
    SENT_BYTES,
    RECEIVED,
    RECEIVED_BYTES,
    NUMBERED,
    DOUBLED,
    REORDERED,
    UNREAD,
    REVERSE_SENT,
    REVERSE_NUMBERED,
    OVERDUE, /* frames that the sender, when it had fallen behind, sent faster than its rate */
    STAMPED, /* latency samples, for each weft_timestamp_kind */
    PACKET_COUNTS = STAMPED + WEFT_TIMESTAMP_NIC + 1
};

_Static_assert((int)PACKET_COUNTS <= (int)MODE_COUNTS, "a tally has room for them");

/* One reactor's part in one direction. A handle is NULL if its device has no queue here. */
struct direction {
    struct shard *shard;
    unsigned id;
    weft_frames *output;
    weft_frames *input; /* the other device's, if there are two */
    uint64_t next_sequence;
};

/* A shard's state. */
struct station {
    struct direction directions[DIRECTIONS];
    weft_time first_heard;
    uint64_t trial_starts[MAX_SENDERS]; /* each sender's first sequence number in this trial */
    struct stream streams[MAX_SENDERS];
};

static inline unsigned sender_id(unsigned reactor, unsigned direction)
{
    return reactor * DIRECTIONS + direction;
}

struct trial {
    struct shard *shards; /* by reactor */
    struct offer offer;
    weft_time duration;
    struct tally sum;
    uint64_t lost;
    bool knows_loss;
    weft_drops drops[2]; /* during it, by device */
    bool link_fell;
};

/* packets_run.c */

int packets_run(const struct load *load, struct shard *shards);

/* Logs an error, and returns `status`. */
int refuse(int status, const char *cause, const char *fix);

/* Logs why a run ended, unless that is -ENOLINK, which has been logged. Returns an exit status. */
int explain(int error);

/* Calls the function on every reactor. Returns 0 or an error. */
int on_all(int (*function)(void *), void *argument);

/* packets_plan.c */

/* Completes the plan from the devices. Returns an exit status. */
int plan_fit_to_devices(const struct load *load);

/* packets_trial.c */

/* An interrupted trial has figures too, but for a sender's loss. Returns 0 or an error. */
int trial_run(struct trial *trial, struct shard *shards, struct offer offer, weft_time duration);

/* A rate of zero would look like a result, so this logs why there is none. */
bool trial_has_result(const struct trial *trial);

double trial_rate(const struct trial *trial);

/* packets_sweep.c. Both return an exit status. */

int packets_search(struct shard *shards);
int packets_sweep(struct shard *shards);

/* packets_send.c */

/* Sends this direction's share of the trial, and takes what comes back meanwhile. */
int packets_send(struct direction *direction, const struct trial *trial);

/* Sends from the front of the batch, and frees the rest. Returns how many went, or an error. */
ssize_t send_or_free(weft_frames *output, weft_frame **batch, size_t count, weft_time deadline);

/* packets_receive.c */

/* Counts frames by their numbers, and frees them. */
void packets_count(const struct direction *direction, weft_frame **batch, size_t count);

/* Counts frames, or in that role reflects them, until `end`. */
int packets_listen(const struct direction *direction, weft_time end);

/* Numbers that no reactor has seen, between the lowest and the highest that one has. */
uint64_t packets_gaps(const struct shard *shards);

/* packets_neighbor.c */

/* Sets the side's to_mac. Precondition: the device's frames are not open. Returns 0 or an error. */
int neighbor_resolve(weft_device_id device);

/* If the frame asks for the MAC of one of the device's own addresses, turns it into the answer. */
bool neighbor_answer(weft_device_id device, weft_frame *frame);

/* packets_replay.c */

/* Reads and checks the whole of --pcap. Returns an exit status. */
int replay_load(void);
void replay_free(void);
int replay_send(const struct direction *direction, const struct trial *trial);

/* packets_report.c */

/* `found` is NULL unless the trial is the best of a search. */
void packets_report(const struct trial *trial, const struct finding *found);
void packets_report_sweep(const struct load *load, const struct rfc2544 *results, unsigned count);

enum { SIZE_FIGURES = 12 };

struct size_row {
    struct report_cell cells[SIZE_FIGURES + 1];
};

struct size_row packets_size_row(const struct load *load, const struct rfc2544 *result);

/* packets_csv.c. Both return an exit status. */

/* Logs that the file cannot be written, with errno as the cause. */
int csv_refuse(void);
int csv_write_row(FILE *file, const struct load *load, const struct rfc2544 *result, unsigned row);
