/* A route's `cors` key: cross-origin resource sharing (the Fetch standard). */
#pragma once

#include "http/pipeline.h"

bool cors_is_enabled(const struct route *route);

/* An access phase. It must precede authentication, because a preflight carries no credentials. */
enum phase_result cors_respond_to_preflight(struct exchange *exchange);

/* Adds the Access-Control headers to every response of the route. */
extern const struct output_stage_kind cors_stage;
