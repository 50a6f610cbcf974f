/* The rows of metrics.def, for code that reads the values. */
#pragma once

#include "stats/stats.h"

/* The numbers are in shared memory, which another version of the program may read. */
enum metric_type : uint16_t {
    METRIC_TYPE_COUNTER = 0,
    METRIC_TYPE_GAUGE = 1,
    METRIC_TYPE_PEAK = 2,
    METRIC_TYPE_HISTOGRAM = 3,
};

enum metric_unit {
    METRIC_UNIT_WHOLE,
    METRIC_UNIT_NANO,
};

static constexpr size_t METRIC_WIDTH_LIMIT = 32;

struct metric {
    struct str name;
    enum metric_type type;
    enum metric_unit unit;
    struct str label;
    struct str variant_label, variants; /* the values are a comma-separated list */
    struct str help;
};

extern const struct metric metrics[METRIC_COUNT];

/* How many values each series has. */
size_t metric_get_width(const struct metric *metric);

/* Identifies the metric in shared memory. It does not depend on the other rows, so counts survive
 * an upgrade that adds some. */
uint64_t metric_get_signature(const struct metric *metric);

/* "counter", "gauge" or "histogram". */
const char *metric_get_type_name(const struct metric *metric);
