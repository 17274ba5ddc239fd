/* Files. The working directory must be on a disk's own file system, such as ext4. */
#include <dirent.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "scratch.h"

static int64_t waits(void)
{
    return weft_counter("file_waits");
}

static int count_descriptors(void)
{
    DIR *directory = opendir("/proc/self/fd");
    int count = 0;

    REQUIRE(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

TEST(reads_agree_with_a_model_whatever_is_cached)
{
    enum { ROOM = 3 * MIB };
    uint8_t *model = calloc(1, ROOM);
    uint8_t *bytes = malloc(ROOM);
    weft_file *file = make_file("model", 0);
    uint64_t seed = 7;
    size_t end = 0;

    for (unsigned step = 0; step < 200; step++) {
        const size_t size = 1 + random_below(&seed, (size_t)1 << random_below(&seed, 21));
        const size_t offset = random_below(&seed, ROOM - size);

        if (step % 40 == 39)
            evict(file, 0, 0);
        if (random_below(&seed, 3) == 0) {
            pattern_fill(model + offset, step, size);
            assert_int_equal(weft_file_write(file, model + offset, size, offset, SOON), size);
            end = MAX(end, offset + size);
        } else {
            const size_t expected = offset < end ? MIN(size, end - offset) : 0;

            assert_int_equal(weft_file_read(file, bytes, size, offset, SOON), expected);
            assert_memory_equal(bytes, model + offset, expected);
        }
    }
    assert_int_equal(weft_file_close(file), 0);
    free(model);
    free(bytes);
}

TEST(only_a_read_from_the_disk_waits)
{
    enum { SIZE = 20 * MIB };
    uint8_t *bytes = malloc(SIZE);
    weft_file *file = make_file("cold", SIZE);
    int64_t before = waits();

    assert_int_equal(weft_file_read(file, bytes, SIZE, 0, SOON), SIZE);
    assert_int_equal(waits(), before);
    evict(file, 0, 0);
    memset(bytes, 0, SIZE);
    before = waits();
    assert_int_equal(weft_file_read(file, bytes, SIZE, 0, SOON), SIZE);
    assert_true(waits() > before);
    pattern_check(bytes, 0, SIZE);
    weft_file_close(file);
    free(bytes);
}

TEST(a_file_in_memory_is_read_at_once)
{
    const int fd = memfd_create("test", 0);
    weft_file *file = make_file(WEFT_TEXT("/proc/self/fd/%d", fd), 100);
    const int64_t before = waits();
    uint8_t bytes[200];

    assert_int_equal(weft_file_read(file, bytes, sizeof bytes, 0, SOON), 100);
    pattern_check(bytes, 0, 100);
    assert_int_equal(waits(), before);
    weft_file_close(file);
    close(fd);
}

TEST(a_file_system_that_cannot_say_is_read_off_the_reactor)
{
    weft_file *file = open_file("/proc/self/status", O_RDONLY);
    const int64_t before = waits();
    char text[5];

    assert_int_equal(weft_file_read(file, text, sizeof text, 0, SOON), sizeof text);
    assert_memory_equal(text, "Name:", sizeof text);
    assert_true(waits() > before);
    weft_file_close(file);
}

TEST(the_position_advances_and_appending_appends)
{
    weft_file *file = open_file("journal", O_WRONLY | O_CREAT | O_APPEND);
    char text[8];

    assert_int_equal(weft_file_write(file, "one", 3, WEFT_FILE_POSITION, SOON), 3);
    assert_int_equal(weft_file_write(file, "two", 3, WEFT_FILE_POSITION, SOON), 3);
    assert_int_equal(weft_file_close(file), 0);
    file = open_file("journal", O_RDONLY);
    assert_int_equal(weft_file_read(file, text, 2, WEFT_FILE_POSITION, SOON), 2);
    evict(file, 0, 0);
    assert_int_equal(weft_file_read(file, text + 2, 6, WEFT_FILE_POSITION, SOON), 4);
    assert_memory_equal(text, "onetwo", 6);
    weft_file_close(file);
}

TEST(stat_describes_a_file_and_a_path_alike)
{
    weft_file *file = make_file("described", 1234);
    const struct timespec times[] = {{1, 0}, {1700000000, 123456789}};
    weft_file_info infos[2];
    struct stat about;

    REQUIRE(futimens(weft_file_descriptor(file), times) == 0 && stat("described", &about) == 0);
    assert_int_equal(weft_file_stat(file, &infos[0]), 0);
    assert_int_equal(weft_path_stat("described", &infos[1], SOON), 0);
    for (size_t i = 0; i < COUNT_OF(infos); i++) {
        assert_int_equal(infos[i].size, 1234);
        assert_int_equal(infos[i].modified_ns, 1700000000123456789);
        assert_int_equal(infos[i].changed_ns,
                         about.st_ctim.tv_sec * WEFT_SECOND + about.st_ctim.tv_nsec);
        assert_int_equal(infos[i].device, about.st_dev);
        assert_int_equal(infos[i].inode, about.st_ino);
        assert_int_equal(infos[i].mode, S_IFREG | 0600);
    }
    weft_file_close(file);
}

TEST(each_failure_has_its_own_error)
{
    weft_file *full = open_file("/dev/full", O_WRONLY);
    weft_file *directory = open_file(".", O_RDONLY);
    weft_file *file;
    char byte;

    assert_int_equal(weft_file_write(full, "x", 1, 0, SOON), -ENOSPC);
    assert_int_equal(weft_file_read(full, &byte, 1, 0, SOON), -EBADF);
    assert_int_equal(weft_file_read(directory, &byte, 1, 0, SOON), -EISDIR);
    assert_int_equal(weft_file_read(directory, &byte, 1, -2, SOON), -EINVAL);
    assert_int_equal(weft_file_write(full, "xx", 2, INT64_MAX, SOON), -EINVAL);
    assert_int_equal(weft_file_open(&file, "absent", O_RDONLY, 0, SOON), -ENOENT);
    assert_int_equal(weft_file_open(&file, ".", O_CREAT | O_EXCL, 0600, SOON), -EEXIST);
    assert_int_equal(weft_path_stat("absent", &(weft_file_info){0}, SOON), -ENOENT);
    weft_file_close(full);
    weft_file_close(directory);
}

static int try_beneath(const weft_file *root, const char *path, int flags)
{
    weft_file *file;
    const int error = weft_file_open_beneath(&file, root, path, flags, 0600, SOON);

    return error ? error : weft_file_close(file);
}

TEST(nothing_outside_the_root_opens)
{
    static const struct {
        const char *path;
        int result;
    } cases[] = {{"inner/page", 0},
                 {"inner/../inner/page", 0},
                 {"inward", 0},
                 {"fifo", 0},
                 {"../secret", -EXDEV},
                 {"outward", -EXDEV},
                 {"absolute", -EXDEV},
                 {"/dev/null", -EXDEV},
                 {"inner/../../secret", -EXDEV},
                 {"absent", -ENOENT},
                 {"", -ENOENT},
                 {"inner/page/more", -ENOTDIR},
                 {"loop", -ELOOP}};

    REQUIRE(mkdir("root", 0700) == 0 && mkdir("root/inner", 0700) == 0 &&
            mkfifo("root/fifo", 0600) == 0 && symlink("inner/page", "root/inward") == 0 &&
            symlink("../secret", "root/outward") == 0 &&
            symlink("/dev/null", "root/absolute") == 0 && symlink("loop", "root/loop") == 0);
    weft_file_close(make_file("secret", 1));

    weft_file *root = open_file("root", O_RDONLY | O_DIRECTORY);

    assert_int_equal(try_beneath(root, "inner/page", O_WRONLY | O_CREAT), 0);
    assert_int_equal(try_beneath(root, "../made", O_WRONLY | O_CREAT), -EXDEV);
    /* The second time, each path is cached. */
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++)
        assert_int_equal(try_beneath(root, cases[i / 2].path, O_RDONLY), cases[i / 2].result);

    const int64_t before = waits();

    assert_int_equal(try_beneath(root, "inner/page", O_RDONLY), 0);
    assert_int_equal(try_beneath(root, "absent", O_RDONLY), -ENOENT);
    assert_int_equal(waits(), before);
    assert_int_equal(try_beneath(root, "never asked for", O_RDONLY), -ENOENT);
    assert_int_equal(waits(), before + 1);
    weft_file_close(root);
}

static int write_and_close_when_cancelled(void *file)
{
    weft_cancel(weft_self());
    assert_int_equal(weft_file_write(file, "x", 1, 0, SOON), -ECANCELED);
    return weft_file_close(file);
}

TEST(a_cancelled_fiber_writes_nothing_and_still_closes)
{
    weft_file *file = make_file("untouched", 0);
    const int fd = weft_file_descriptor(file);
    weft_file_info info;

    assert_int_equal(join(spawn(write_and_close_when_cancelled, file)), 0);
    assert_int_equal(fcntl(fd, F_GETFD), -1);
    assert_int_equal(weft_path_stat("untouched", &info, SOON), 0);
    assert_int_equal(info.size, 0);
}

static int race_deadlines(void *argument)
{
    uint64_t seed = *(const uint64_t *)argument;

    for (unsigned i = 0; i < 50; i++) {
        uint8_t bytes[4096];
        weft_file *file;
        ssize_t result = weft_file_open(&file, "raced", O_RDWR, 0,
                                        weft_after(random_below(&seed, 400 * WEFT_MICROSECOND)));

        if (result == 0) {
            posix_fadvise(weft_file_descriptor(file), 0, 0, POSIX_FADV_DONTNEED);
            result = weft_file_read(file, bytes, sizeof bytes, 0,
                                    weft_after(random_below(&seed, 100 * WEFT_MICROSECOND)));
            assert_int_equal(weft_file_close(file), 0);
        }
        if (result > 0)
            pattern_check(bytes, 0, sizeof bytes);
        else
            assert_int_equal(result, -ETIMEDOUT);
        /* The kernel must be done with the buffer. */
        memset(bytes, 0, sizeof bytes);
        weft_sleep(50 * WEFT_MICROSECOND);
        assert_memory_equal(bytes, (uint8_t[sizeof bytes]){0}, sizeof bytes);
    }
    return 0;
}

TEST(short_deadlines_leak_no_descriptor_and_no_buffer)
{
    weft_file *file = make_file("raced", 4096);
    uint64_t seeds[16];
    weft_fiber *fibers[COUNT_OF(seeds)];

    evict(file, 0, 0);
    weft_file_close(file);

    const int before = count_descriptors();

    for (size_t i = 0; i < COUNT_OF(seeds); i++) {
        seeds[i] = i << 32;
        fibers[i] = spawn(race_deadlines, &seeds[i]);
    }
    for (size_t i = 0; i < COUNT_OF(seeds); i++)
        join(fibers[i]);
    assert_true(count_descriptors() <= before);
}

TEST(a_file_for_reading_is_closed_in_the_background)
{
    weft_file *file = open_file("/dev/null", O_RDONLY);
    const int fd = weft_file_descriptor(file);

    assert_int_equal(weft_file_close(file), 0);
    for (const weft_time deadline = SOON; fcntl(fd, F_GETFD) >= 0; weft_sleep(WEFT_MILLISECOND))
        assert_true(weft_now() < deadline);
}

static int read_all_of(void *file)
{
    uint8_t bytes[5000];

    assert_int_equal(weft_file_read(file, bytes, sizeof bytes, 0, SOON), sizeof bytes);
    pattern_check(bytes, 0, sizeof bytes);
    return 0;
}

TEST(every_reactor_and_the_pool_share_a_file)
{
    weft_file *file = make_file("shared", 5000);

    evict(file, 0, 0);
    assert_int_equal(weft_call_on_all(read_all_of, file, NULL, SOON), 0);
    evict(file, 0, 0);
    assert_int_equal(weft_offload(read_all_of, file, NULL, SOON), 0);
    weft_file_close(file);
}

enum { MORE_THAN_A_PIPE = 300 * KIB };

static int fill_fifo(void *file)
{
    uint8_t *bytes = pattern_fill(malloc(MORE_THAN_A_PIPE), 0, MORE_THAN_A_PIPE);
    const ssize_t count = weft_file_write(file, bytes, MORE_THAN_A_PIPE, WEFT_FILE_POSITION, SOON);

    free(bytes);
    return (int)count;
}

static int read_briefly(void *file)
{
    return (int)weft_file_read(file, &(char){0}, 1, WEFT_FILE_POSITION, BRIEFLY);
}

TEST(a_fifo_makes_both_ends_wait)
{
    static uint8_t sent[MORE_THAN_A_PIPE];
    static uint8_t got[MORE_THAN_A_PIPE];

    REQUIRE(mkfifo("queue", 0600) == 0);

    weft_file *reading = open_file("queue", O_RDONLY);
    weft_file *writing = open_file("queue", O_WRONLY);
    int on_pool;

    assert_int_equal(read_briefly(reading), -ETIMEDOUT);
    assert_int_equal(weft_offload(read_briefly, reading, &on_pool, SOON), 0);
    assert_int_equal(on_pool, -ETIMEDOUT);

    weft_fiber *writer = spawn(fill_fifo, writing);

    assert_int_equal(weft_join(writer, NULL, weft_after(20 * WEFT_MILLISECOND)), -ETIMEDOUT);
    assert_int_equal(weft_file_read(reading, got, sizeof got, WEFT_FILE_POSITION, SOON),
                     sizeof got);
    assert_int_equal(join(writer), sizeof got);
    assert_memory_equal(got, pattern_fill(sent, 0, sizeof sent), sizeof got);
    weft_file_close(writing);
    assert_int_equal(weft_file_read(reading, got, 1, WEFT_FILE_POSITION, SOON), 0);
    weft_file_close(reading);
}

TEST(a_write_that_raises_a_signal_gives_its_error_instead)
{
    struct rlimit limit;

    REQUIRE(mkfifo("deserted", 0600) == 0 && getrlimit(RLIMIT_FSIZE, &limit) == 0);

    weft_file *reading = open_file("deserted", O_RDONLY);
    weft_file *writing = open_file("deserted", O_WRONLY);
    weft_file *limited = make_file("limited", 0);

    weft_file_close(reading);
    assert_int_equal(weft_wait_fd(weft_file_descriptor(writing), 0, SOON), POLLERR);
    assert_int_equal(weft_file_write(writing, "x", 1, WEFT_FILE_POSITION, SOON), -EPIPE);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, limit.rlim_max}) == 0);
    assert_int_equal(weft_file_write(limited, "x", 1, MIB, SOON), -EFBIG);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    weft_file_close(writing);
    weft_file_close(limited);
}

