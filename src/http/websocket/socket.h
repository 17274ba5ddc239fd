/*
 * A WebSocket. Only its reactor touches it. It is attached to its connection and freed with that,
 * so a call that may wait holds a reference to the connection.
 */
#pragma once

#include <weft/websocket.h>

#include "base/hash.h"
#include "http/core/codec.h"
#include "http/websocket/frame.h"
#include "http/websocket/utf8.h"
#include "net/conn_write.h"

/* A shorter message gains too little to be worth resetting a deflate stream for. */
enum { WS_WORTH_COMPRESSING = 128 };

/* The 00 00 ff ff that ends a flushed deflate stream, which a message leaves out. */
enum { WS_DEFLATE_TAIL = 4 };

/* What has been unmasked or inflated of a message. Zeroed, it is empty. */
struct ws_message {
    uint8_t *data;
    size_t size;
    size_t capacity;
    struct buffer *chunk; /* that holds a short one. A long one is a block of memory/spares.h */
};

struct ws {
    weft_ws shown;
    weft_ws_handler *handler;
    void *arg;

    struct ws_parser parser;
    struct ws_message message;
    uint64_t max_message_size;
    uint64_t message_size;  /* so far, with the pieces that the program has had */
    struct codec *inflater; /* only during a compressed message */
    size_t held;            /* as given to conn_add_held */
    int error;              /* what receiving returns, once shown.close_code is set */
    struct utf8 text_in;
    uint8_t tail_left; /* of WS_DEFLATE_TAIL, to be inflated */
    bool in_tail;      /* a compressed message's frames have all been read */
    bool lent;         /* the program has `message` */
    bool continuing;   /* the program has had a piece of this message */
    bool receiving;    /* a fiber is in a receive */

    struct utf8 text_out;
    uint8_t sending;     /* the opcode of a message whose last frame is still to come, or 0 */
    bool compressing;    /* that message */
    bool fragmenting;    /* a fiber is between the frames of one send */
    bool close_sent;     /* or there is no point in sending it */
    bool is_client;      /* so it masks what it sends */
    uint8_t extra_pongs; /* queued since the output last had room */

    struct hash_key mask_key;
    uint64_t masks_made;
    char *peer_reason;
    struct attachment attachment;
    struct list link; /* in the reactor's registry, until the handle is given up */
    char protocol[];
};

static inline struct ws *ws_of(weft_ws *shown, const char *call)
{
    net_check_owner(shown->conn->net, call);
    return container_of(shown, struct ws, shown);
}

/* Why nothing more can be sent, or 0. */
static inline int ws_send_status(const struct ws *ws)
{
    return conn_write_status(ws->shown.conn) ?: unlikely(ws->close_sent) ? -EPIPE : 0;
}

/* socket.c */

/* Returns NULL without memory. The caller passes the socket to ws_open, or to `free`. */
struct ws *ws_new(const weft_ws_config *config, weft_span protocol, bool compressed);

/* Gives the socket to the connection, even if it then fails. Returns 0 or -ENOMEM. */
int ws_open(struct ws *ws, weft_conn *conn);

/* registry.c */

/* Has the socket closed at shutdown. Returns 0 or -ENOMEM. */
int ws_register(struct ws *ws);
void ws_unregister(struct ws *ws);

/* message.c */

/* Makes room for `size` more bytes and a NUL. Returns false if the memory is refused. */
bool ws_message_grow(struct ws *ws, size_t size);
void ws_message_free(struct ws *ws);

/* Has what the socket holds count in the choice of the connections that give way. */
void ws_note_held(struct ws *ws);

/* receive.c */

/* Drops a message that is under way, with its deflate stream. */
void ws_drop_input(struct ws *ws);

/* Drops messages until the peer's close frame. Returns as weft_ws_receive does. */
int ws_await_close(struct ws *ws, weft_time deadline);

/* send.c. These never wait, and do nothing once a close frame has been sent. */

void ws_send_pong(struct ws *ws, const uint8_t *payload, size_t size);

/* With WS_NO_CODE the frame is empty. */
void ws_send_close(struct ws *ws, int code, const char *reason);

/* deflate.c */

static inline size_t ws_deflate_room(size_t size)
{
    return size + size / 512 + 64;
}

/*
 * Compresses one frame's payload into ws_deflate_room(size) bytes, with a fresh stream. Returns the
 * size. `last` says that the message ends here.
 */
size_t ws_deflate(struct codec *codec, uint8_t *out, const void *data, size_t size, bool last);
