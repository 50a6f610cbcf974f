#include "stats/metrics_format.h"

#include "base/escape.h"

#include <time.h>

#define BILLION UINT64_C(1000000000)

/* Exact, which a double would not be. */
static void append_value(struct buffer *output, uint64_t value, enum metric_unit unit)
{
    buffer_append_number(output, unit == METRIC_UNIT_NANO ? value / BILLION : value);
    if (unit != METRIC_UNIT_NANO || value % BILLION == 0)
        return;
    char storage[STR_NUMBER_SIZE];
    struct str fraction = str_skip(str_format_number(storage, BILLION + value % BILLION), 1);
    while (str_ends_with(fraction, STR("0")))
        fraction.length--;
    buffer_append(output, STR("."));
    buffer_append(output, fraction);
}

/* The series that is being formatted. */
struct samples {
    struct buffer *output;
    const struct metric *metric;
    const struct series *series;
};

static void append_label(struct buffer *output, struct str start, struct str name, struct str value)
{
    buffer_append(output, start);
    buffer_append(output, name);
    buffer_append(output, STR("=\""));
    escape_label(output, value);
    buffer_append(output, STR("\""));
}

/* `name` and `value_label` are a second label, if they are not empty. */
static void append_sample(const struct samples *samples, struct str suffix, struct str name,
                          struct str value_label, uint64_t value, enum metric_unit unit)
{
    struct buffer *output = samples->output;
    struct str label = samples->metric->label;
    buffer_append(output, samples->metric->name);
    buffer_append(output, suffix);
    if (label.length)
        append_label(output, STR("{"), label, samples->series->label);
    if (name.length)
        append_label(output, label.length ? STR(",") : STR("{"), name, value_label);
    buffer_append(output, label.length || name.length ? STR("} ") : STR(" "));
    append_value(output, value, unit);
    buffer_append(output, STR("\n"));
}

static void append_variants(const struct samples *samples)
{
    const struct record *record = &samples->series->record;
    struct str label_values = samples->metric->variants, name = samples->metric->variant_label;
    for (size_t index = 0; index < record->width; index++)
        append_sample(samples, STR(""), name, str_trim(str_cut(&label_values, ',')),
                      counter_get(&record->values[index]), samples->metric->unit);
}

static void append_histogram(const struct samples *samples, struct str bounds)
{
    const struct counter *values = samples->series->record.values;
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < STATS_BUCKET_COUNT; bucket++) {
        count += counter_get(&values[bucket]);
        struct str bound = bounds.data ? str_cut(&bounds, ',') : STR("+Inf");
        append_sample(samples, STR("_bucket"), STR("le"), bound, count, METRIC_UNIT_WHOLE);
    }
    append_sample(samples, STR("_sum"), STR(""), STR(""), counter_get(&values[STATS_BUCKET_COUNT]),
                  METRIC_UNIT_NANO);
    append_sample(samples, STR("_count"), STR(""), STR(""), count, METRIC_UNIT_WHOLE);
}

static void append_finite_bounds(struct buffer *output)
{
    for (size_t bucket = 0; bucket < STATS_BUCKET_COUNT - 1; bucket++) {
        buffer_append(output, bucket ? STR(",") : STR(""));
        append_value(output, stats_bucket_bounds[bucket], METRIC_UNIT_NANO);
    }
}

void metrics_format_prometheus(struct buffer *output, const struct metrics_snapshot *snapshot)
{
    struct buffer bounds = {};
    append_finite_bounds(&bounds);
    for (size_t id = 0; id < METRIC_COUNT; id++) {
        const struct metric *metric = &metrics[id];
        if (snapshot->of[id].count)
            buffer_printf(output, "# HELP %s %s\n# TYPE %s %s\n", metric->name.data,
                          metric->help.data, metric->name.data, metric_get_type_name(metric));
        for (size_t index = 0; index < snapshot->of[id].count; index++) {
            struct samples samples = {output, metric, snapshot->of[id].items[index]};
            if (metric->type == METRIC_TYPE_HISTOGRAM)
                append_histogram(&samples, buffer_get_view(&bounds));
            else
                append_variants(&samples);
        }
    }
    output->failed |= bounds.failed;
    buffer_free(&bounds);
}

static void append_json_series(struct buffer *output, const struct metric *metric,
                               const struct series *series)
{
    buffer_append(output, STR("\""));
    escape_json(output, series->label);
    for (size_t index = 0; index < series->record.width; index++) {
        bool is_bucket = metric->type == METRIC_TYPE_HISTOGRAM && index < STATS_BUCKET_COUNT;
        buffer_append(output, index ? STR(",") : STR("\":["));
        append_value(output, counter_get(&series->record.values[index]),
                     is_bucket ? METRIC_UNIT_WHOLE : metric->unit);
    }
    buffer_append(output, STR("]"));
}

void metrics_format_json(struct buffer *output, const struct metrics_snapshot *snapshot)
{
    buffer_printf(output, "{\"now\":%lld,\"bounds\":[", (long long)time(nullptr));
    append_finite_bounds(output);
    buffer_append(output, STR("],\"metrics\":{"));
    for (size_t id = 0; id < METRIC_COUNT; id++) {
        buffer_printf(output, "%s\n\"%s\":{", id ? "," : "", metrics[id].name.data);
        for (size_t index = 0; index < snapshot->of[id].count; index++) {
            buffer_append(output, index ? STR(",") : STR(""));
            append_json_series(output, &metrics[id], snapshot->of[id].items[index]);
        }
        buffer_append(output, STR("}"));
    }
    buffer_append(output, STR("}}\n"));
}
