/* What people type, and what the kernel's files say: values, addresses, CPU lists and quotas. */
#include <ftw.h>
#include <sys/stat.h>
#include <weft/weft.h>

#include <time.h>

#include "os/date.h"
#include "os/topology.h"
#include "runtime/cpus.h"
#include "support/support.h"

TEST(durations_take_units_in_any_case)
{
    const struct {
        const char *text;
        weft_time value;
    } cases[] = {
        {"10s", 10 * WEFT_SECOND}, {"10", 10 * WEFT_SECOND},    {"1.5 S", 1500 * WEFT_MILLISECOND},
        {"200us", 200000},         {"2min", 120 * WEFT_SECOND}, {"0", 0},
        {".5ms", 500000},          {"1h", 3600 * WEFT_SECOND}};
    const char *wrong[] = {"",     "-1s",  "s",     "1x",  "1e3",
                           "0x10", "1,5s", "1.2.3", "inf", "99999999999999999999"};
    weft_time value;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_null(weft_parse_duration(cases[i].text, &value));
        assert_int_equal(value, cases[i].value);
    }
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_non_null(weft_parse_duration(wrong[i], &value));
}

TEST(counts_are_decimal_and_sizes_binary)
{
    uint64_t value;

    assert_null(weft_parse_count("1.1k", &value));
    assert_int_equal(value, 1100);
    assert_null(weft_parse_size("4 MiB", &value));
    assert_int_equal(value, 4 << 20);
    assert_null(weft_parse_size("64KB", &value));
    assert_int_equal(value, 65536);
    assert_non_null(weft_parse_count("0", &value));
    assert_non_null(weft_parse_count("1.5", &value));
}

TEST(addresses_come_back_in_plain_form)
{
    const char *cases[][2] = {{"127.0.0.1:80", "127.0.0.1:80"},
                              {" LocalHost:8080\r\n", "127.0.0.1:8080"},
                              {":0", "0.0.0.0:0"},
                              {"[::1]:65535", "[::1]:65535"},
                              {"[2001:DB8::0:1]:1", "[2001:db8::1]:1"},
                              {"[::ffff:192.0.2.1]:9", "192.0.2.1:9"},
                              {"[fe80::1%lo]:7", "[fe80::1%lo]:7"}};
    const char *wrong[] = {"",
                           "80",
                           "127.0.0.1",
                           "127.0.0.1:",
                           ":65536",
                           ":-1",
                           ":8o",
                           "::1:80",
                           "[::1]",
                           "[]:1",
                           "1.2.3:4",
                           "unix:/a",
                           "http://127.0.0.1:80"};
    char text[WEFT_ADDRESS_TEXT_SIZE];
    weft_address address;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(weft_address_parse(&address, cases[i][0]), 0);
        assert_string_equal(weft_address_format(&address, text), cases[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_int_equal(weft_address_parse(&address, wrong[i]), -EINVAL);
}

TEST(cpu_lists_take_ranges_and_spaces)
{
    const char *wrong[] = {"", "a", "1-", "-1", "3-2", "1,", "1024", "1 2"};
    cpu_set_t set;

    assert_null(cpus_parse("2 - 5, 8", &set));
    assert_int_equal(CPU_COUNT(&set), 5);
    assert_true(CPU_ISSET(2, &set) && CPU_ISSET(5, &set) && CPU_ISSET(8, &set));
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        assert_non_null(cpus_parse(wrong[i], &set));
}

static void put_file(const char *root, const char *name, const char *text)
{
    char path[512];

    weft_format(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }

    FILE *file = fopen(path, "w");

    REQUIRE(file);
    fputs(text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    return remove(path);
}

TEST(the_tightest_quota_up_the_hierarchy_counts)
{
    char root[] = "/tmp/weft-quota-XXXXXX";

    REQUIRE(mkdtemp(root));
    put_file(root, "proc/self/cgroup", "3:cpu,cpuacct:/docker/abc\n0::/a/b\n");
    put_file(root, "sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
    put_file(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put_file(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(cpus_quota(root), 0);
    put_file(root, "sys/fs/cgroup/a/cpu.max", "250000 100000\n");
    assert_int_equal(cpus_quota(root), 3);
    put_file(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    assert_int_equal(cpus_quota(root), 1);
    nftw(root, remove_entry, 8, FTW_DEPTH);
}

TEST(queues_are_matched_to_cpus_by_their_interrupts_names)
{
    const char *irqs[][2] = {{"eth0-TxRx-0\n", "7\n"},
                             {"mlx5_comp1@pci:0000:3b:00.0\n", "3-4\n"},
                             {"virtio1-input.3\n", "12\n"},
                             {"virtio1-output.2\n", "5\n"},
                             {"mlx5_async2@pci:0000:3b:00.0\n", "5\n"},
                             {"eth0-TxRx-9\n", "5\n"}};
    const int expected[] = {7, 3, -1, 12};
    char root[] = "/tmp/weft-topology-XXXXXX";
    char list[16];
    int cpus[4];

    REQUIRE(mkdtemp(root));
    for (size_t i = 0; i < COUNT_OF(irqs); i++) {
        put_file(root, WEFT_TEXT("sys/class/net/eth0/device/msi_irqs/%zu", 40 + i), "msix\n");
        put_file(root, WEFT_TEXT("sys/kernel/irq/%zu/actions", 40 + i), irqs[i][0]);
        put_file(root, WEFT_TEXT("proc/irq/%zu/effective_affinity_list", 40 + i), irqs[i][1]);
    }
    topology_queue_cpus(root, "eth0", cpus, COUNT_OF(cpus));
    assert_memory_equal(cpus, expected, sizeof cpus);

    put_file(root, "sys/bus/pci/devices/0000:3b:00.0/local_cpulist", "0-7,16-23\n");
    assert_true(topology_local_cpus(root, "3b:00.0,rxq_cqe_comp_en=0", list, sizeof list));
    assert_string_equal(list, "0-7,16-23");
    assert_false(topology_local_cpus(root, "eth0", list, sizeof list));
    nftw(root, remove_entry, 8, FTW_DEPTH);
}

TEST(dates_are_those_of_libc)
{
    for (time_t seconds = 0; seconds < (time_t)86400 * 365 * 450; seconds += 86400 - 7) {
        char own[DATE_SIZE + 1];
        char expected[DATE_SIZE + 1];

        date_format(own, (uint64_t)seconds);
        strftime(expected, sizeof expected, "%a, %d %b %Y %T GMT", gmtime(&seconds));
        assert_string_equal(own, expected);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_take_units_in_any_case),
        cmocka_unit_test(counts_are_decimal_and_sizes_binary),
        cmocka_unit_test(addresses_come_back_in_plain_form),
        cmocka_unit_test(cpu_lists_take_ranges_and_spaces),
        cmocka_unit_test(the_tightest_quota_up_the_hierarchy_counts),
        cmocka_unit_test(queues_are_matched_to_cpus_by_their_interrupts_names),
        cmocka_unit_test(dates_are_those_of_libc),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
