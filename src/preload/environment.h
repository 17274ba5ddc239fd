/* How `weft run` gives its options to the library: names and values in turn, one a line. */
#pragma once

#define PRELOAD_VARIABLE "WEFT_PRELOAD_SETTINGS"

enum { MAX_PRELOAD_SETTINGS = 128 };
