/* A non-blocking stream socket, accepted or outgoing. Loop thread only.
 *
 * The owner has one callback, `on_ready`, which inspects the connection and makes all the progress
 * that it can. A dispatch reads the socket, calls `on_ready`, and sends the output in one write.
 * Dispatches run from the event loop, mostly in its check phase, and never from inside another
 * call, so no function here re-enters its caller. */
#pragma once

#include "base/address.h"
#include "base/buffer.h"
#include "config/config.h"
#include "event/deadline.h"
#include "net/chunk.h"
#include "net/load_shedding.h"
#include "stats/stats.h"

static constexpr int CONNECTION_SMALL_READ = 32 * KIB;
static constexpr int CONNECTION_BULK_READ = 256 * KIB;
/* For fewer bytes, a copy is cheaper than a splice. */
static constexpr int CONNECTION_SPLICE_MINIMUM = 32 * KIB;
/* A peer that transfers fewer bytes within one timeout period is stalled. */
static constexpr int CONNECTION_MINIMUM_PROGRESS = KIB;

/* Changed by connection_read.c. */
enum connection_input_state : uint8_t {
    CONNECTION_INPUT_WAITING,  /* for the poll to report input */
    CONNECTION_INPUT_READABLE, /* the next dispatch may read */
    CONNECTION_INPUT_ENDED,    /* the peer ended its stream cleanly */
};

/* Changed by connection_write.c. */
enum connection_output_state : uint8_t {
    CONNECTION_OUTPUT_WRITABLE,
    CONNECTION_OUTPUT_IN_POOL,    /* a pool thread is writing to the socket */
    CONNECTION_OUTPUT_CONNECTING, /* connect(2) is in progress */
    CONNECTION_OUTPUT_BLOCKED,    /* waiting for the poll to report that the socket is writable */
    CONNECTION_OUTPUT_FAILED,     /* a write failed with `write_error` */
};

/* The half-close of the output. Changed by connection_write.c. */
enum connection_shutdown_state : uint8_t {
    SHUTDOWN_NONE,
    SHUTDOWN_PENDING, /* until the buffered output has been sent */
    SHUTDOWN_DONE,
};

/* Only an open connection has an owner. Changed by connection.c. */
enum connection_lifecycle : uint8_t {
    LIFECYCLE_OPEN,
    LIFECYCLE_CLOSING,   /* until the shutdown is done */
    LIFECYCLE_LINGERING, /* until the shutdown is done and the input has ended */
    LIFECYCLE_ABORTING,  /* until the peer has acknowledged all output */
};

/* Changed by connection.c. */
enum connection_poll_state : uint8_t {
    POLL_UNINITIALIZED,
    POLL_INITIALIZED,
    POLL_ERROR_CHECKED, /* the poll reported an error, so it no longer waits only for errors */
};

/* This is an idle client's entire memory cost, so the members are ordered to avoid padding. */
struct connection {
    /* The owner sets these. */
    void (*on_ready)(struct connection *);
    void *owner;
    struct resource_usage owner_usage; /* the owner's usage for this connection */
    uint32_t read_size;                /* the most bytes to read per dispatch; 0 pauses input */
    bool write_timeout_disabled;       /* the owner's timeout replaces write_timeout */
    bool awaits_peer; /* for body data or flow-control credit: see load_shedding.c */
    bool splicing;    /* the socket is not read: `on_ready` calls connection_splice instead */

    /* The owner reads these. */
    bool timed_out;                /* the timeout expired; setting another clears it */
    struct str input;              /* unconsumed bytes, valid until the dispatch ends */
    const struct service *service; /* nullptr for an outgoing connection */
    struct address peer;
    int error; /* an errno value: the connection has failed, but `input` is still valid */

    /* The rest is private to net/. */
    struct transport *transport; /* nullptr for a plain connection */
    enum connection_input_state input_state;
    enum connection_output_state output_state;
    enum connection_shutdown_state shutdown_state;
    enum connection_lifecycle lifecycle;
    enum connection_poll_state poll_state;
    uint8_t watched_events, reported_events; /* masks of uv_poll_event */
    uint8_t write_error;
    uint8_t tunnel_count; /* at most one for each HTTP/2 stream */
    bool is_bulk;         /* selects the dispatch queue */
    int descriptor;
    uint32_t client_slot; /* from client_limits_add_connection */
    struct list ready_link, link;
    struct buffer input_buffer, output;
    struct deadline deadline, write_deadline, rate_deadline;
    uint64_t written;   /* bytes that the kernel has accepted */
    uint64_t delivered; /* bytes that the peer had acknowledged at the last progress check */
    /* Bytes read since the rate measurement began, minus the bytes delivered before it. */
    uint64_t transferred;
    struct resource_usage accounted_usage;
    uv_poll_t poll;
};

/* All connections */

void connections_init(const struct server_config *config);

/* Shortens idle timeouts to a grace period from now on, and schedules every connection. */
void connections_drain(void);
bool connections_are_draining(void); /* thread-safe */

/* Fails every connection with ECANCELED. */
void connections_abort(void);

/* The number of accepted connections that have not been destroyed. */
size_t connections_get_count(void);

/* Whether any connection, accepted or outgoing, exists and has not failed. */
bool connections_are_any_alive(void);

/* Publishes connections_get_count in `gauge`. Call it before the first accept. */
void connections_set_gauge(struct counter *gauge);

/* Cached values of uv_hrtime, which is too expensive to call for each request: the time when this
 * batch of sockets was read, and the time of the first call in this dispatch. */
uint64_t connections_get_batch_time_ns(void);
uint64_t connections_get_dispatch_time_ns(void);

/* Opening */

