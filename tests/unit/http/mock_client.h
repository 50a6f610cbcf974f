/* The client's end of a socket pair, whose other end a real protocol serves. */
#pragma once

#include "mock_handler.h"
#include "net/listener.h"

#include <signal.h>
#include <unistd.h>

static int client;

static inline void open_connections(void)
{
    static struct counter gauge;
    signal(SIGPIPE, SIG_IGN);
    open_site((struct pipeline){});
    load_shedding_init(64 * MIB, 100);
    connections_init(&config->server);
    connections_set_gauge(&gauge);
}

/* A socket pair has no latency, so a fixed number of iterations reaches a steady state. */
static inline void run_loop(void)
{
    for (int iteration = 0; iteration < 8; iteration++)
        uv_run(uv_default_loop(), UV_RUN_NOWAIT);
}

static inline void connect_client(void (*on_ready)(struct connection *))
{
    static struct service service;
    service = (struct service){.config = &config->listeners[0], .context = router};
    int descriptors[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, descriptors), 0);
    client = descriptors[0];
    connection_open(descriptors[1], &service)->on_ready = on_ready;
    calls = (struct mock_calls){};
}

static inline void send_bytes(struct str bytes)
{
    assert_int_equal(write(client, bytes.data, bytes.length), bytes.length);
    run_loop();
}

/* The result is valid until the next call. */
static inline struct str receive_bytes(void)
{
    static char bytes[4 * KIB];
    run_loop();
    ssize_t count = read(client, bytes, sizeof bytes);
    return (struct str){bytes, MAX(count, 0)};
}

static inline void close_client(void)
{
    close(client);
    while (connections_get_count())
        uv_run(uv_default_loop(), UV_RUN_ONCE);
    assert_int_equal(calls.dispose_count, calls.start_count);
}

/* Responds with constant Date and Server headers. */
static inline void start_response(int64_t length)
{
    exchange_add_header(calls.exchange, STR("Date"), STR("d"));
    exchange_add_header(calls.exchange, STR("Server"), STR("s"));
    exchange_respond(calls.exchange, 200, length);
}

static inline void send_early_hints(void)
{
    static struct header link = {STR_INITIALIZER("Link"), STR_INITIALIZER("</a>")};
    exchange_send_interim(calls.exchange, 103, (struct headers){&link, 1, 1});
}

static inline void end_with_trailer(struct str bytes)
{
    exchange_add_trailer(calls.exchange, STR("X-Sum"), STR("1"));
    exchange_write(calls.exchange, bytes, true);
}
