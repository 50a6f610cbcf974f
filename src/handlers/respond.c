/* `respond = TEXT`. */
#include "handlers/handlers.h"
#include "http/exchange.h"

static void on_start(struct exchange *exchange, void *)
{
    const struct route_config *config = exchange->route->config;
    int status = config->status ? (int)config->status : 200;
    if (status == 405) /* Allow is mandatory; a `header` line may replace it */
        exchange_add_header(exchange, STR("Allow"), STR(""));
    if (status >= 300 || !exchange_respond_if_conditional(exchange))
        exchange_respond_with_body(exchange, status, STR("text/plain; charset=utf-8"),
                                   config->respond);
}

const struct handler respond_handler = {.methods = METHOD_ANY, .start = on_start};
