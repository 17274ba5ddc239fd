/* The process's signals while the runtime runs. Only the main thread makes these calls. */
#pragma once

/*
 * Calls `stop` at SIGINT and SIGTERM, and `reload` at SIGHUP unless the program has its own use for
 * that. Both run as signal handlers. Also undoes the mask and the dispositions that the process
 * inherited, so call it before any thread starts.
 */
void signals_take(void (*stop)(int), void (*reload)(int));

/* Puts back the dispositions that signals_take found. A forked child may call it too. */
void signals_restore(void);
