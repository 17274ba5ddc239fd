/*
 * fork. The stack stays with the parent, which keeps each connection open for as long as the child
 * has it, as the kernel would. Only a socket that the child really uses is moved: a connection to a
 * relay, and a listener or a UDP socket to the kernel. So a fork that saves a snapshot moves none.
 */
#pragma once

#include "preload/file.h"

void fork_watch(void);

/* In a child, for a file that is IN_PARENT. The first waits for the parent to move it. */
void fork_claim(struct file *file);
void fork_release(struct file *file);

/* After a turn: acts on what the children have asked. */
void fork_serve_children(void);

/* As the stack stops. */
void fork_drop_children(void);
