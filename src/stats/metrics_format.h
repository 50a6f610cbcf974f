/* A snapshot as text. */
#pragma once

#include "base/buffer.h"
#include "stats/metrics_snapshot.h"

/* Prometheus's text format, version 0.0.4. */
void metrics_format_prometheus(struct buffer *output, const struct metrics_snapshot *snapshot);

/* For the status page: {"now": SECONDS, "bounds": [...], "metrics": {NAME: {LABEL: [VALUE, ...]}}}.
 * A histogram's values are its buckets, which are not cumulative, and its sum. */
void metrics_format_json(struct buffer *output, const struct metrics_snapshot *snapshot);
