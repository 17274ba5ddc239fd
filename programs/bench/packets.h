/* What the parts of the mode `packets` share. Sizes here include the FCS unless they say not. */
#pragma once

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>

#include "report.h"

enum { FCS_SIZE = 4, SMALLEST_FRAME = 64, MAX_SIZES = 12, MAX_SENDERS = 1024 };

enum role { SEND, COUNT, REFLECT };

/* The options, and what follows from them and the devices. Read-only during a trial. */
struct plan {
    enum role role;
    bool imix;
    bool search;
    uint64_t flows;
    uint64_t burst;
    weft_claim claim;
    bool has_claim;
    weft_address to;
    struct ether_addr to_mac;
    bool has_to_mac;

    unsigned device_count;
    weft_device devices[2]; /* as they were at the start */
    unsigned size_count;
    uint16_t sizes[MAX_SIZES]; /* sent in turn */
    uint32_t mark;             /* tells this run's frames from others */
    unsigned sender_count;
};

extern struct plan plan;

/* The smallest frame, without its FCS. A larger one goes on with zeros. */
struct __attribute__((packed, may_alias)) test_frame {
    struct ether_header ether;
    struct iphdr ip;
    struct udphdr udp;
    /* These are little-endian. */
    uint32_t mark;   /* MARK_PREFIX, and 16 bits of the run's own */
    uint64_t number; /* the sending reactor, above SEQUENCE_BITS of its sequence */
    uint32_t sent_low;
    uint16_t sent_high; /* 48 bits of nanoseconds, or 0 if it is not a sample */
};

enum { MARK_PREFIX = 0x7765, SEQUENCE_BITS = 48, WINDOW_WORDS = 256 };

/* What one reactor has seen of one sending reactor's sequence. */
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
enum { SENT, SENT_BYTES, RECEIVED, RECEIVED_BYTES, NUMBERED, DOUBLED, REORDERED, UNREAD };

/* A shard's state. */
struct station {
    weft_frames *main;  /* NULL if the device has no queue for this reactor */
    weft_frames *input; /* that, or the second device's */
    weft_time first_heard;
    uint64_t next_sequence;
    uint64_t trial_starts[MAX_SENDERS]; /* each sender's first sequence number in this trial */
    struct stream streams[MAX_SENDERS];
};

struct trial {
    struct shard *shards; /* by reactor */
    double offered;       /* frames a second; 0 for as many as go */
    struct tally sum;
    uint64_t lost;
    bool knows_loss;
    weft_drops drops[2]; /* during it, by device */
    bool link_fell;
};

/* packets_run.c */

int packets_run(const struct load *load, struct shard *shards);

/* packets_send.c */

/* Sends for the duration, and takes what comes back meanwhile. */
int packets_send(struct shard *shard, double rate);

/* packets_receive.c */

/* Counts frames by their numbers, and frees them. */
void packets_count(struct shard *shard, weft_frame **batch, size_t count);

/* Counts frames, or in that role reflects them, until `end`. */
int packets_listen(struct shard *shard, weft_time end);

/* Numbers that no reactor has seen, between the lowest and the highest that one has. */
uint64_t packets_gaps(const struct shard *shards);

/* packets_report.c */

double trial_rate(const struct trial *trial);

/* `trials` is how many a search took, and `at_ceiling` says that its first lost nothing. */
void packets_report(const struct load *load, const struct trial *trial, unsigned trials,
                    bool at_ceiling);
