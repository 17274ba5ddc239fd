/*
 * One end of a one-way flow of numbered datagrams. With --to it sends as fast as it can. Without,
 * it receives and checks them, and logs their rate once they stop. It also builds with 0.1.0.
 */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <weft/weft.h>

enum { SIZE = 1200, SENDS_PER_CLOCK_READING = 64 };

#define SILENCE (300 * WEFT_MILLISECOND)

static const char *listen_address;
static const char *to_address;
static weft_time duration;

static int send_flow(weft_udp *udp)
{
    const weft_time end = weft_after(duration);
    uint64_t words[SIZE / sizeof(uint64_t)] = {0};
    uint64_t number = 0;
    weft_address to;
    int error = weft_address_parse(&to, to_address);

    while (!error && (++number % SENDS_PER_CLOCK_READING != 0 || weft_now() < end)) {
        words[0] = words[SIZE / sizeof *words - 1] = number;
        error = weft_udp_send(udp, &to, words, sizeof words, WEFT_FOREVER);
    }
    return error;
}

/* Each must be whole, and later than the last. */
static bool follows(const weft_datagram *datagram, uint64_t *last)
{
    const char *bytes = datagram->data;
    const uint64_t before = *last;

    if (datagram->size != SIZE)
        return false;
    memcpy(last, bytes, sizeof *last);
    return *last > before && memcmp(bytes + SIZE - sizeof *last, last, sizeof *last) == 0;
}

static int receive_flow(weft_udp *udp)
{
    weft_datagram batch[WEFT_UDP_BATCH];
    weft_time deadline = WEFT_FOREVER;
    weft_time began = 0;
    weft_time ended = 0;
    uint64_t received = 0;
    uint64_t last = 0;
    ssize_t count;

    weft_log(WEFT_INFO, "receiving");
    while ((count = weft_udp_receive(udp, batch, WEFT_UDP_BATCH, deadline)) > 0) {
        for (ssize_t i = 0; i < count; i++)
            if (!follows(&batch[i], &last))
                return -EPROTO;
        ended = weft_now();
        began = received > 0 ? began : ended;
        received += (uint64_t)count;
        deadline = ended + SILENCE;
    }
    if (count != -ETIMEDOUT)
        return (int)count;
    weft_log(WEFT_INFO, "received", "count", WEFT_TEXT("%" PRIu64, received), "sent",
             WEFT_TEXT("%" PRIu64, last), "nanoseconds", WEFT_TEXT("%" PRId64, ended - began));
    return 0;
}

static int start(void *argument)
{
    weft_udp *udp;
    int error = weft_udp_open(&udp, listen_address);

    if (error)
        return error;
    error = to_address ? send_flow(udp) : receive_flow(udp);
    weft_udp_close(udp);
    weft_stop();
    return error;
}

int main(int argc, char **argv)
{
    const weft_option options[] = {
        {"listen", "ADDRESS", ":0", NULL, weft_parse_address, &listen_address},
        {"to", "ADDRESS", NULL, NULL, weft_parse_address, &to_address},
        {"duration", "TIME", "1s", NULL, weft_parse_duration, &duration},
        {NULL}};

    return weft_run(argc, argv, &(weft_program){.options = options, .start = start});
}
