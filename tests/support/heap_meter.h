/* Counts what the program and the library take from malloc and mmap, by the linker's --wrap. */
#pragma once

#include <stddef.h>

size_t heap_in_use(void);
