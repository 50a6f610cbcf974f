/* The steps that every request passes through: phases before and after its handler, and output
 * stages for its response. They are registered from above, in process/http_pipeline.c. */
#pragma once

#include "http/output_stage.h"

/* In execution order. */
enum phase_type {
    PHASE_ROUTE,   /* selects `exchange->route` */
    PHASE_ACCESS,  /* may reject the request */
    PHASE_CONTENT, /* responds, or starts the handler */
    PHASE_LOG,     /* runs when the exchange closes, and always continues */
};

enum phase_result {
    PHASE_CONTINUE,
    PHASE_SUSPENDED, /* it waits with a call from exchange.h, then calls exchange_resume_phases */
    PHASE_DONE,      /* it has responded, failed the exchange or started the handler */
};

struct phase {
    enum phase_type type;
    enum phase_result (*run)(struct exchange *);
    /* Optional, for access and content phases. Evaluated once per route, so that a disabled phase
     * costs a request nothing. */
    bool (*is_enabled)(const struct route *);
};

/* At most 32 phases, sorted by type, and 32 stages. The last content phase must not continue. */
struct pipeline {
    const struct phase *phases;
    size_t phase_count;
    const struct output_stage_kind *const *stages;
    size_t stage_count;

    /* Derived by pipeline_init: a bit for each index. */
    uint32_t route_phases, log_phases, error_stages;
};

extern struct pipeline active_pipeline;

/* Once per worker. The arrays of `pipeline` must remain valid. */
void pipeline_init(struct pipeline pipeline);

/* Selects the phases and stages that apply to `route`. */
void pipeline_configure_route(struct route *route);

/* Removes the lowest bit from a nonzero `mask`, and returns its index. */
static inline unsigned pipeline_pop_index(uint32_t *mask)
{
    unsigned index = __builtin_ctz(*mask);
    *mask &= *mask - 1;
    return index;
}

/* Reports the `result` of a suspended phase. */
void exchange_resume_phases(struct exchange *exchange, enum phase_result result);

/* The phases that http/ provides. */
enum phase_result exchange_find_route(struct exchange *exchange);
enum phase_result exchange_run_handler(struct exchange *exchange);
enum phase_result exchange_log_completion(struct exchange *exchange);
