/* Topping up an AF_XDP fill ring, with plain memory in the kernel's place. */
#include "support/support.h"
#include "xdp/queue.h"

enum { RING = 256, KEPT = 64, FRAMES = 2 * RING };

TEST(receiving_never_takes_the_frames_that_are_kept_to_answer_with)
{
    static struct frame frames[FRAMES];
    static struct frame *unused[FRAMES];
    static uint64_t addresses[RING];
    static uint8_t with_kernel[FRAMES];

    for (size_t i = 0; i < FRAMES; i++)
        unused[i] = &frames[i];
    for (size_t count = 0; count <= FRAMES; count++) {
        uint32_t filled = 0;
        uint32_t taken = 0;
        struct xdp_socket socket = {.fill = {.mask = RING - 1,
                                             .size = RING,
                                             .producer = &filled,
                                             .consumer = &taken,
                                             .ring = addresses}};
        struct xdp_queue queue = {.with_kernel = with_kernel,
                                  .frame_size = CHUNK_SIZE,
                                  .frames = frames,
                                  .free = unused,
                                  .free_count = count,
                                  .transmit_ring = KEPT};

        xdp_refill(&queue, &socket);
        assert_int_equal(filled, count > KEPT ? MIN(count - KEPT, RING) : 0);
        assert_int_equal(queue.free_count, count - filled);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(receiving_never_takes_the_frames_that_are_kept_to_answer_with)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
