/* UDP. */
#include "growth.h"

static weft_udp **sockets;
static char *payload;

static void send_to_itself(weft_udp *udp, size_t size)
{
    weft_datagram datagram;

    REQUIRE(weft_udp_send(udp, weft_udp_address(udp), payload, size, WEFT_FOREVER) == 0);
    REQUIRE(weft_udp_receive(udp, &datagram, 1, WEFT_FOREVER) == 1 && datagram.size == size);
}

static void open_one(void)
{
    sockets = allocate(1, sizeof(weft_udp *));
    payload = allocate(count, 1);
    REQUIRE(weft_udp_open(sockets, any_port) == 0);
}

static void long_datagram(void)
{
    send_to_itself(*sockets, count);
}

static void make_room_for_sockets(void)
{
    sockets = allocate(count, sizeof(weft_udp *));
    payload = allocate(1, 1);
}

static void many_sockets(void)
{
    for (uint64_t i = 0; i < count; i++)
        REQUIRE(weft_udp_open(&sockets[i], any_port) == 0);
    for (uint64_t i = 0; i < count; i++)
        send_to_itself(sockets[i], 1);
    for (uint64_t i = 0; i < count; i++)
        weft_udp_close(sockets[i]);
}

const struct growth_case datagram_cases[] = {
    {"datagram", open_one, long_datagram},
    {"udp-sockets", make_room_for_sockets, many_sockets},
    {0},
};
