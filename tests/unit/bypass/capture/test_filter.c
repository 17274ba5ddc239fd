/* The filter machine, against libpcap's own. */
#include <pcap/pcap.h>

#include "bypass/capture/filter.h"
#include "support/support.h"

static struct filter filter;

/* Likely to get past a filter's first tests. It is on the heap, so that ASan sees its end. */
static uint8_t *random_frame(uint64_t *seed, uint32_t size)
{
    static const uint8_t likely_bytes[] = {0, 0, 0, 1, 6, 17, 58, 80};
    static const uint8_t types[][3] = {
        {8, 0, 0x45}, {8, 0, 0x46}, {0x86, 0xdd, 0x60}, {8, 6, 0}, {0x81, 0, 0}};
    uint8_t whole[128];
    uint8_t *frame = malloc(size + !size);

    for (size_t i = 0; i < sizeof whole; i++)
        whole[i] = random_below(seed, 4) ? likely_bytes[random_below(seed, sizeof likely_bytes)]
                                         : (uint8_t)random_next(seed);
    memcpy(whole + 12, types[random_below(seed, COUNT_OF(types))], sizeof *types);
    REQUIRE(frame);
    return memcpy(frame, whole, size);
}

TEST(compiled_filters_take_what_libpcap_takes)
{
    static const char *const expressions[] = {
        "tcp port 80",
        "udp and not port 80",
        "icmp or icmp6 or arp",
        "vlan",
        "net 0.0.0.0/8",
        "greater 100",
        "portrange 1-80",
        "tcp[tcpflags] & (tcp-syn|tcp-fin) != 0",
        "ip[2:2] - ((ip[0] & 0xf) << 2) - ((tcp[12] & 0xf0) >> 2) > 80",
        "ether[20] * ether[21] + 3 >= ether[22:2] / ether[24]",
        "(ether[20:4] % ether[25]) ^ 1 == ether[26] | ether[27]",
        "(ether[20] << ether[21]) > (-ether[22:4] >> ether[26])",
        "ether[ether[20:4]] == 0",
    };
    pcap_t *compiler = pcap_open_dead(DLT_EN10MB, UINT16_MAX);
    uint64_t seed = 1;

    for (size_t i = 0; i < 2 * COUNT_OF(expressions); i++) {
        struct bpf_program program;
        unsigned taken = 0;

        REQUIRE(pcap_compile(compiler, &program, expressions[i / 2], (int)(i % 2), 0) == 0);
        filter.count = program.bf_len;
        memcpy(filter.steps, program.bf_insns, filter.count * sizeof *filter.steps);
        for (int round = 0; round < 5000; round++) {
            const uint32_t size = random_below(&seed, 129);
            const uint32_t whole_size = size + random_below(&seed, 2) * 1000;
            uint8_t *frame = random_frame(&seed, size);
            const bool takes = filter_takes(&filter, frame, size, whole_size);

            if (takes != (bpf_filter(program.bf_insns, frame, whole_size, size) != 0))
                fail_msg("%s, in round %d", expressions[i / 2], round);
            taken += takes;
            free(frame);
        }
        assert_in_range(taken, 1, 4999);
        pcap_freecode(&program);
    }
    pcap_close(compiler);
}

TEST(any_program_ends_and_stays_in_bounds)
{
    uint64_t seed = 2;
    unsigned taken = 0;

    for (int round = 0; round < 50000; round++) {
        const uint32_t size = random_below(&seed, 65);
        uint8_t *frame = random_frame(&seed, size);

        filter.count = random_below(&seed, 12);
        for (size_t i = 0; i < filter.count; i++)
            filter.steps[i] = (struct sock_filter){
                (uint16_t)random_below(&seed, 256), (uint8_t)random_below(&seed, 4),
                (uint8_t)random_below(&seed, 4), random_below(&seed, 80) - 8};
        taken += filter_takes(&filter, frame, size, size);
        free(frame);
    }
    assert_in_range(taken, 1000, 49000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(compiled_filters_take_what_libpcap_takes),
        cmocka_unit_test(any_program_ends_and_stays_in_bounds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
