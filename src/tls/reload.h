/* Reloading the files of every weft_tls, for SIGHUP. */
#pragma once

#include "os/counters.h"

/* It reads files, so it is not for a reactor. Logs each result, and adds it to `counters`. */
void tls_reload_all(struct counters *counters);
