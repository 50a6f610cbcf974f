#include "http/pipeline.h"

#include <assert.h>

struct pipeline active_pipeline;

void pipeline_init(struct pipeline pipeline)
{
    assert(pipeline.phase_count <= UINT32_WIDTH && pipeline.stage_count <= UINT32_WIDTH);
    for (size_t index = 0; index < pipeline.phase_count; index++) {
        enum phase_type type = pipeline.phases[index].type;
        assert(index == 0 || pipeline.phases[index - 1].type <= type);
        pipeline.route_phases |= (uint32_t)(type == PHASE_ROUTE) << index;
        pipeline.log_phases |= (uint32_t)(type == PHASE_LOG) << index;
    }
    for (size_t index = 0; index < pipeline.stage_count; index++)
        pipeline.error_stages |= (uint32_t)pipeline.stages[index]->applies_to_errors << index;
    active_pipeline = pipeline;
}

void pipeline_configure_route(struct route *route)
{
    route->phases = route->stages = 0;
    for (size_t index = 0; index < active_pipeline.phase_count; index++) {
        const struct phase *phase = &active_pipeline.phases[index];
        if ((phase->type == PHASE_ACCESS || phase->type == PHASE_CONTENT) &&
            (!phase->is_enabled || phase->is_enabled(route)))
            route->phases |= 1u << index;
    }
    for (size_t index = 0; index < active_pipeline.stage_count; index++) {
        const struct output_stage_kind *kind = active_pipeline.stages[index];
        if (kind->is_enabled && kind->is_enabled(route))
            route->stages |= 1u << index;
    }
}
