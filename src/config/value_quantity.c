/* Numbers, durations, sizes and rates. */
#include "config/values.h"

#include <assert.h>
#include <ctype.h>
#include <stdckdint.h>

struct unit {
    struct str names;
    uint64_t factor;
};

struct quantity_type {
    const char *description;
    uint64_t default_factor; /* the factor of a number with no unit */
    struct unit units[6];
};

static const struct quantity_type numbers = {.description = "a whole number", .default_factor = 1};

static const struct quantity_type automatic_numbers = {.description = "a whole number or auto",
                                                       .default_factor = 1};

static const struct quantity_type durations = {
    "a duration such as 500ms, 30s or 5m",
    1000,
    {
        {STR_INITIALIZER("ms, msec, millisecond, milliseconds"), 1},
        {STR_INITIALIZER("s, sec, secs, second, seconds"), 1000},
        {STR_INITIALIZER("m, min, mins, minute, minutes"), 60 * 1000},
        {STR_INITIALIZER("h, hr, hour, hours"), 60 * 60 * 1000},
        {STR_INITIALIZER("d, day, days"), 24 * 60 * 60 * 1000},
    },
};

static const struct quantity_type sizes = {
    "a size such as 512, 64k or 16 MiB",
    1,
    {
        {STR_INITIALIZER("b, byte, bytes"), 1},
        {STR_INITIALIZER("k, kb, kib"), UINT64_C(1) << 10},
        {STR_INITIALIZER("m, mb, mib"), UINT64_C(1) << 20},
        {STR_INITIALIZER("g, gb, gib"), UINT64_C(1) << 30},
        {STR_INITIALIZER("t, tb, tib"), UINT64_C(1) << 40},
    },
};

static struct str consume_digits(struct str *rest)
{
    size_t count = 0;
    while (count < rest->length && isdigit((unsigned char)rest->data[count]))
        count++;
    struct str digits = str_prefix(*rest, count);
    *rest = str_skip(*rest, count);
    return digits;
}

static uint64_t get_unit_factor(const struct quantity_type *type, struct str unit)
{
    for (const struct unit *known = type->units; known->factor; known++)
        if (str_list_has(known->names, unit))
            return known->factor;
    return unit.length ? 0 : type->default_factor;
}

/* `factor` times 0.DIGITS, rounded down. */
static uint64_t scale_fraction(struct str digits, uint64_t factor)
{
    uint64_t scaled = 0;
    while (digits.length)
        scaled = (scaled + (digits.data[--digits.length] - '0') * factor) / 10;
    return scaled;
}

/* An overflow gives UINT64_MAX, which the range check rejects. */
static bool read_quantity(const struct quantity_type *type, struct str text, uint64_t *amount)
{
    struct str integer_part = consume_digits(&text), fraction = {};
    if (str_starts_with(text, STR("."))) {
        text = str_skip(text, 1);
        fraction = consume_digits(&text);
    }
    uint64_t factor = get_unit_factor(type, str_trim(text));
    if (!factor || integer_part.length + fraction.length == 0 || (fraction.data && factor == 1))
        return false;
    *amount = 0;
    if ((integer_part.length && !str_parse_number(integer_part, amount)) ||
        ckd_mul(amount, *amount, factor) ||
        ckd_add(amount, *amount, scale_fraction(fraction, factor)))
        *amount = UINT64_MAX;
    return true;
}

static bool is_in_range(const struct quantity_type *type, struct str range, uint64_t amount)
{
    uint64_t minimum = 0, maximum = 0;
    [[maybe_unused]] bool is_valid = read_quantity(type, str_cut(&range, ' '), &minimum) &&
                                     str_equal(str_cut(&range, ' '), STR("to")) &&
                                     read_quantity(type, range, &maximum);
    assert(is_valid);
    return amount >= minimum && amount <= maximum;
}

static bool parse_quantity(const struct quantity_type *type, const struct value *value,
                           uint64_t *amount, struct error_message *error_message)
{
    if (!read_quantity(type, value->text, amount))
        return error_message_set(error_message, "'%.*s' is not %s", STR_PRINTED(value->text),
                                 type->description);
    return is_in_range(type, value->allowed, *amount) ||
           error_message_set(error_message, "%.*s is outside the range %.*s",
                             STR_PRINTED(value->text), STR_PRINTED(value->allowed));
}

static bool parse_number(const struct value *value, void *member,
                         struct error_message *error_message)
{
    return parse_quantity(&numbers, value, member, error_message);
}

const struct value_type number_type = {
    .name = "number",
    .help = "Decimal digits, with nothing between them.",
    .parse = parse_number,
};

static bool parse_automatic(const struct value *value, void *member,
                            struct error_message *error_message)
{
    *(uint64_t *)member = 0;
    return str_equal_nocase(value->text, STR("auto")) ||
           parse_quantity(&automatic_numbers, value, member, error_message);
}

const struct value_type automatic_type = {
    .name = "number or auto",
    .help = "A number, or `auto` to let reactord choose as the key describes.",
    .parse = parse_automatic,
};

static bool parse_duration(const struct value *value, void *member,
                           struct error_message *error_message)
{
    return parse_quantity(&durations, value, member, error_message);
}

const struct value_type duration_type = {
    .name = "duration",
    .help = "`500ms`, `30s`, `1.5 min`, `2h` or `1d`. A bare number is seconds.",
    .parse = parse_duration,
};

static bool parse_size(const struct value *value, void *member, struct error_message *error_message)
{
    return parse_quantity(&sizes, value, member, error_message);
}

const struct value_type size_type = {
    .name = "size",
    .help =
        "`64k`, `64KB`, `64 MiB`, `1.5G` or `2T`, all in powers of 1,024. A bare number is bytes.",
    .parse = parse_size,
};

/* nginx's `100r/s` is accepted too. */
static bool parse_rate(const struct value *value, void *member, struct error_message *error_message)
{
    struct config_rate *rate = member;
    struct str rest = value->text, count = consume_digits(&rest);
    struct str count_unit = str_trim(str_cut(&rest, '/')), period = str_trim(rest);
    rate->period = period.length ? get_unit_factor(&durations, period) : 0;
    if (!str_parse_number(count, &rate->count) ||
        (count_unit.length && !str_list_has(STR("r, req, requests"), count_unit)) ||
        (!rate->period && !read_quantity(&durations, period, &rate->period)))
        return error_message_set(error_message,
                                 "'%.*s' is not a rate such as 100/s, 30/min or 5/10s",
                                 STR_PRINTED(value->text));
    return (is_in_range(&durations, STR("1ms to 1d"), rate->period) && rate->count > 0 &&
            rate->count <= rate->period * 1000) ||
           error_message_set(error_message, "%.*s is outside the range 1/d to 1000000/s",
                             STR_PRINTED(value->text));
}

const struct value_type rate_type = {
    .name = "rate",
    .help = "A count, a slash and a time of up to a day: `100/s`, `30/min` or `5/10s`.",
    .parse = parse_rate,
};
