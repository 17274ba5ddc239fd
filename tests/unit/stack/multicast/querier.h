/* The router on a member's link. It sends IGMP and MLD queries, and turns reports into text. */
#pragma once

#include "member.h"

enum { OLDER = 2, NEWEST = 3 };

/* Checks each frame that the host has sent, and returns their records, such as "allow 1:2,3;". */
const char *heard(void);

extern unsigned packets; /* that the last call of `heard` took */

#define EXPECT(text) assert_string_equal(heard(), text)

struct query {
    unsigned version;
    unsigned group; /* 0 for all */
    uint16_t code;  /* 0 for one second */
    uint8_t robustness;
    const uint8_t *sources;
    int extra_size;
};

/* The last query that was built, and two places in it, for a test to spoil. */
extern uint8_t query_frame[FRAME_CAPACITY];
uint8_t *query_message(void);
uint8_t *query_tail(void);

/* Returns the message's size. */
size_t build_query(struct query query);
void send_query(size_t size, uint16_t checksum_error);

#define ASK(...) send_query(build_query((struct query){__VA_ARGS__}), 0)

/* A group whose scope is the link. */
union ip_address on_link(uint8_t number);
