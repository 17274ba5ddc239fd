/* For tests of files: a directory that is the working one, and is removed at exit. */
#pragma once

#include <ftw.h>
#include <unistd.h>

#include "support/in_runtime.h"

static char scratch[] = "weft-test-XXXXXX";

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *walk)
{
    return remove(path);
}

static void scratch_remove(void)
{
    if (chdir("..") == 0)
        nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static inline void scratch_enter(void)
{
    if (!mkdtemp(scratch) || chdir(scratch) < 0 || atexit(scratch_remove) != 0)
        abort();
}

static inline weft_file *open_file(const char *path, int flags)
{
    weft_file *file;

    REQUIRE(weft_file_open(&file, path, flags, 0600, SOON) == 0);
    return file;
}

/* Open for reading and writing, and full of the test pattern. */
static inline weft_file *make_file(const char *path, size_t size)
{
    weft_file *file = open_file(path, O_RDWR | O_CREAT | O_TRUNC);
    uint8_t *bytes = pattern_fill(malloc(size + 1), 0, size);

    assert_int_equal(weft_file_write(file, bytes, size, 0, SOON), size);
    free(bytes);
    return file;
}

/* Drops a range from the page cache. A `size` of 0 reaches to the end. */
static inline void evict(const weft_file *file, off_t offset, off_t size)
{
    assert_int_equal(weft_file_sync(file, SOON), 0);
    assert_int_equal(posix_fadvise(weft_file_descriptor(file), offset, size, POSIX_FADV_DONTNEED),
                     0);
}
