/* Every request phase and output stage, in execution order. A new one is a row here. */
#include "process/http_pipeline.h"

#include "auth/access.h"
#include "filters/cache_policy.h"
#include "filters/cors.h"
#include "filters/route_headers.h"

/* The rate limit precedes authentication, so that a flood of passwords is rejected unhashed. */
static const struct phase phases[] = {
    {PHASE_ROUTE, exchange_find_route, nullptr},
    {PHASE_ACCESS, access_check_network, access_has_network_rules},
    {PHASE_ACCESS, access_check_rate_limit, access_has_rate_limit},
    {PHASE_ACCESS, cors_respond_to_preflight, cors_is_enabled},
    {PHASE_ACCESS, access_check_credentials, access_has_credentials},
    {PHASE_CONTENT, exchange_run_handler, nullptr},
    {PHASE_LOG, exchange_log_completion, nullptr},
};

/* `header` lines override the CORS headers, and the cache policies override `header` lines. */
static const struct output_stage_kind *const stages[] = {
    &cors_stage,
    &route_headers_stage,
    &private_cache_policy_stage,
    &error_cache_policy_stage,
};

void http_pipeline_register(void)
{
    pipeline_init((struct pipeline){.phases = phases,
                                    .phase_count = COUNT_OF(phases),
                                    .stages = stages,
                                    .stage_count = COUNT_OF(stages)});
}
