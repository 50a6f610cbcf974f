#pragma once

#include "http/output_stage.h"

/* Applies a route's `header` lines. */
extern const struct output_stage_kind route_headers_stage;
