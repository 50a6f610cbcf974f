/* One request and its response, as handlers, phases and output stages see them. The rules that do
 * not depend on the protocol (HEAD, 304, limits and timeouts) are applied here.
 *
 * Back-pressure is one outstanding fragment in each direction. No call here frees the exchange, or
 * calls the handler back before it returns, unless its comment says so. */
#pragma once

#include "base/buffer.h"
#include "event/work_queue.h"
#include "http/handler.h"
#include "message/request.h"
#include "net/chunk.h"
#include "net/load_shedding.h"

struct connection;

typedef void exchange_job_done_fn(struct exchange *, void *context, struct job *);
typedef void exchange_resume_fn(struct exchange *, void *context);
typedef void exchange_cancel_fn(void *context);

/* One pending exchange_suspend. Embed it in any state that is valid until `dispose`. */
struct suspension {
    struct suspension *next;
    struct exchange *exchange; /* nullptr unless it is pending */
    exchange_resume_fn *on_resume;
    exchange_cancel_fn *on_cancel;
    void *context;
};

/* Private to http/: one pending wait for a job. */
struct job_wait {
    struct waiter waiter;
    struct job_wait *next;
    struct exchange *exchange;
    exchange_job_done_fn *on_done; /* nullptr once the result is no longer needed */
    void *context;
};

struct response {
    int status; /* 0 until exchange_respond */
    bool has_body, has_date, has_server;
    bool is_forwarded;            /* it comes from a backend, which decides its cache policy */
    bool overrides_cache_control; /* the handler's Cache-Control outranks the route's `header` line
                                   */
    int64_t length;
    uint64_t body_bytes; /* passed on to the protocol so far */
    struct headers headers, trailers;
    const struct prepared_headers *prepared;
    struct str vary; /* from exchange_add_vary */
};

/* The three state machines of an exchange. exchange_internal.h lists their transitions. */

enum exchange_state : uint8_t {
    EXCHANGE_DISPATCHING, /* the headers are arriving, or the phases are running */
    EXCHANGE_HANDLING,    /* the handler has started */
    EXCHANGE_DETACHED,    /* failed or complete: the handler gets only `dispose` */
    EXCHANGE_CLOSED,      /* by its protocol; it is freed when no job uses its memory */
};

enum input_state : uint8_t {
    INPUT_PAUSED,
    INPUT_ENDED,
    INPUT_READING,    /* one fragment has been requested */
    INPUT_DISCARDING, /* the rest of the body is read and dropped */
};

enum output_state : uint8_t {
    OUTPUT_NONE,         /* the protocol has no response headers yet */
    OUTPUT_IDLE,         /* between chunks */
    OUTPUT_COMPLETE,     /* the protocol has consumed the last chunk */
    OUTPUT_SENDING,      /* the protocol is consuming `outgoing` */
    OUTPUT_SENDING_LAST, /* likewise, and no chunk follows */
};

struct exchange {
    /* Public. */
    struct arena
        arena; /* freed after `dispose`; a failed allocation turns the response into a 503 */
    const struct router *router;
    const struct route *route;
    struct str path_suffix; /* the path after the route's prefix: empty, or starting with a slash */
    struct str user;        /* for the access log; set it only once the credentials are verified */
    struct str id;          /* absent until exchange_get_id generates it */
    uint64_t input_epoch;   /* the stamp of the request's headers: see event/input_epoch.h */
    uint64_t start_time_ns; /* on uv_hrtime's clock */
    /* What the handler uses outside the arena for this client alone. The handler updates it. */
    struct resource_usage handler_usage;
    struct response response;

    /* Private to http/. Protocols use the operations in protocol.h. */
    const struct protocol *protocol;
    void *protocol_data;
    enum exchange_state state;
    enum input_state input;
    enum output_state output;
    bool is_aborted; /* independent of `output`: a relay's last chunk is still delivered */
    bool is_upgraded, is_malformed, is_continue_pending, is_log_deferred;
    uint32_t pending_phases; /* a bit for each index in the pipeline */
    const struct handler *handler;
    void *handler_state; /* nullptr until the handler starts */
    struct retired_handler *retired_handlers;
    uint64_t bytes_received, bytes_at_deadline;
    struct deadline body_deadline;
    struct suspension *suspensions;
    struct job_wait job_wait; /* the first of a list */
    struct interim_response *interim_responses;
    struct stage_chain *stages; /* nullptr unless an output stage is active */
    struct file_sender *file_sender;
    struct chunk outgoing;
    struct buffer write_copy; /* the unsent part of an exchange_write */

    /* Public. It is last because its header index needs no clearing. */
    struct request request;
};

/* The request. */

/* Returns the request ID of the access log, which is generated on first use. */
struct str exchange_get_id(struct exchange *exchange);

/* For the error log: the method, path, client and ID, with credentials redacted. */
const char *exchange_describe(struct exchange *exchange);

/* Returns the address that the client connected to. */
struct address exchange_get_local_address(const struct exchange *exchange);

/* Returns the client's connection, only for accounting a tunnel against it. */
struct connection *exchange_get_connection(const struct exchange *exchange);

/* Requests the next fragment of the body. The first call sends 100 Continue, if it is expected. */
void exchange_read(struct exchange *exchange);

/* Ends a tunnel's input without waiting for the client's half-close. */
void exchange_stop_reading(struct exchange *exchange);

/* Whether the client waits for 100 Continue before it sends the body. */
static inline bool exchange_expects_continue(const struct exchange *exchange)
{
    return exchange->is_continue_pending;
}

