/* What systemd is told, if it started the process. The main thread calls these. */
#pragma once

#include <weft/time.h>

/* Feeds the watchdog from the monitor, except while a reactor is stalled. */
void notices_start(void);
void notices_stop(void);

void notices_say_ready(void);

/* Asks for `longest` to stop in. */
void notices_say_stopping(weft_time longest);
