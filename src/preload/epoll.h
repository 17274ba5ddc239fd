/*
 * epoll. A set's members are in the kernel's set, but for those on the stack, which are in a ready
 * list here. A socket that may yet move is in the kernel's set, and is remembered too.
 */
#pragma once

#include "preload/file.h"

/* These two take the lock, and return as the system calls do, or FOR_KERNEL. */
int epoll_control(int set_fd, int operation, int fd, struct epoll_event *event);
int epoll_collect(int set_fd, struct epoll_event *events, int most, weft_time deadline);

/* Wakes all that wait for the file, directly or through a set. */
void epoll_notify(struct file *file, uint32_t events);

/* The file has moved to the stack or off it. */
void epoll_follow_move(struct file *file);

/* Its last descriptor has closed. */
void epoll_forget(struct file *file);

/* file_prepare for each member. */
weft_time epoll_prepare_members(struct file *set);

bool epoll_has_events(struct file *set);
