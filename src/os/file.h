/* Reading the kernel's one-line files under /proc and /sys. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/* Reads the first line into `text`, and returns whether there was one. */
static inline bool file_read(const char *path, char *text, int size)
{
    FILE *file = fopen(path, "re");

    if (!file)
        return false;

    const bool found = fgets(text, size, file) != NULL;

    fclose(file);
    return found;
}
