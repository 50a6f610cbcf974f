/* Metrics and log entries for an exchange. */
#include "http/exchange_internal.h"
#include "http/file_sender.h"
#include "http/pipeline.h"
#include "log/access_log.h"
#include "log/redact.h"
#include "net/connection.h"
#include "stats/stats.h"

/* The status that nginx logs for a request without a response. */
static constexpr int STATUS_CLIENT_CLOSED = 499;

void route_open_counters(struct route_counters *counters, struct str name)
{
    counters->requests = stats_open(METRIC_REQUESTS, name);
    counters->durations = stats_open(METRIC_REQUEST_DURATION, name);
    counters->bytes = stats_open(METRIC_BODY_BYTES, name);
}

static const struct route_counters *get_route_counters(const struct route *route)
{
    static struct route_counters unrouted;
    if (route)
        return &route->counters;
    if (!unrouted.requests)
        route_open_counters(&unrouted, STR("(none)"));
    return &unrouted;
}

struct str exchange_get_id(struct exchange *exchange)
{
    char *storage;
    if (!exchange->id.data && (storage = arena_allocate(&exchange->arena, ACCESS_ID_SIZE)))
        exchange->id = access_log_generate_id(storage);
    return exchange->id;
}

const char *exchange_describe(struct exchange *exchange)
{
    const struct request *request = &exchange->request;
    char storage[ADDRESS_TEXT_SIZE];
    struct buffer redacted = {};
    struct str path = redact_url(&redacted, request->raw_path);
    path = str_prefix(str_cut(&path, ';'), 256); /* a session's ID may follow the semicolon */
    struct str client = address_format(&request->client, storage), id = exchange_get_id(exchange);
    struct str text = arena_printf(&exchange->arena, "%.*s %.*s from %.*s (id %.*s)",
                                   STR_PRINTED(request->method_name), STR_PRINTED(path),
                                   STR_PRINTED(client), STR_PRINTED(id));
    buffer_free(&redacted);
    return text.data ? text.data : "a request";
}

static struct str get_protocol_name(unsigned version)
{
    return version == 11 ? STR("HTTP/1.1") : version == 20 ? STR("HTTP/2.0") : STR("HTTP/1.0");
}

static void write_entry(struct exchange *exchange, int status, bool aborted, uint64_t bytes_sent,
                        uint64_t nanoseconds)
{
    const struct request *request = &exchange->request;
    access_log_write(&(struct access_entry){
        .client = request->client,
        .id = exchange_get_id(exchange),
        .user = exchange->user,
        .method = request->method_name,
        .target = request->target,
        .protocol = get_protocol_name(request->version),
        .host = request->host,
        .route = exchange->route ? exchange->route->config->name : (struct str){},
        .referer = request_get_header(request, HEADER_REFERER),
        .user_agent = request_get_header(request, HEADER_USER_AGENT),
        .status = status,
        .aborted = aborted,
        .bytes_sent = bytes_sent,
        .bytes_received = exchange->bytes_received,
        .nanoseconds = nanoseconds,
    });
}

/* The part of `response.body_bytes` that the protocol did not consume. */
static uint64_t count_unsent_bytes(const struct exchange *exchange)
{
    const struct file_sender *sender = exchange->file_sender;
    bool has_unread_range = sender && !sender->uses_sendfile && !exchange->stages;
    return exchange->outgoing.length + (has_unread_range ? sender->remainder.length : 0);
}

enum phase_result exchange_log_completion(struct exchange *exchange)
{
    const struct route_counters *counters = get_route_counters(exchange->route);
    int status = exchange_has_response(exchange) ? exchange->response.status : STATUS_CLIENT_CLOSED;
    uint64_t nanoseconds = connections_get_dispatch_time_ns() - exchange->start_time_ns;
    uint64_t bytes_sent = exchange->response.body_bytes;
    bool aborted = !exchange_is_response_complete(exchange);
    if (aborted) {
        bytes_sent -= count_unsent_bytes(exchange);
        counter_add(stats_get(METRIC_REQUESTS_ABORTED), 1);
    }
    counter_add(&counters->requests[MIN((unsigned)status / 100 - 1, METRIC_REQUESTS_5xx)], 1);
    counter_add(&counters->bytes[METRIC_BODY_BYTES_received], (int64_t)exchange->bytes_received);
    counter_add(&counters->bytes[METRIC_BODY_BYTES_sent], (int64_t)bytes_sent);
    if (!exchange->is_upgraded) /* a tunnel's duration is not a latency */
        counter_observe(counters->durations, nanoseconds);
    if (access_log_is_enabled())
        write_entry(exchange, status, aborted, bytes_sent, nanoseconds);
    return PHASE_CONTINUE;
}
