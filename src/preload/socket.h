/*
 * Sockets. The functions named socket_* take the lock, and may wait. The rest are called with the
 * lock, and never wait. All return a negative errno on failure, and many may return FOR_KERNEL.
 */
#pragma once

#include "preload/file.h"

#define READABLE (EPOLLIN | EPOLLRDNORM)
#define WRITABLE (EPOLLOUT | EPOLLWRNORM)

/* A read or a write, which may take several attempts. */
struct transfer {
    struct msghdr *message;
    int flags;
    size_t size;
    size_t done;
};

/* socket.c */

/* Begins to track what `socket` has returned, if it is TCP or UDP. */
void socket_created(int fd, int family, int type, int protocol);
ssize_t socket_receive(int fd, struct msghdr *message, int flags);
ssize_t socket_send(int fd, const struct msghdr *message, int flags);
ssize_t socket_send_file(int fd, int source, off_t *offset, size_t size);
int socket_accept(int fd, struct sockaddr *peer, socklen_t *size, int flags);
int socket_connect(int fd, const struct sockaddr *to, socklen_t size);

/*
 * Calls `act` with the lock, if the descriptor has a record. A connection that a parent process
 * has is first claimed.
 */
int socket_act(int fd, int (*act)(struct file *file, int fd, void *arg), void *arg);

/* As the socket's family has it: IPv4 is mapped on an IPv6 socket. Cut to *size, which it sets. */
void address_export(const struct file *file, const weft_address *address, void *out,
                    socklen_t *size);

/* Returns whether it is a whole address of the socket's family. */
bool address_import(const struct file *file, weft_address *out, const void *address,
                    socklen_t size);
bool address_is_host_only(const weft_address *address);

/* stream.c */

/* Makes the connection the file's, with the options that the kernel socket has. */
void stream_attach(struct file *file, weft_conn *conn);
uint32_t stream_events(struct file *file);
size_t stream_unread(const struct file *file);
ssize_t stream_receive(struct file *file, struct transfer *transfer);
ssize_t stream_send(struct file *file, struct transfer *transfer);

/* How much a write could queue now, or why it would fail. */
ssize_t stream_room(struct file *file);

/* After anything is queued. If that leaves it unwritable, it asks to hear when there is room. */
void stream_note_output(struct file *file);
int stream_shutdown(struct file *file, int how);
void stream_close(struct file *file, bool reset);

/* The connection's error the first time, and otherwise 0. */
int stream_take_error(struct file *file);

/* Whether it has failed, or both sides have ended it. */
bool stream_is_over(const struct file *file);

/* listener.c */

int listener_bind(struct file *file, int fd, const struct sockaddr *address, socklen_t size);
int listener_listen(struct file *file, int fd, int backlog);
int listener_open_on_stack(struct file *file);
int listener_accept(struct file *file, struct sockaddr *peer, socklen_t *size, int flags);

/* connect.c */

/* Returns -EAGAIN while the handshake is under way. */
int connect_begin(struct file *file, int fd, const struct sockaddr *to, socklen_t size);
int connect_finish(struct file *file);

/* Starts the stack if that may be of use, and returns whether the address is for it. */
bool stack_reaches(const weft_address *address);

/* datagram.c */

int datagram_open_on_stack(struct file *file);
int datagram_connect(struct file *file, int fd, const struct sockaddr *to, socklen_t size);
uint32_t datagram_events(struct file *file);
ssize_t datagram_receive(struct file *file, struct transfer *transfer);
ssize_t datagram_send(struct file *file, int fd, const struct transfer *transfer);

/* The size of the next datagram from the stack, or FOR_KERNEL. */
int datagram_next_size(struct file *file);

/* options.c */

int options_set(struct file *file, int fd, int level, int name, const void *value, socklen_t size);
int options_get(struct file *file, int level, int name, void *value, socklen_t *size);

/* Gives an accepted connection's kernel socket the listener's options. */
void options_inherit(struct file *file, const struct file *listener);
void options_for_stack(const struct file *file, int fd, struct socket_options *out);
void options_apply(struct file *file, int fd);
