/* Validates a request and runs its phases, up to the start of its handler. */
#include "event/input_epoch.h"
#include "http/exchange_internal.h"
#include "http/forwarded.h"
#include "http/pipeline.h"
#include "message/request_target.h"

static const struct {
    struct str name;
    enum method method;
} methods[] = {
    {STR_INITIALIZER("GET"), METHOD_GET},       {STR_INITIALIZER("HEAD"), METHOD_HEAD},
    {STR_INITIALIZER("POST"), METHOD_POST},     {STR_INITIALIZER("PUT"), METHOD_PUT},
    {STR_INITIALIZER("DELETE"), METHOD_DELETE}, {STR_INITIALIZER("OPTIONS"), METHOD_OPTIONS},
};

static enum method identify_method(struct str name)
{
#pragma GCC unroll 8
    for (size_t index = 0; index < COUNT_OF(methods); index++)
        if (str_equal(name, methods[index].name))
            return methods[index].method;
    return METHOD_OTHER;
}

void exchange_respond_with_methods(struct exchange *exchange, unsigned allowed)
{
    struct str list = STR("");
    for (size_t index = 0; index < COUNT_OF(methods); index++)
        if (methods[index].method & (allowed | METHOD_OPTIONS))
            list = arena_printf(&exchange->arena, "%.*s%s%s", STR_PRINTED(list),
                                list.length ? ", " : "", methods[index].name.data);
    exchange_add_header(exchange, STR("Allow"), list);
    if (exchange->request.method == METHOD_OPTIONS)
        exchange_respond(exchange, 204, 0);
    else
        exchange_fail(exchange, 405, nullptr);
}

enum phase_result exchange_find_route(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct route *route = router_find(exchange->router, request->host, request->path);
    if (request->escape_error && !(route && route->handler->uses_raw_path)) {
        exchange_reject_malformed(exchange, 400, request->escape_error);
        return PHASE_DONE;
    }
    if (!route) {
        exchange_fail(exchange, 404, nullptr);
        return PHASE_DONE;
    }
    exchange->route = route;
    exchange->handler = route->handler;
    exchange->path_suffix = str_skip(request->path, route->config->prefix.length);
    exchange->pending_phases |= route->phases;
    return PHASE_CONTINUE;
}

/* A handler that ignores the body starts only after a body of unknown length has been discarded,
 * because only its end shows whether the request is well formed. */
enum phase_result exchange_run_handler(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    const struct handler *handler = exchange->handler;
    if (!(handler->methods & request->method))
        exchange_respond_with_methods(exchange, handler->methods);
    else if (request->body_length > 0 &&
             (uint64_t)request->body_length > exchange->route->config->max_body)
        exchange_fail(exchange, 413, "the request body is larger than max_body");
    else if (handler->on_body && (exchange->bytes_received || exchange_has_input_ended(exchange)))
        exchange_fail(exchange, 500, "the request was rerouted after its body was read");
    else if (!handler->on_body && request->body_length == LENGTH_UNKNOWN &&
             !exchange->is_continue_pending && !exchange_has_input_ended(exchange))
        exchange_discard_body(exchange);
    else
        exchange_start_handler(exchange);
    return PHASE_DONE;
}

void exchange_resume_phases(struct exchange *exchange, enum phase_result result)
{
    while (result == PHASE_CONTINUE) {
        assert(exchange->state == EXCHANGE_DISPATCHING && exchange->pending_phases);
        result =
            active_pipeline.phases[pipeline_pop_index(&exchange->pending_phases)].run(exchange);
    }
}

static void start_phases(struct exchange *exchange)
{
    exchange->pending_phases = active_pipeline.route_phases;
    exchange_resume_phases(exchange, PHASE_CONTINUE);
}

void exchange_reroute(struct exchange *exchange)
{
    if (exchange_is_detached(exchange))
        return;
    assert(exchange->response.status == 0);
    exchange->response = (struct response){};
    if (!exchange_retire_handler(exchange))
        return;
    exchange->route = nullptr;
    start_phases(exchange);
}

/* Returns false for an unsupported expectation. Expect is ignored in HTTP/1.0 (RFC 9110,
 * section 10.1.1). */
static bool parse_expectations(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    struct str expectations = request_get_header(request, HEADER_EXPECT);
    if (expectations.length == 0 || request->version == 10)
        return true;
    for (struct str item; str_list_next(&expectations, &item);) {
        exchange->is_continue_pending = request->body_length != 0;
        if (!str_equal_nocase(item, STR("100-continue")))
            return false;
    }
    return true;
}

/* RFC 9110, section 7.4. */
static bool is_misdirected(const struct request *request, const struct listener_config *listener)
{
    return !request->secure && str_equal_nocase(str_prefix(request->target, 6), STR("https:")) &&
           !request->from_proxy && !listener->proxy_protocol;
}

/* No DNS server controls such a host (RFC 6761, section 6.3). HTTP/1.0 may omit it. */
static bool is_local_host(struct str host)
{
    struct address address;
    return host.length == 0 || str_equal(host, STR("localhost")) ||
           str_ends_with(host, STR(".localhost")) || address_parse(host, &address);
}

void exchange_start(struct exchange *exchange, const struct router *router)
{
    struct request *request = &exchange->request;
    const struct listener_config *listener = router_get_listener(router);
    exchange->input_epoch = input_epoch_get_stamp();
    exchange->router = router;
    request->method = identify_method(request->method_name);
    request->peer = request->client;
    const struct cidr_list *trusted = listener->trusted_proxies;
    if (trusted->count && cidr_list_contains(trusted, &request->peer))
        forwarded_apply(exchange, trusted);
    const char *target_error = request_target_parse(request, &exchange->arena);
    if (target_error)
        exchange_reject_malformed(exchange, 400, target_error);
    else if (exchange->arena.failed)
        exchange_fail(exchange, 503, "out of memory");
    else if (is_misdirected(request, listener))
        exchange_fail(exchange, 421, "an https URL needs a connection with TLS");
    else if (listener->local_hosts_only && !is_local_host(request->host))
        exchange_fail(exchange, 421, "this listener serves only localhost and IP addresses");
    else if (!parse_expectations(exchange))
        exchange_fail(exchange, 417, "the only expectation supported is 100-continue");
    else if (!request->path.data)
        exchange_respond_with_methods(exchange, METHOD_ANY);
    else
        start_phases(exchange);
}
