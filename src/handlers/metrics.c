/* `api = metrics` and `api = status`. With many routes and workers a report takes too long to
 * format on the loop, so that runs on the thread pool. */
#include "handlers/handlers.h"
#include "http/exchange.h"
#include "stats/metrics_format.h"

#define STATUS_POLICY                                                                              \
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "                  \
    "connect-src 'self'; img-src data:; frame-ancestors 'self'"

static const unsigned char status_page[] = {
#embed "status.html"
};

/* Each scrape retains its report until the client has read it. */
static constexpr size_t SCRAPE_LIMIT = 64;

static unsigned scrape_count;

struct scrape {
    struct job job;
    void (*format)(struct buffer *, const struct metrics_snapshot *);
    struct str media_type;
    struct buffer text;
};

static bool format_report(struct job *job)
{
    struct scrape *scrape = CONTAINER_OF(job, struct scrape, job);
    struct metrics_snapshot snapshot;
    if (metrics_snapshot_take(&snapshot, COUNTER_SHM_ALL_PROCESSES))
        scrape->format(&scrape->text, &snapshot);
    else
        scrape->text.failed = true;
    metrics_snapshot_free(&snapshot);
    return false;
}

static void on_report_formatted(struct exchange *exchange, void *state, struct job *)
{
    struct scrape *scrape = state;
    if (scrape->text.failed)
        exchange_fail(exchange, 503, "the counters could not be read");
    else
        exchange_respond_with_body(exchange, 200, scrape->media_type,
                                   buffer_get_view(&scrape->text));
}

static void start_scrape(struct exchange *exchange, struct scrape *scrape,
                         void (*format)(struct buffer *, const struct metrics_snapshot *),
                         struct str media_type)
{
    static const struct job_kind kind = {.work = format_report};
    if (scrape_count == SCRAPE_LIMIT) {
        exchange_fail(exchange, 503, "too many concurrent metrics requests");
        return;
    }
    scrape_count++;
    scrape->format = format;
    scrape->media_type = media_type;
    exchange_add_header(exchange, STR("Cache-Control"), STR("no-store"));
    if (!exchange_respond_if_conditional(exchange))
        exchange_submit_job(exchange, exchange->route->context, &scrape->job, &kind,
                            on_report_formatted, scrape);
}

static void start_metrics(struct exchange *exchange, void *state)
{
    start_scrape(exchange, state, metrics_format_prometheus,
                 STR("text/plain; version=0.0.4; charset=utf-8"));
}

static void start_status(struct exchange *exchange, void *state)
{
    if (str_equal(exchange->request.query, STR("json"))) {
        start_scrape(exchange, state, metrics_format_json, STR("application/json"));
        return;
    }
    exchange_add_header(exchange, STR("Cache-Control"), STR("no-cache"));
    exchange_add_header(exchange, STR("Content-Security-Policy"), STR(STATUS_POLICY));
    if (!exchange_respond_if_conditional(exchange))
        exchange_respond_with_body(exchange, 200, STR("text/html; charset=utf-8"),
                                   (struct str){(const char *)status_page, sizeof status_page});
}

static void on_dispose(void *state)
{
    struct scrape *scrape = state;
    scrape_count -= scrape->format != nullptr;
    buffer_free(&scrape->text);
}

/* Reports have a dedicated work queue, because metrics matter most when the other queues are full.
 */
static bool open_route(struct route *route, const struct config *, struct error_message *)
{
    static struct work_queue work_queue;
    if (!work_queue.name.data) {
        work_queue_open(&work_queue, STR("metrics"));
        work_queue_limit_threads(&work_queue, 1);
    }
    route->context = &work_queue;
    return true;
}

const struct handler metrics_handler = {
    .methods = METHOD_GET | METHOD_HEAD,
    .uses_problem_details = true,
    .state_size = sizeof(struct scrape),
    .open = open_route,
    .start = start_metrics,
    .dispose = on_dispose,
};

const struct handler status_handler = {
    .methods = METHOD_GET | METHOD_HEAD,
    .uses_problem_details = true,
    .state_size = sizeof(struct scrape),
    .open = open_route,
    .start = start_status,
    .dispose = on_dispose,
};