/* Takes ownership of `descriptor`, even on failure, which returns nullptr. The first dispatch is
 * scheduled, so the caller must set `on_ready`. */
[[nodiscard]] struct connection *connection_open(int descriptor, const struct service *service);

/* Starts an outgoing connection, and dispatches it when it is established or has failed. After a
 * write error it stays congested, and `error` is set only once all input has been read. Returns
 * nullptr, with errno set, on failure. */
[[nodiscard]] struct connection *connection_connect(const struct sockaddr *address,
                                                    socklen_t length);

/* State */

static inline bool connection_is_connecting(const struct connection *connection)
{
    return connection->output_state == CONNECTION_OUTPUT_CONNECTING;
}

static inline bool connection_is_encrypted(const struct connection *connection)
{
    return connection->transport != nullptr;
}

/* Whether the connection has a transport whose handshake has not succeeded. */
bool connection_is_handshaking(const struct connection *connection);

/* Whether there is no pending input or output, and no end of stream, error or timeout. */
bool connection_is_quiescent(const struct connection *connection);

/* Returns static text for `error`; for a TLS failure it is OpenSSL's reason. */
const char *connection_describe_error(const struct connection *connection);

struct address connection_get_local_address(const struct connection *connection);

/* Scheduling */

/* Schedules a dispatch in this loop iteration. It has no effect during the connection's own
 * dispatch, so `on_ready` must continue until it can make no more progress. */
void connection_schedule(struct connection *connection);

/* Schedules a dispatch directly after the current one, while the data that the current one wrote is
 * still in the CPU cache. Not for a connection that coalesces the output of many dispatches. */
void connection_schedule_next(struct connection *connection);

/* Sets `error`, unless one is already set, and schedules a dispatch. */
void connection_fail(struct connection *connection, int error);

/* Input */

static inline void connection_consume(struct connection *connection, size_t count)
{
    connection->input = str_skip(connection->input, count);
}

/* Whether the peer has ended its stream, so that no byte follows `input`. It is not an error. */
static inline bool connection_has_input_ended(const struct connection *connection)
{
    return connection->input_state == CONNECTION_INPUT_ENDED;
}

/* If the peer caused `error`, appends to `input` all that the socket had received by then. */
void connection_read_remaining(struct connection *connection);

/* Reads a `source` that is `splicing` and has no `input`. Moves up to `limit` bytes directly to
 * `sink`, and returns the number that `sink` accepted; the rest become `input`. Neither connection
 * may be encrypted. */
size_t connection_splice(struct connection *source, struct connection *sink, uint64_t limit);

/* Output */

/* Accepts all of `bytes`, and copies what cannot be sent immediately. */
void connection_write(struct connection *connection, struct str bytes);

/* Returns a buffer for up to `count` bytes of output, or nullptr with `error` set. */
[[nodiscard]] char *connection_reserve(struct connection *connection, size_t count);
void connection_commit(struct connection *connection, const char *end);

/* Accepts as much of an in-memory `chunk` as it can without a large copy, and advances `chunk`. If
 * bytes remain, the connection is dispatched when it is writable. */
void connection_send(struct connection *connection, struct chunk *chunk);

/* Encrypts and sends the output now, not at the end of the dispatch. True if none remains. */
bool connection_flush(struct connection *connection);

/* Call it before producing more output. Encrypts and sends the buffered output if the buffer or the
 * socket is nearly full. Returns false if the connection is then congested. */
[[nodiscard]] bool connection_flush_if_full(struct connection *connection);

/* Whether the owner must stop producing output; the connection is dispatched when that changes. */
bool connection_is_congested(const struct connection *connection);

/* Lets other connections run: this one is congested until the loop has polled again. */
void connection_yield(struct connection *connection);

/* Limits the unsent bytes in the kernel's queue, where an urgent response cannot overtake them. */
void connection_limit_unsent(struct connection *connection);

/* Whether the peer's host has acknowledged all output. */
bool connection_is_delivered(const struct connection *connection);

/* Returns a plain connection's socket for sendfile on a pool thread. Returns -1 if earlier output
 * is still buffered, and dispatches the connection once it is sent. The connection is not destroyed
 * before connection_return_from_pool. */
[[nodiscard]] int connection_hand_to_pool(struct connection *connection);
void connection_return_from_pool(struct connection *connection, size_t written, int error);

/* Half-closes the connection once the output has been sent. */
void connection_shutdown(struct connection *connection);

/* Timeouts */

/* A connection has one timeout at a time. When it expires, the connection is dispatched with
 * `timed_out` set. The write timeout is separate, and sets `error`. */
void connection_set_first_byte_timeout(struct connection *connection);
void connection_set_header_timeout(struct connection *connection);
void connection_set_idle_timeout(struct connection *connection);
void connection_set_timeout(struct connection *connection, struct deadline_queue *queue);
void connection_clear_timeout(struct connection *connection);

/* The `on_expire` of any queue that is passed to connection_set_timeout. */
void connection_on_deadline(struct deadline *deadline);

/* Closing. Each of these functions detaches the owner: `on_ready` is not called again. */

/* Closes once the output has been sent. */
void connection_close(struct connection *connection);

/* Like connection_close, for a peer that may still be sending. Closing with unread input sends a
 * reset, which can destroy the last response, so input is read and discarded for a limited time. */
void connection_linger(struct connection *connection);

/* Resets, so that the peer cannot mistake truncated output for complete. It first waits until the
 * peer has all output or has made no progress for write_timeout, unless `timed_out` is set. */
void connection_abort(struct connection *connection);

/* Resets immediately, and discards the output that the peer has not received. */
void connection_reset(struct connection *connection);
