// Uses each macro of the public headers from C++, and prints a line with each result.
#include <string>
#include <weft/client.h>
#include <weft/sim.h>
#include <weft/weft.h>

#if !WEFT_VERSION_AT_LEAST(0, 2) || WEFT_VERSION_AT_LEAST(WEFT_VERSION_MAJOR + 1, 0)
#error "the version is wrong"
#endif

static void add_later(int a, const int *b, weft_continuation done)
{
    weft_continue(done, a + *b);
}

WEFT_BLOCKING_VERSION(add, add_later, int, const int *);
WEFT_CALLBACK_VERSION(add_on_a_fiber, add, int, const int *);

static void begin_adding(void *b, weft_continuation done)
{
    add_on_a_fiber(40, static_cast<int *>(b), done);
}

static int start(void *)
{
    static const weft_key key = {nullptr};
    static const weft_group group = {"batch", 10, false};
    const weft_claim claim = {WEFT_CLAIM_UDP_PORT, 9};
    weft_mutex mutex{};
    weft_frames *frames;
    int two = 2;

    weft_log(WEFT_DEBUG, "unseen", "count", WEFT_TEXT("%d", two++));
    weft_log(WEFT_INFO, "alone");
    weft_log(WEFT_INFO, "results", "sum", WEFT_TEXT("%d", weft_await(begin_adding, &two)), "text",
             std::string("a b").c_str(), "absent", nullptr, "version", WEFT_VERSION);

    const bool fine =
        weft_key_set(&key, &two) == 0 && weft_group_enter(&group) == 0 &&
        weft_mutex_lock(&mutex, weft_after(WEFT_SECOND + WEFT_MILLISECOND + WEFT_MICROSECOND)) ==
            0 &&
        weft_frames_open(&frames, WEFT_MAIN_DEVICE, claim) == -ENODEV && WEFT_FILE_POSITION < 0 &&
        WEFT_PEEK_MAX < WEFT_HTTP_UNKNOWN_LENGTH && weft_now() < WEFT_FOREVER;

    return fine ? 0 : 1;
}

int main(int argc, char **argv)
{
    return weft_main(argc, argv, start, nullptr);
}
