/* Telling faults from a socket's counts, and from nothing that a healthy socket does. */
#include "support/support.h"
#include "xdp/health.h"
#include "xdp/queue.h"

static struct health health;
static struct health_sample sample;

static void begin(void)
{
    health = (struct health){0};
    sample = (struct health_sample){.has_link = true};
    /* Just short of wrapping round. */
    sample.arrived = sample.redirected = sample.submitted = sample.taken = UINT32_MAX - 1;
    assert_int_equal(health_judge(&health, &sample), FAULT_NONE);
}

static void expect_after(unsigned quiet_samples, enum fault fault)
{
    for (unsigned i = 0; i < quiet_samples; i++)
        assert_int_equal(health_judge(&health, &sample), FAULT_NONE);
    assert_int_equal(health_judge(&health, &sample), fault);
}

TEST(frames_that_are_redirected_and_never_arrive_are_deafness)
{
    begin();
    sample.redirected++;
    expect_after(10, FAULT_NONE);
    sample.redirected++;
    expect_after(1, FAULT_DEAF);
}

TEST(frames_that_are_not_taken_are_a_fault_only_with_a_link)
{
    begin();
    sample.has_link = false;
    sample.submitted += 3;
    expect_after(10, FAULT_NONE);
    sample.has_link = true;
    expect_after(2, FAULT_STUCK);
}

TEST(long_frames_must_be_lost_again_and_again)
{
    begin();
    for (unsigned i = 0; i < 5; i++) {
        sample.overlong += 1000;
        expect_after(60, FAULT_NONE);
    }
    for (unsigned i = 0; i < 3; i++) {
        sample.cut++;
        expect_after(0, i < 2 ? FAULT_NONE : FAULT_CUT);
    }
}

TEST(a_socket_that_is_always_one_sample_behind_is_healthy)
{
    unsigned seed = 1;

    begin();
    for (unsigned i = 0; i < 10000; i++) {
        sample.arrived = sample.redirected;
        sample.taken = sample.submitted;
        sample.redirected += (unsigned)rand_r(&seed) % 4;
        sample.submitted += (unsigned)rand_r(&seed) % 4;
        expect_after(0, FAULT_NONE);
    }
}

/* With plain memory in the kernel's place. Returns how many were counted as cut. */
static uint32_t receive_ipv4(uint32_t frame_size, uint16_t packet_size)
{
    static struct xdp_device device;
    static struct xdp_queue queue;
    static uint8_t memory[LARGE_CHUNK_SIZE];
    static struct frame frame;
    static uint8_t with_kernel;
    static struct xdp_desc descriptor;
    static uint32_t one;
    static uint32_t zeros[4];
    struct ether_header *ether = (struct ether_header *)memory;
    struct frame *received;

    one = 1;
    memset(zeros, 0, sizeof zeros);
    descriptor.len = frame_size;
    ether->type = htons(ETHER_TYPE_IPV4);
    ((struct ipv4_header *)(ether + 1))->total_size = htons(packet_size);
    queue = (struct xdp_queue){
        .device = &device,
        .memory.base = memory,
        .with_kernel = &with_kernel,
        .chunk_shift = 12,
        .frame_capacity = 1540,
        .frames = &frame,
        .count = 1,
        .sockets[0] =
            {.receive = {.size = 1, .producer = &one, .consumer = zeros, .ring = &descriptor},
             .fill = {.producer = zeros + 1, .consumer = zeros + 2, .flags = zeros + 3}},
    };
    assert_int_equal(xdp_queue_ops.receive(&queue.packet, &received, 1), 1);
    return queue.cut_frames;
}

TEST(a_frame_is_cut_if_it_ends_at_a_whole_kib_before_its_packet_does)
{
    assert_int_equal(receive_ipv4(1024, 1500), 1);
    assert_int_equal(receive_ipv4(1024, 1010), 0);
    assert_int_equal(receive_ipv4(1000, 1500), 0);
    assert_int_equal(receive_ipv4(1024, 9000), 0); /* no frame of Weft's would hold it */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frames_that_are_redirected_and_never_arrive_are_deafness),
        cmocka_unit_test(frames_that_are_not_taken_are_a_fault_only_with_a_link),
        cmocka_unit_test(long_frames_must_be_lost_again_and_again),
        cmocka_unit_test(a_socket_that_is_always_one_sample_behind_is_healthy),
        cmocka_unit_test(a_frame_is_cut_if_it_ends_at_a_whole_kib_before_its_packet_does),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
