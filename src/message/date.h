/* HTTP dates (RFC 9110, section 5.6.7). */
#pragma once

#include "base/str.h"

#include <time.h>

static constexpr size_t DATE_LENGTH = sizeof "Sun, 06 Nov 1994 08:49:37 GMT" - 1;

/* Any thread. Writes no NUL. `time` is clamped to the years 1970 to 9999. */
struct str date_format(char output[DATE_LENGTH], time_t time);

static constexpr size_t DATE_ISO_LENGTH = sizeof "1994-11-06T08:49:37Z" - 1;

/* The same in RFC 3339's form. */
struct str date_format_iso(char output[DATE_ISO_LENGTH], time_t time);

/* Accepts all three formats that RFC 9110 requires of a recipient. */
[[nodiscard]] bool date_parse(struct str text, time_t *time);

/* Loop thread only; valid until the next call. */
struct str date_get_current(void);
