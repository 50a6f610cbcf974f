/* A site whose handler only records its callbacks, so that a test can act as the handler. */
#pragma once

#include "../config/parse.h"
#include "http/pipeline.h"
#include "http/protocol.h"

#define SITE                                                                                       \
    LISTENER "[route /plain]\napi = health\nmax_body = 10\n[route /special]\napi = health\n"

struct mock_calls {
    struct exchange *exchange; /* the last one that started */
    unsigned start_count, sent_count, dispose_count;
    char body[64];
    bool has_body_ended;
};

static struct mock_calls calls;
static struct config *config;
static struct route routes[2];
static struct router *router;

static void on_mock_start(struct exchange *exchange, void *)
{
    calls.exchange = exchange;
    calls.start_count++;
}

static void on_mock_body(struct exchange *, void *, struct str fragment, bool last)
{
    str_copy_to(calls.body + strlen(calls.body), fragment);
    calls.has_body_ended = last;
}

static void on_mock_sent(struct exchange *, void *)
{
    calls.sent_count++;
}

static void on_mock_dispose(void *)
{
    calls.dispose_count++;
}

static const struct handler mock_handler = {
    .methods = METHOD_GET | METHOD_HEAD | METHOD_POST,
    .start = on_mock_start,
    .on_body = on_mock_body,
    .on_sent = on_mock_sent,
    .dispose = on_mock_dispose,
};

static inline bool is_special_route(const struct route *route)
{
    return str_equal(route->config->prefix, STR("/special"));
}

/* A `pipeline` without phases gets the route and content phases. */
static inline void open_site(struct pipeline pipeline)
{
    static const struct phase default_phases[] = {{PHASE_ROUTE, exchange_find_route, nullptr},
                                                  {PHASE_CONTENT, exchange_run_handler, nullptr}};
    if (!pipeline.phases) {
        pipeline.phases = default_phases;
        pipeline.phase_count = COUNT_OF(default_phases);
    }
    pipeline_init(pipeline);
    config = parse_config(SITE);
    exchanges_init(&config->server);
    for (size_t index = 0; index < COUNT_OF(routes); index++) {
        routes[index] = (struct route){.config = &config->routes[index], .handler = &mock_handler};
        pipeline_configure_route(&routes[index]);
    }
    router = router_create(routes, COUNT_OF(routes), &config->listeners[0]);
}
