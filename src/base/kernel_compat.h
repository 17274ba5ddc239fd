/* Constants of kernels newer than the oldest headers that Weft builds with. Each use is probed. */
#pragma once

#include <sys/mman.h>

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102 /* Linux 6.13 */
#endif
