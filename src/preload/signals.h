/*
 * The program's signal handlers run behind one of this library's. That lets a signal end a wait
 * that spins, and keeps a handler from running, or jumping away, while its thread holds the lock.
 */
#pragma once

/* From now on, SIGTERM, SIGINT and SIGHUP stop the stack before their default action. */
void signals_catch_endings(void);
