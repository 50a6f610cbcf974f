/* Shared by the files that implement an exchange. Each calls only those after it: dispatch.c
 * (phases), exchange.c (lifetime, input and jobs), response.c (output), then the leaves. */
#pragma once

#include "http/protocol.h"

#include <assert.h>

#define FROM(state) (1u << (state))

static inline void exchange_set_state(struct exchange *exchange, enum exchange_state next)
{
    static constexpr uint8_t predecessors[] = {
        [EXCHANGE_DISPATCHING] = FROM(EXCHANGE_DISPATCHING) | FROM(EXCHANGE_HANDLING), /* reroute */
        [EXCHANGE_HANDLING] = FROM(EXCHANGE_DISPATCHING),
        [EXCHANGE_DETACHED] = FROM(EXCHANGE_DISPATCHING) | FROM(EXCHANGE_HANDLING),
        [EXCHANGE_CLOSED] = FROM(EXCHANGE_DETACHED),
    };
    assert(predecessors[next] & FROM(exchange->state));
    exchange->state = next;
}

static inline void exchange_set_input(struct exchange *exchange, enum input_state next)
{
    static constexpr uint8_t predecessors[] = {
        /* An upgrade reopens input that has ended. */
        [INPUT_PAUSED] = FROM(INPUT_READING) | FROM(INPUT_DISCARDING) | FROM(INPUT_ENDED),
        [INPUT_READING] = FROM(INPUT_PAUSED),
        [INPUT_DISCARDING] = FROM(INPUT_PAUSED) | FROM(INPUT_READING),
        [INPUT_ENDED] = FROM(INPUT_PAUSED) | FROM(INPUT_READING) | FROM(INPUT_DISCARDING),
    };
    assert(predecessors[next] & FROM(exchange->input));
    exchange->input = next;
}

static inline void exchange_set_output(struct exchange *exchange, enum output_state next)
{
    static constexpr uint8_t predecessors[] = {
        [OUTPUT_IDLE] = FROM(OUTPUT_NONE) | FROM(OUTPUT_SENDING),
        /* exchange_shorten_unsent retracts the end of the last chunk. */
        [OUTPUT_SENDING] = FROM(OUTPUT_IDLE) | FROM(OUTPUT_SENDING_LAST),
        [OUTPUT_SENDING_LAST] = FROM(OUTPUT_NONE) | FROM(OUTPUT_IDLE),
        [OUTPUT_COMPLETE] = FROM(OUTPUT_SENDING_LAST),
    };
    assert(predecessors[next] & FROM(exchange->output));
    exchange->output = next;
}

#undef FROM

static inline bool exchange_is_detached(const struct exchange *exchange)
{
    return exchange->state >= EXCHANGE_DETACHED;
}

static inline void exchange_notify_protocol(struct exchange *exchange)
{
    if (exchange->state != EXCHANGE_CLOSED)
        exchange->protocol->on_change(exchange);
}

void exchange_cancel_suspensions(struct exchange *exchange);

/* Stops every handler callback except `dispose`. Idempotent. */
static inline void exchange_detach_handler(struct exchange *exchange)
{
    if (exchange_is_detached(exchange))
        return;
    exchange_set_state(exchange, EXCHANGE_DETACHED);
    if (exchange->suspensions)
        exchange_cancel_suspensions(exchange);
}

void exchange_start_handler(struct exchange *exchange);

/* Cancels the waits of the current handler or phase, and defers `dispose` until the exchange is
 * freed. Returns false, having failed the exchange, if it has been rerouted too often or is out of
 * memory. */
[[nodiscard]] bool exchange_retire_handler(struct exchange *exchange);

/* Moves the prepared headers into `response.headers`, where they can be edited. */
void exchange_expand_prepared_headers(struct exchange *exchange);

/* Replaces all Vary headers with one line that also has the names from exchange_add_vary. */
void exchange_merge_vary(struct exchange *exchange);
