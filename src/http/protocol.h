/* An exchange as a protocol sees it. The protocol creates one for each request, fills in `request`
 * and starts it. After each `on_change` it polls the predicates below and acts on them. Handlers
 * run only inside the operations below, and only exchange_close ends the exchange. */
#pragma once

#include "http/exchange.h"
#include "http/router.h"

/* The exchange's only path to the transport. */
struct protocol {
    /* The exchange's state changed. Consumes what it can of the output, and schedules a dispatch.
     * It runs inside a handler's call, so it must not call an operation that runs the handler. */
    void (*on_change)(struct exchange *);
    /* Optional. The exchange is about to be freed, which a job can defer past exchange_close. */
    void (*on_release)(struct exchange *);
    struct address (*get_local_address)(const struct exchange *);
    struct connection *(*get_connection)(const struct exchange *);
    /* Only for a zero-copy protocol. Splices up to `limit` body bytes, and returns their count. */
    size_t (*splice_from)(struct exchange *, struct connection *source, uint64_t limit);
};

struct interim_response {
    struct interim_response *next;
    int status;
    struct headers headers;
};

/* Lifetime. */

void exchanges_init(const struct server_config *config);

/* Reserves `data_size` uninitialized bytes, at most 1 KiB, for the protocol. Returns nullptr if out
 * of memory. */
[[nodiscard]] struct exchange *exchange_create(const struct protocol *protocol, size_t data_size);

static inline void *exchange_get_protocol_data(const struct exchange *exchange)
{
    return exchange->protocol_data;
}

/* Call when the last header has been received. Validates the request and runs the phases. */
void exchange_start(struct exchange *exchange, const struct router *router);

/* Fails the exchange, and records that the input that follows the request cannot be trusted. */
void exchange_reject_malformed(struct exchange *exchange, int status, const char *reason);

static inline bool exchange_is_malformed(const struct exchange *exchange)
{
    return exchange->is_malformed;
}

/* Whether input and output are a tunnel's raw bytes. */
static inline bool exchange_is_upgraded(const struct exchange *exchange)
{
    return exchange->is_upgraded;
}

/* Adds the exchange's memory and descriptors to `usage`. */
void exchange_account_usage(const struct exchange *exchange, struct resource_usage *usage);

/* Ends the exchange, complete or not. No `on_change` follows. */
void exchange_close(struct exchange *exchange);

/* Input. */

/* Whether the exchange needs a call of exchange_receive. */
static inline bool exchange_is_reading(const struct exchange *exchange)
{
    return exchange->input >= INPUT_READING;
}

/* Whether the client is expected to send more of a request body now. */
static inline bool exchange_is_waiting_for_body(const struct exchange *exchange)
{
    return exchange_is_reading(exchange) && !exchange->is_upgraded;
}

static inline bool exchange_has_input_ended(const struct exchange *exchange)
{
    return exchange->input == INPUT_ENDED;
}

void exchange_receive(struct exchange *exchange, struct str fragment, bool last);

/* Reads the rest of the body and drops it. */
void exchange_discard_body(struct exchange *exchange);

/* Output. */

/* Returns true, once, when 100 Continue must be sent. */
static inline bool exchange_pop_continue(struct exchange *exchange)
{
    if (!exchange->is_continue_pending || !exchange_is_reading(exchange))
        return false;
    exchange->is_continue_pending = false;
    return true;
}

/* Dequeues the next 1xx response to send, or returns nullptr. */
static inline const struct interim_response *exchange_pop_interim(struct exchange *exchange)
{
    const struct interim_response *interim = exchange->interim_responses;
    if (interim)
        exchange->interim_responses = interim->next;
    return interim;
}

/* Whether the status and headers in `response` are final. */
static inline bool exchange_has_response(const struct exchange *exchange)
{
    return exchange->output != OUTPUT_NONE;
}

/* Whether a chunk, possibly empty, awaits exchange_complete_send. */
static inline bool exchange_is_sending(const struct exchange *exchange)
{
    return exchange->output >= OUTPUT_SENDING;
}

/* Whether that chunk is the last, in which case `response.trailers` is final. */
static inline bool exchange_is_sending_last(const struct exchange *exchange)
{
    return exchange->output == OUTPUT_SENDING_LAST;
}

/* Returns the unconsumed part of that chunk. It is in memory unless the protocol is zero-copy. */
static inline const struct chunk *exchange_get_outgoing(const struct exchange *exchange)
{
    return &exchange->outgoing;
}

static inline void exchange_consume_outgoing(struct exchange *exchange, size_t count)
{
    chunk_advance(&exchange->outgoing, count);
}

/* Consumes as much of the chunk as `connection` accepts; for a file, with sendfile on the pool. */
void exchange_write_outgoing(struct exchange *exchange, struct connection *connection);

/* Reports that the chunk is consumed. The handler may send the next one inside this call. */
void exchange_complete_send(struct exchange *exchange);

static inline bool exchange_is_response_complete(const struct exchange *exchange)
{
    return exchange->output == OUTPUT_COMPLETE;
}

/* Whether the response cannot be finished, so that the protocol must reset it. */
static inline bool exchange_is_aborted(const struct exchange *exchange)
{
    return exchange->is_aborted;
}

/* Relays, which lose no received byte when one side fails: see `is_relay` in handler.h. */

static inline bool exchange_is_relay(const struct exchange *exchange)
{
    return exchange->handler && exchange->handler->is_relay;
}

/* Whether a relay expects more of the request body, or of a tunnel's input. */
static inline bool exchange_is_relaying_input(const struct exchange *exchange)
{
    return exchange_is_relay(exchange) && exchange->state < EXCHANGE_DETACHED &&
           !exchange_has_input_ended(exchange) &&
           (exchange->request.body_length != 0 || exchange->is_upgraded);
}

/* A relay starts to read only when its peer is connected. */
static inline bool exchange_has_begun_reading(const struct exchange *exchange)
{
    return exchange_is_reading(exchange) || exchange->bytes_received || exchange->is_upgraded;
}

/* For a failed client, when the last two predicates are true: permits one exchange_receive. */
void exchange_force_read(struct exchange *exchange);

/* Whether the outgoing chunk has relayed bytes, which are valid even in an aborted response. */
static inline bool exchange_has_relayed_output(const struct exchange *exchange)
{
    return exchange_is_relay(exchange) && exchange->outgoing.length && !exchange->write_copy.failed;
}
