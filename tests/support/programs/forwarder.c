/*
 * A device under test whose limits are known. It sends each UDP frame of port 9 back to its source,
 * as a link of --rate frames a second would, behind a queue of --queue frames, after --delay. It
 * judges a frame by its timestamp, so where the kernel takes those, its own pauses lose nothing.
 */
#include <net/ethernet.h>
#include <string.h>
#include <sys/param.h>
#include <weft/frames.h>
#include <weft/weft.h>

enum { PORT = 9, MAX_HELD = 1 << 16, HEAD_SIZE = 96 };

/* A test frame has only zeros after its head. */
struct held {
    weft_time due;
    uint32_t size;
    uint8_t head[HEAD_SIZE];
};

static uint64_t rate;
static uint64_t queue;
static weft_time delay;

static struct held held[MAX_HELD];
static uint64_t accepted;
static uint64_t forwarded;
static double link_free_at;

static void accept_or_drop(const weft_frame *frame)
{
    const double interval = (double)WEFT_SECOND / (double)rate;
    const double start = MAX(link_free_at, (double)frame->arrived);

    if (start - (double)frame->arrived > (double)(queue - 1) * interval ||
        accepted - forwarded == MAX_HELD)
        return;

    struct held *slot = &held[accepted++ % MAX_HELD];

    link_free_at = start + interval;
    slot->due = (weft_time)start + delay;
    slot->size = frame->size;
    memcpy(slot->head, frame->data, MIN(frame->size, HEAD_SIZE));
}

static int send_one(weft_frames *frames, const struct held *slot)
{
    weft_frame *frame;
    ssize_t result = weft_frames_allocate(frames, &frame, 1, 0);

    if (result < 0)
        return (int)result;
    frame->size = slot->size;
    memset(frame->data, 0, slot->size);
    memcpy(frame->data, slot->head, MIN(slot->size, HEAD_SIZE));
    memcpy(frame->data, slot->head + ETH_ALEN, ETH_ALEN);
    memcpy(frame->data + ETH_ALEN, slot->head, ETH_ALEN);
    if ((result = weft_frames_send(frames, &frame, 1, 0)) < 0)
        weft_frames_free(frames, &frame, 1);
    return (int)MIN(result, 0);
}

static int send_due(weft_frames *frames)
{
    const weft_time now = weft_now();
    int error = 0;

    while (forwarded < accepted && held[forwarded % MAX_HELD].due <= now &&
           !(error = send_one(frames, &held[forwarded % MAX_HELD])))
        forwarded++;
    return error;
}

static int forward(void *unused)
{
    weft_frame *batch[WEFT_FRAMES_BATCH];
    weft_frames *frames;
    int error =
        weft_frames_open(&frames, WEFT_MAIN_DEVICE, (weft_claim){WEFT_CLAIM_UDP_PORT, PORT});

    weft_ready();
    while (!error || error == -ETIMEDOUT) {
        const ssize_t count = weft_frames_receive(frames, batch, WEFT_FRAMES_BATCH,
                                                  forwarded < accepted ? 0 : WEFT_FOREVER);

        for (ssize_t i = 0; i < count; i++)
            accept_or_drop(batch[i]);
        if (count > 0)
            weft_frames_free(frames, batch, (size_t)count);
        error = count < 0 && count != -ETIMEDOUT ? (int)count : send_due(frames);
    }
    return error == -ECANCELED ? 0 : error;
}

int main(int argc, char **argv)
{
    static const weft_option options[] = {
        {"rate", "COUNT", "100k", "Frames a second", weft_parse_count, &rate},
        {"queue", "COUNT", "200", "Frames, with the one that is being sent", weft_parse_count,
         &queue},
        {"delay", "TIME", "2ms", "What a frame takes that finds no queue", weft_parse_duration,
         &delay},
        {NULL},
    };

    return weft_run(argc, argv,
                    &(weft_program){"Forwards frames within limits.", options, forward});
}
