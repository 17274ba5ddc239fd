/* A capture: the reactors' taps, merged by time into one pcap stream (draft-ietf-opsawg-pcap). */
#include <inttypes.h>

#include "admin/request.h"
#include "bypass/capture/tap.h"
#include "inspect/visit.h"

#define IDLE_WAIT (2 * WEFT_MILLISECOND)

enum { LINK_ETHERNET = 1, PORTION = 64 * 1024 };

struct file_header {
    uint32_t magic;
    uint16_t version[2];
    uint32_t reserved[2];
    uint32_t longest;
    uint32_t link_type;
};

struct capture {
    struct admin_request *request;
    uint32_t longest;
    uint64_t wanted;
    uint64_t sent;
    bool broken;
    struct filter filter;
    uint8_t portion[PORTION + sizeof(struct tap_record) + TAP_LONGEST_COPY];
    unsigned count;
    struct tap *taps[];
};

/* The instructions, as they are in memory, in hexadecimal. */
static bool read_filter(struct filter *filter, weft_span text)
{
    const size_t digits_each = 2 * sizeof *filter->steps;
    uint8_t *bytes = (uint8_t *)filter->steps;

    if (!text.data) {
        *filter = (struct filter){1, {BPF_STMT(BPF_RET | BPF_K, 1)}};
        return true;
    }
    filter->count = text.size / digits_each;
    if (text.size % digits_each != 0 || filter->count > FILTER_MAX_STEPS)
        return false;
    for (size_t i = 0; i < text.size; i++) {
        const int digit = http_hex_value(text.data[i]);

        if (digit < 0)
            return false;
        bytes[i / 2] = (uint8_t)(bytes[i / 2] << 4 | digit);
    }
    return true;
}

static uint64_t time_of(const struct tap_record *record)
{
    return (uint64_t)record->seconds << 32 | record->nanoseconds;
}

static struct tap *find_oldest(const struct capture *capture, struct tap_record *oldest)
{
    struct tap *found = NULL;
    struct tap_record record;

    for (unsigned id = 0; id < capture->count; id++) {
        if (tap_peek(capture->taps[id], &record) &&
            (!found || time_of(&record) < time_of(oldest))) {
            found = capture->taps[id];
            *oldest = record;
        }
    }
    return found;
}

/* Returns whether more may be waiting. */
static bool send_portion(struct capture *capture)
{
    struct tap_record record = {0};
    size_t size = 0;

    for (struct tap *tap;
         size < PORTION && capture->sent < capture->wanted && (tap = find_oldest(capture, &record));
         capture->sent++) {
        tap_take(tap, &record, capture->portion + size);
        size += sizeof record + record.size;
    }
    capture->broken = !admin_send(capture->request, capture->portion, size);
    return size >= PORTION && !capture->broken;
}

/* One that sleeps is woken, or it would keep its tap until its next frame. */
static void stop_taps(const struct capture *capture)
{
    for (unsigned id = 0; id < capture->count; id++) {
        tap_stop(capture->taps[id]);
        mailbox_alert(&capture->request->config->group->reactors[id]->mailbox);
    }
}

static int do_nothing(struct reactor *reactor, void *argument)
{
    return 0;
}

/* A frame is in its tap only once the device has taken it, which may be after the peer has it. */
static void await_last_frames(const struct capture *capture)
{
    for (unsigned id = 0; id < capture->count; id++)
        visit_reactor(id, do_nothing, NULL);
}

static void stream(struct capture *capture)
{
    const struct file_header header = {
        0xa1b23c4d /* with nanoseconds */, {2, 4}, {0}, capture->longest, LINK_ETHERNET};
    struct admin_request *request = capture->request;
    uint64_t drops = 0;

    if (!admin_begin(request, "application/vnd.tcpdump.pcap") ||
        !admin_send(request, &header, sizeof header))
        return;
    for (bool more = false; !capture->broken && capture->sent < capture->wanted &&
                            !admin_is_done(request, more ? 0 : IDLE_WAIT);)
        more = send_portion(capture);
    stop_taps(capture);
    if (!capture->broken && capture->sent < capture->wanted)
        await_last_frames(capture);
    while (send_portion(capture))
        continue;
    for (unsigned id = 0; id < capture->count; id++)
        drops += tap_drops(capture->taps[id]);
    admin_end(request, false,
              WEFT_TEXT("frames captured: %" PRIu64 ", dropped: %" PRIu64, capture->sent, drops));
}

static void run_capture(struct capture *capture)
{
    struct admin_request *request = capture->request;

    for (unsigned id = 0; id < request->config->group->count; id++) {
        capture->taps[id] = tap_new(&capture->filter, capture->longest);
        capture->count += capture->taps[id] != NULL;

        const int error =
            capture->taps[id] ? visit_reactor(id, tap_attach, capture->taps[id]) : -ENOMEM;

        if (error) {
            admin_say(request, 503, WEFT_TEXT("reactor %u: %s", id, visit_explain(error)));
            return;
        }
    }
    stream(capture);
}

void serve_capture(struct admin_request *request)
{
    static atomic_flag capturing = ATOMIC_FLAG_INIT;
    const uint64_t longest = admin_number(request, "snapshot", 0);
    struct capture *capture =
        calloc(1, sizeof *capture + request->config->group->count * sizeof(struct tap *));

    if (!capture) {
        admin_say(request, 500, "out of memory");
    } else if (!request->config->bypass) {
        admin_say(request, 409, "its traffic goes through the kernel, so tcpdump sees it");
    } else if (!read_filter(&capture->filter, admin_query(request, "filter"))) {
        admin_say(request, 400, "the filter is not up to 1,024 instructions in hexadecimal");
    } else if (atomic_flag_test_and_set(&capturing)) {
        admin_say(request, 409, "another capture is running");
    } else {
        capture->request = request;
        capture->longest = longest ? (uint32_t)MIN(longest, TAP_LONGEST_COPY) : TAP_LONGEST_COPY;
        capture->wanted = admin_number(request, "count", UINT64_MAX);
        run_capture(capture);
        stop_taps(capture);
        for (unsigned id = 0; id < capture->count; id++)
            tap_free(capture->taps[id]);
        atomic_flag_clear(&capturing);
    }
    free(capture);
}
