/*
 * A host that joins groups, for the tests of multicast, each of which runs in both families. A
 * group or a source is known by the number that its address ends in.
 */
#pragma once

#include "stack/multicast/subscriptions.h"
#include "unit/stack/host.h"

enum { PORT = 5000, MAX_JOINS = 400 };

extern bool v6;
extern struct host *host;
extern struct udp_socket member;
extern struct subscription joins[MAX_JOINS];
extern size_t join_count;

#define SOURCES(...) ((const uint8_t[]){__VA_ARGS__, 0})

int member_set_up(void **state);

/* Fails if the host still has anything to say. */
int member_tear_down(void **state);

#define CASE(name) cmocka_unit_test_setup_teardown(name, member_set_up, member_tear_down)

/* The stack hears of it at the next `publish`. `sources` is NULL for any. */
struct subscription *add_join(unsigned number, unsigned port, const uint8_t *sources);
void publish(void);
void join(unsigned number, unsigned port, const uint8_t *sources);
void leave_newest(void);

void pass(weft_time duration);

/* Lets it finish its reports, and throws those away. */
void let_settle(void);

/* Addresses, and frames from the host's neighbours. */

size_t address_size(void);
union ip_address group(unsigned number);
void put_address(uint8_t *at, union ip_address ip);
void check_address(const uint8_t *at, union ip_address ip);
uint8_t *destination_in(uint8_t *frame);

/* As build_ip, to a group. */
size_t build_to(uint8_t *frame, union ip_address to, uint8_t from, uint8_t protocol, size_t size);

/* Whether the member gets a datagram that is sent to it. */
bool delivered(unsigned number, uint16_t port, uint8_t from);

/* The two halves of that. */
size_t build_datagram(uint8_t *frame, unsigned number, uint16_t port, uint8_t from, size_t size);
bool took(unsigned number, uint16_t port, size_t size);
