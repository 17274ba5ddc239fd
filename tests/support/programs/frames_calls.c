/* Checks the raw-frame calls, on a device whose peer sends back what it gets. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/weft.h>

#define CHECK(condition) check(condition, #condition)

enum { TYPE = 0x88b5, SIZE = 60, PAST_THE_BACKLOG = 1500 };

static const weft_claim claim = {WEFT_CLAIM_ETHER_TYPE, TYPE};
static weft_frames *frames;

static void check(bool holds, const char *text)
{
    if (holds)
        return;
    fprintf(stderr, "failed: %s\n", text);
    _Exit(1);
}

static weft_time patience(void)
{
    return weft_after(15 * WEFT_SECOND);
}

static weft_frame *build(uint32_t size, uint8_t last)
{
    const uint8_t bytes[SIZE] = {2, [6] = 2, [12] = TYPE >> 8, TYPE & 0xff, [SIZE - 1] = last};
    weft_frame *frame;

    CHECK(weft_frames_allocate(frames, &frame, 1, patience()) == 1);
    memcpy(frame->data, bytes, sizeof bytes);
    frame->size = size;
    return frame;
}

static int receive_one(void *argument)
{
    return (int)weft_frames_receive(frames, &(weft_frame *){NULL}, 1, WEFT_FOREVER);
}

static void cancel(weft_fiber *fiber)
{
    weft_cancel(fiber);
}

static void close_under(weft_fiber *fiber)
{
    weft_frames_close(frames);
}

static int receive_ended_by(void (*end)(weft_fiber *fiber))
{
    weft_fiber *fiber;
    int result = 0;

    CHECK(weft_spawn(&fiber, receive_one, NULL) == 0 && weft_sleep(WEFT_MILLISECOND) == 0);
    end(fiber);
    CHECK(weft_join(fiber, &result, patience()) == 0);
    return result;
}

static void check_sizes_and_bytes(void)
{
    weft_frame *batch[] = {build(SIZE, 42), build(13, 0), build(1 << 20, 0)};

    CHECK(weft_frames_send(frames, batch, 3, patience()) == 1);
    CHECK(weft_frames_send(frames, batch + 1, 2, patience()) == -EMSGSIZE);
    CHECK(weft_frames_send(frames, batch + 2, 1, patience()) == -EMSGSIZE);
    weft_frames_free(frames, batch + 1, 2);
    CHECK(weft_frames_receive(frames, batch, 3, patience()) == 1);
    CHECK(batch[0]->size == SIZE && batch[0]->data[SIZE - 1] == 42);
    weft_frames_free(frames, batch, 1);
}

static int sleep_and_say(void *woke)
{
    *(bool *)woke = weft_sleep(WEFT_MILLISECOND) == 0;
    return 0;
}

static void check_that_timers_run(void)
{
    const weft_time deadline = patience();
    bool woke = false;

    CHECK(weft_spawn(NULL, sleep_and_say, &woke) == 0);
    while (!woke && weft_now() < deadline)
        weft_frames_free(frames, &(weft_frame *){build(SIZE, 0)}, 1);
    CHECK(woke);
}

static void check_the_backlog(void)
{
    const weft_time deadline = patience();
    weft_frame *frame;
    unsigned kept = 0;

    for (unsigned i = 0; i < PAST_THE_BACKLOG; i++)
        CHECK(weft_frames_send(frames, &(weft_frame *){build(SIZE, (uint8_t)i)}, 1, deadline) == 1);
    while (weft_counter("raw_overflows") < PAST_THE_BACKLOG - 1024)
        CHECK(weft_sleep(WEFT_MILLISECOND) == 0 && weft_now() < deadline);
    for (; weft_frames_poll(frames, &frame, 1) == 1; kept++) {
        CHECK(frame->data[SIZE - 1] == (uint8_t)kept);
        weft_frames_free(frames, &frame, 1);
    }
    CHECK(kept == 1024);
}

static int start(void *argument)
{
    weft_frames *other;

    CHECK(weft_frames_open(&other, WEFT_SECOND_DEVICE, claim) == -ENODEV);
    CHECK(weft_frames_open(&other, WEFT_MAIN_DEVICE, (weft_claim){99}) == -EINVAL);
    CHECK(weft_frames_open(&frames, WEFT_MAIN_DEVICE, claim) == 0);
    CHECK(weft_frames_open(&other, WEFT_MAIN_DEVICE, claim) == -EBUSY);
    CHECK(weft_frames_receive(frames, &(weft_frame *){NULL}, 0, 0) == -EINVAL);
    CHECK(weft_frames_receive(frames, &(weft_frame *){NULL}, 1, 0) == -ETIMEDOUT);
    CHECK(receive_ended_by(cancel) == -ECANCELED);
    CHECK(receive_ended_by(close_under) == -EBADF);
    CHECK(weft_frames_open(&frames, WEFT_MAIN_DEVICE, claim) == 0);
    check_sizes_and_bytes();
    check_that_timers_run();
    check_the_backlog();
    return 0;
}

int main(int argc, char **argv)
{
    return weft_main(argc, argv, start, NULL);
}
