/*
 * Keeping a feed from being lost to other traffic, and reporting what is lost all the same. A feed
 * is the input of a UDP socket or a raw-frame handle. Unlike TCP's, nobody sends it again.
 */
#include "bypass/raw/frames.h"

/* Twice the longest ring, so that a flood that never ends still lets the turn end. */
enum { MOST_FRAMES_A_TURN = 16384 };

/* Hand-offs leave at the end of the turn, and this many fit among those that may wait. */
enum { MOST_HANDOFFS_A_TURN = 512 };

/* Frames that wait for the program. */
static size_t unread_frames(const struct bypass_driver *driver)
{
    const weft_frames *raw = driver->raw[WEFT_MAIN_DEVICE];

    return driver->stack.datagram_frames + (raw ? raw->backlog_count : 0);
}

/*
 * A turn may send many times more segments than one batch holds, and each brings an ACK. Those must
 * leave the ring as fast as they come. A feed itself is best left there until it is read, so this
 * stops once the program has been given a batch.
 */
bool bypass_drain_device(struct bypass_driver *driver)
{
    const struct counters *counters = driver->stack.config.counters;
    const uint64_t most_received = counters->frames_received + MOST_FRAMES_A_TURN;
    const uint64_t most_handoffs = counters->handoffs + MOST_HANDOFFS_A_TURN;
    const size_t most_unread = unread_frames(driver) + RECEIVE_BATCH;
    bool busy = false;
    bool was_full;

    do {
        const uint64_t before = counters->frames_received;

        busy |= bypass_receive_batch(driver);
        was_full = counters->frames_received - before >= RECEIVE_BATCH;
    } while (was_full && counters->frames_received < most_received &&
             counters->handoffs < most_handoffs && unread_frames(driver) < most_unread);
    return busy;
}

uint64_t bypass_feed_drops(const struct bypass_driver *driver)
{
    return driver->config->device->feed_drops + driver->config->datagram_handoff_drops;
}

/* Every reactor notices, and the first to do so counts. */
void bypass_count_device_drops(struct bypass_driver *driver)
{
    struct bypass_config *config = driver->config;
    const uint64_t drops = driver->device_drops = config->device->feed_drops;
    uint64_t counted = config->counted_device_drops;

    do {
        if (counted >= drops)
            return;
    } while (!atomic_compare_exchange_weak(&config->counted_device_drops, &counted, drops));
    if (config->udp_socket_count == 0)
        return;
    driver->stack.config.counters->udp_device_drops += drops - counted;
    if (!atomic_exchange(&config->warned_of_device_drops, true))
        weft_log(WEFT_WARNING, "the device has dropped frames, which may have been datagrams",
                 "effect", "weft_udp_drops and udp_device_drops count these and any later ones",
                 "fix", "keep handlers from holding the reactor, or raise --ring-size");
}