/* Before the response starts: discards its headers and runs all phases again, including the access
 * checks, for the request's current `host` and `path`. The next handler may start inside this call.
 * The calling handler must not use the exchange afterwards: its waits are cancelled, and it gets
 * only `dispose`. The request fails with 500 if it is routed too often, or if the next handler
 * needs a body that was already read. */
void exchange_reroute(struct exchange *exchange);

/* Response headers. Names and values are not copied, and must be valid until `dispose`. */

/* Omit Content-Length, Transfer-Encoding and Connection: the protocol adds the framing. */
void exchange_add_header(struct exchange *exchange, struct str name, struct str value);

/* Adds a set that was serialized earlier; at most one per response. */
void exchange_add_prepared_headers(struct exchange *exchange,
                                   const struct prepared_headers *prepared);

/* Adds `names` to Vary, which is sent as one line because some caches read only one. */
void exchange_add_vary(struct exchange *exchange, struct str names);

/* The response. */

/* Before exchange_respond: sends a response with a `status` from 102 to 199, except to an HTTP/1.0
 * client. It bypasses the output stages. The caller limits how many it sends. */
void exchange_send_interim(struct exchange *exchange, int status, struct headers headers);

/* Starts the response; `length` may be LENGTH_UNKNOWN. Returns false if no body follows (HEAD, 204,
 * 304, a length of 0): the response is then complete, and sends are ignored. */
bool exchange_respond(struct exchange *exchange, int status, int64_t length);

/* The memory and descriptor of `chunk` must be valid until `on_sent` or `dispose`. */
void exchange_send(struct exchange *exchange, struct chunk chunk, bool last);

/* Like exchange_send, but `bytes` need not outlive the call. */
void exchange_write(struct exchange *exchange, struct str bytes, bool last);

/* Call between exchange_respond and the last send. Trailers are dropped if the response has no
 * body, or in HTTP/1 if it is not chunked. */
void exchange_add_trailer(struct exchange *exchange, struct str name, struct str value);

/* Whether part of the last chunk that was sent has not been consumed. */
bool exchange_has_unsent(const struct exchange *exchange);

/* Returns that part, for a chunk in memory. */
struct str exchange_get_unsent(const struct exchange *exchange);

/* Replaces that part with `prefix`, a copy of its first bytes (at least one), and retracts the rest
 * as if it had never been sent. The handler must have declared the response's length. */
void exchange_shorten_unsent(struct exchange *exchange, struct str prefix);

/* Whether the protocol writes body bytes to a socket unchanged, so that sendfile and splice are
 * possible. The result is constant, and any thread may call this. */
bool exchange_is_zero_copy(const struct exchange *exchange);

/* Whether the rest of the body can be spliced from `source` to the client. That requires a known
 * length, a zero-copy protocol and no output stage. */
bool exchange_can_splice_from(const struct exchange *exchange, const struct connection *source);

/* Between sends: splices from `source`, and returns the byte count. The response must still be
 * ended by a send, which may be empty. */
size_t exchange_splice_from(struct exchange *exchange, struct connection *source);

/* Sends a whole response. `body` must be valid until `dispose`. */
void exchange_respond_with_body(struct exchange *exchange, int status, struct str media_type,
                                struct str body);

/* Call before a 2xx that has no validators. If the preconditions of a GET or HEAD require 304 or
 * 412, responds with that and returns true. */
bool exchange_respond_if_conditional(struct exchange *exchange);

/* Lists the `allowed` methods: in a 204 for OPTIONS, otherwise in a 405. */
void exchange_respond_with_methods(struct exchange *exchange, unsigned allowed);

/* Responds with 101. From then on `on_body` and sends carry raw bytes, and `last` is a half-close.
 */
void exchange_upgrade(struct exchange *exchange);

/* Responds with an error whose body includes `reason`, which may be nullptr; or aborts a response
 * that has started. Headers added so far, such as Allow, are sent. A 503 gets Retry-After. A 500 or
 * 503 with a `reason` is also written to the error log. */
void exchange_fail(struct exchange *exchange, int status, const char *reason);

/* Fails with 503 because a work queue is full, or a job timed out or stalled. */
void exchange_fail_busy(struct exchange *exchange);

/* Waiting. */

/* Waits for any event. Exactly one callback follows: `on_resume` from exchange_resume, or
 * `on_cancel` as soon as the exchange fails, completes or loses its client. `on_cancel` only
 * unregisters from the event source. It may run inside exchange_fail, or inside this call if the
 * exchange has already failed, so register first. Several suspensions may be pending. */
void exchange_suspend(struct exchange *exchange, struct suspension *suspension,
                      exchange_resume_fn *on_resume, exchange_cancel_fn *on_cancel, void *context);

/* Calls `on_resume` before it returns. Does nothing unless `suspension` is pending. */
void exchange_resume(struct suspension *suspension);

/* Waits for a submitted job; several waits may be pending. `on_done` is called only if the job
 * completed and the exchange has not failed. A job that timed out or stalled fails the exchange
 * with 503. `dispose` is deferred while a thread runs a job that has no other waiter. */
void exchange_wait_for_job(struct exchange *exchange, struct job *job,
                           exchange_job_done_fn *on_done, void *context);

/* Submits `job` and waits for it. If `work_queue` is full, fails the exchange with 503 and returns
 * false. */
bool exchange_submit_job(struct exchange *exchange, struct work_queue *work_queue, struct job *job,
                         const struct job_kind *kind, exchange_job_done_fn *on_done, void *context);
