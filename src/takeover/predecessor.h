/* The new process's side of a takeover. */
#pragma once

#include "takeover/takeover.h"

/* `on_found` is called, on the borrower's thread, once there is a predecessor. */
void predecessor_begin(const struct takeover_config *config, void (*on_found)(void));

/* The connection, only to poll for its end; or -1. */
int predecessor_channel(void);

/* Takes charge of all that was borrowed. Nothing is borrowed afterwards. */
void predecessor_inherit(void);
void predecessor_dismiss(void);

/* Closes the connection. */
void predecessor_forget(void);
