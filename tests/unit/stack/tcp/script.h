/*
 * TCP, segment by segment. The test is host 2. Sequence numbers are written relative to each side's
 * SYN, and the test's lies just below 2^32. A full segment has MSS bytes of text, whatever its
 * options.
 */
#pragma once

#include "unit/stack/host.h"

enum { MSS = 1000, BUFFER = 8000, WINDOW = 60000, CLOSED_WINDOW = -1, PEER_PORT = 5000 };
enum { SYN = TCP_SYN, ACK = TCP_ACK, FIN = TCP_FIN, RST = TCP_RST, PSH = TCP_PSH };
enum { ECE = TCP_ECE, CWR = TCP_CWR };

#define PEER_ISN (UINT32_MAX - 1500)
#define MS WEFT_MILLISECOND
#define RTO (201 * MS) /* after a handshake that took no time */

struct step {
    uint32_t flags;
    uint32_t seq;
    uint32_t ack;
    uint32_t size;
    int window;           /* 0: WINDOW when sent, and not checked when expected */
    uint32_t sacks[4][2]; /* always checked */
    uint32_t stamp;       /* sent; 0 for the peer's clock, in milliseconds */
    uint32_t echo;        /* sent: 0 for the host's latest. Expected: 0 for any */
    uint8_t scale;        /* offered on a SYN if not 0 */
    uint8_t ecn;          /* of the IP header; checked once ECN is agreed */
    uint16_t source;      /* 0: PEER_PORT */
    bool unstamped;
};

/* What the peer offers in its SYN, and what it has seen. Each test starts with this zeroed. */
extern struct peer {
    bool sack;
    bool timestamps;
    bool ecn;
    uint16_t mss;  /* 0 for MSS */
    uint16_t port; /* the host's */
    uint32_t host_isn;
    uint32_t host_stamp;
    struct step last; /* as expect_step read it */
} peer;

extern struct host *host;
extern bool over_ipv6;

#define STEP(...) ((struct step){__VA_ARGS__})
#define SEND(...) send_steps(&STEP(__VA_ARGS__), 1)
#define EXPECT(...) expect_step(STEP(__VA_ARGS__), __LINE__)
#define SILENCE() expect_silence(__LINE__)
#define STATE(name) assert_int_equal(host->conn->tcp.state, TCP_STATE_##name)

/* Full segments from `first` on, in one direction, and then silence. */
#define EXPECT_FULL(first, count) expect_full(first, count, __LINE__)

/* In one batch. */
void send_steps(const struct step *steps, size_t count);
size_t build_step(uint8_t *frame, struct step step);

void expect_step(struct step want, int line);
void expect_silence(int line);
void expect_full(uint32_t first, uint32_t count, int line);

/* Reads the next segment into peer.last, and returns whether there was one. */
bool take_segment(void);

static inline void ignore_output(void)
{
    while (take_segment()) {
    }
}

void pass(weft_time duration);

/* Lets time pass in seconds, and drops what is sent. Returns how many segments that was. */
unsigned ignore_for(unsigned seconds);

/* A router's error about the host's segment at `seq`. An `mtu` of 0 says the port is closed. */
void send_icmp_error(uint32_t seq, uint32_t mtu);

/* A passive open, with a round trip of `rtt`. */
struct peer_conn *establish_after(weft_time rtt);

static inline struct peer_conn *establish(void)
{
    return establish_after(0);
}

/* Sends the SYN of an active open. */
struct peer_conn *connect_to_peer(void);

int listening(void **state);
int finish(void **state);

#define CASE(name) cmocka_unit_test_setup_teardown(name, listening, finish)

int run_in_both_families(const struct CMUnitTest *tests, size_t count);
