/*
 * Options for connections, listeners and UDP sockets, and sockets that were made elsewhere.
 * docs/guide/sockets.md has examples.
 *
 * Each call logs why it refuses an option. It returns -EINVAL for a bad value, -ENODEV for an
 * unknown interface, and -ENOTSUP for an option that the socket or its driver cannot take.
 */
#pragma once

#include <weft/server.h>

WEFT_BEGIN_API

/* A field of 0 changes nothing, so these two take an open connection back to the default. */
#define WEFT_DSCP_ZERO 64
#define WEFT_NO_PACING_LIMIT UINT64_MAX

/* Any field that is 0 or NULL is the default. UDP takes only those that are marked. */
typedef struct weft_socket_options {
    /* These four cannot change once the socket is open. */

    /* Connect only: "ip", "ip:port" or ":port". Default: by the route, and any free port. */
    const char *source;
    /* UDP too. The name of the only interface to use. Default: any. */
    const char *interface;
    /*
     * Listen only: how many handshakes may be unfinished before SYN cookies are used, and how many
     * connections may wait for weft_accept. Default: the driver's limit, and 4,096.
     */
    unsigned backlog;
    /* The largest segment in either direction, from 88 to 32,767. Default: by the MTU. */
    unsigned mss;

    /* UDP too. From 1 to 63, or WEFT_DSCP_ZERO. Default: 0. */
    unsigned dscp;
    /* UDP too, but not to groups. The TTL or hop limit, up to 255. Default: the route's. */
    unsigned ttl;
    /* "cubic", "newreno", "bbr", or another that a kernel has. Default: the driver's. */
    const char *congestion;
    /* The most to send, in bytes a second. Default: no limit. */
    uint64_t pacing_rate;
    /*
     * Writes wait while this many bytes are unsent. It is rounded up to a power of two, from 16 KiB
     * to 1 GiB. Default: 256 KiB.
     */
    size_t send_queue;
    /*
     * UDP too. The most memory for input that waits to be read, up to 1 GiB. A connection may hold
     * 256 KiB whatever this says. Default: the driver's.
     */
    size_t receive_queue;

    /*
     * weft_server_start_with only. Each connection must begin with a PROXY protocol header, of
     * version 1 or 2, whose addresses weft_peer_address and weft_local_address then give. A client
     * can claim any address, so only the proxy must be able to connect. Default: no header.
     */
    bool proxy_protocol;
} weft_socket_options;

/*
 * As the calls without `_with`. `options` may be NULL, and is not used after the call. A listener's
 * options apply to each connection that it accepts. A connect returns -EADDRNOTAVAIL if the source
 * address is not this host's, and -EADDRINUSE if the source port is taken.
 */
WEFT_INLINE int weft_connect_with(weft_conn **out, const char *address,
                                  const weft_socket_options *options, weft_time deadline);
WEFT_INLINE int weft_listen_with(weft_listener **out, const char *address,
                                 const weft_socket_options *options);
WEFT_INLINE int weft_udp_open_with(weft_udp **out, const char *address,
                                   const weft_socket_options *options);
WEFT_INLINE int weft_server_start_with(weft_server **out, const char *address,
                                       const weft_socket_options *options, weft_handler *handler,
                                       void *arg);
WEFT_INLINE int weft_server_start_udp_with(weft_server **out, const char *address,
                                           const weft_socket_options *options,
                                           weft_udp_handler *handler, void *arg);

/* Changes the options that are not 0, and never waits. After an error, some may have changed. */
WEFT_INLINE int weft_conn_configure(weft_conn *conn, const weft_socket_options *options);

/*
 * Makes a connection of a TCP or Unix stream socket that is connected or connecting, on the kernel
 * driver. Waits until the socket can be written. Weft takes `fd`, and closes it on failure too. The
 * caller must close or abort *out. Returns 0, -EBADF, -ENOTSOCK, -EPROTOTYPE, -ENOTCONN, a
 * connect's error, or -ENOTSUP in a simulation.
 *
 * To adopt a listening or UDP socket, listen on the address "fd://NUMBER", or on "fd://NAME" or
 * "fd://" for one from systemd.
 */
int weft_adopt(weft_conn **out, int fd, weft_time deadline);

/* The rest is how the calls above tell the library the sizes of their structs. */

int weft_connect_with_sized(weft_conn **out, const char *address,
                            const weft_socket_options *options, weft_time deadline,
                            size_t options_size);

WEFT_INLINE int weft_connect_with(weft_conn **out, const char *address,
                                  const weft_socket_options *options, weft_time deadline)
{
    return weft_connect_with_sized(out, address, options, deadline, sizeof *options);
}

int weft_listen_with_sized(weft_listener **out, const char *address,
                           const weft_socket_options *options, size_t options_size);

WEFT_INLINE int weft_listen_with(weft_listener **out, const char *address,
                                 const weft_socket_options *options)
{
    return weft_listen_with_sized(out, address, options, sizeof *options);
}

int weft_udp_open_with_sized(weft_udp **out, const char *address,
                             const weft_socket_options *options, size_t options_size);

WEFT_INLINE int weft_udp_open_with(weft_udp **out, const char *address,
                                   const weft_socket_options *options)
{
    return weft_udp_open_with_sized(out, address, options, sizeof *options);
}

int weft_server_start_with_sized(weft_server **out, const char *address,
                                 const weft_socket_options *options, weft_handler *handler,
                                 void *arg, size_t options_size);

WEFT_INLINE int weft_server_start_with(weft_server **out, const char *address,
                                       const weft_socket_options *options, weft_handler *handler,
                                       void *arg)
{
    return weft_server_start_with_sized(out, address, options, handler, arg, sizeof *options);
}

int weft_server_start_udp_with_sized(weft_server **out, const char *address,
                                     const weft_socket_options *options, weft_udp_handler *handler,
                                     void *arg, size_t options_size);

WEFT_INLINE int weft_server_start_udp_with(weft_server **out, const char *address,
                                           const weft_socket_options *options,
                                           weft_udp_handler *handler, void *arg)
{
    return weft_server_start_udp_with_sized(out, address, options, handler, arg, sizeof *options);
}

int weft_conn_configure_sized(weft_conn *conn, const weft_socket_options *options,
                              size_t options_size);

WEFT_INLINE int weft_conn_configure(weft_conn *conn, const weft_socket_options *options)
{
    return weft_conn_configure_sized(conn, options, sizeof *options);
}

WEFT_END_API
