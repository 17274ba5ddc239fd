/* Leaving while threads still run, which rules out freeing anything, and exit handlers too. */
#pragma once

/*
 * Resets the connections that are open, flushes the log, and exits with 1. Safe in a signal
 * handler.
 */
_Noreturn void exit_at_once(void);
