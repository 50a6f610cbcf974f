#include "stats/metric.h"

#include <xxhash.h>

#define MICROSECONDS(count) (UINT64_C(1000) * (count))
#define MILLISECONDS(count) (UINT64_C(1000000) * (count))

const uint64_t stats_bucket_bounds[STATS_BUCKET_COUNT] = {
    MICROSECONDS(100),  MICROSECONDS(250),  MICROSECONDS(500),  MILLISECONDS(1),
    MICROSECONDS(2500), MILLISECONDS(5),    MILLISECONDS(10),   MILLISECONDS(25),
    MILLISECONDS(50),   MILLISECONDS(100),  MILLISECONDS(250),  MILLISECONDS(500),
    MILLISECONDS(1000), MILLISECONDS(2500), MILLISECONDS(5000), MILLISECONDS(10000),
    UINT64_MAX,
};

#define VARIANT_STRINGS(label, ...) STR_INITIALIZER(#label), STR_INITIALIZER(#__VA_ARGS__)

const struct metric metrics[METRIC_COUNT] = {
#define METRIC(id, name, type, unit, label, variants, help)                                        \
    {STR_INITIALIZER("reactord_" name),                                                            \
     METRIC_TYPE_##type,                                                                           \
     METRIC_UNIT_##unit,                                                                           \
     STR_INITIALIZER(label),                                                                       \
     VARIANT_STRINGS variants,                                                                     \
     STR_INITIALIZER(help)},
#include "stats/metrics.def"
#undef METRIC
};

size_t metric_get_width(const struct metric *metric)
{
    if (metric->type == METRIC_TYPE_HISTOGRAM)
        return STATS_BUCKET_COUNT + 1;
    size_t width = 0;
    for (struct str rest = metric->variants; rest.data; str_cut(&rest, ','))
        width++;
    return width;
}

uint64_t metric_get_signature(const struct metric *metric)
{
    uint64_t shape = XXH3_64bits_withSeed(metric->variants.data, metric->variants.length,
                                          metric_get_width(metric));
    return XXH3_64bits_withSeed(metric->name.data, metric->name.length, shape);
}

const char *metric_get_type_name(const struct metric *metric)
{
    if (metric->type == METRIC_TYPE_HISTOGRAM)
        return "histogram";
    return metric->type == METRIC_TYPE_COUNTER ? "counter" : "gauge";
}
