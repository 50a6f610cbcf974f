/* A protocol without a transport, so that a test can act as the protocol. */
#pragma once

#include "mock_handler.h"

static struct exchange *exchange;
static struct buffer output;

static void on_mock_change(struct exchange *)
{
}

static inline void start_request(struct str method, struct str target, int64_t body_length)
{
    static const struct protocol protocol = {.on_change = on_mock_change};
    calls = (struct mock_calls){};
    output.length = 0;
    exchange = exchange_create(&protocol, 0);
    exchange->request.method_name = method;
    exchange->request.target = target;
    exchange->request.version = 11;
    exchange->request.body_length = body_length;
    headers_add_indexed(&exchange->request.headers, &exchange->arena, STR("Host"), STR("a"));
    exchange_start(exchange, router);
}

/* Appends to `output` all that the exchange can send without waiting. */
static inline void consume_output(void)
{
    while (exchange_is_sending(exchange)) {
        const struct chunk *outgoing = exchange_get_outgoing(exchange);
        buffer_append(&output, (struct str){outgoing->data, outgoing->length});
        exchange_consume_outgoing(exchange, outgoing->length);
        exchange_complete_send(exchange);
    }
}

static inline void run_jobs(void)
{
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
