/* `api = health`. */
#include "handlers/handlers.h"
#include "http/exchange.h"

static bool is_stopping;

void health_report_stopping(void)
{
    is_stopping = true;
}

static void on_start(struct exchange *exchange, void *)
{
    exchange_add_header(exchange, STR("Cache-Control"), STR("no-store"));
    if (is_stopping)
        exchange_fail(exchange, 503, nullptr); /* a reason would be logged as an error */
    else if (!exchange_respond_if_conditional(exchange))
        exchange_respond_with_body(exchange, 200, STR("application/json"),
                                   STR("{\"status\":\"ok\"}\n"));
}

/* HAProxy's health checks use OPTIONS by default, and must get the same response. */
const struct handler health_handler = {
    .methods = METHOD_GET | METHOD_HEAD | METHOD_OPTIONS,
    .uses_problem_details = true,
    .start = on_start,
};