static void try_stat(void *error, int result)
{
    *(int *)error = weft_path_stat(".", &(weft_file_info){0}, 0);
}

TEST(a_continuation_can_try_a_call_with_a_deadline_that_has_passed)
{
    int error = 0;

    weft_continue(weft_then(try_stat, &error, NULL), 0);
    assert_int_equal(error, -ETIMEDOUT);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_agree_with_a_model_whatever_is_cached),
        cmocka_unit_test(only_a_read_from_the_disk_waits),
        cmocka_unit_test(a_file_in_memory_is_read_at_once),
        cmocka_unit_test(a_file_system_that_cannot_say_is_read_off_the_reactor),
        cmocka_unit_test(the_position_advances_and_appending_appends),
        cmocka_unit_test(stat_describes_a_file_and_a_path_alike),
        cmocka_unit_test(each_failure_has_its_own_error),
        cmocka_unit_test(nothing_outside_the_root_opens),
        cmocka_unit_test(a_cancelled_fiber_writes_nothing_and_still_closes),
        cmocka_unit_test(short_deadlines_leak_no_descriptor_and_no_buffer),
        cmocka_unit_test(a_file_for_reading_is_closed_in_the_background),
        cmocka_unit_test(every_reactor_and_the_pool_share_a_file),
        cmocka_unit_test(a_fifo_makes_both_ends_wait),
        cmocka_unit_test(a_write_that_raises_a_signal_gives_its_error_instead),
        cmocka_unit_test(a_continuation_can_try_a_call_with_a_deadline_that_has_passed),
    };

    scratch_enter();
    return run_in_runtime(argc, argv, tests, COUNT_OF(tests));
}
