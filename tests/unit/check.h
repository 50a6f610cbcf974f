/* cmocka, with its prerequisite headers, and an assertion on strings. */
#pragma once

#include "base/str.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define assert_str(actual, expected)                                                               \
    do {                                                                                           \
        struct str checked = (actual);                                                             \
        assert_int_equal(checked.length, strlen(expected));                                        \
        assert_memory_equal(checked.data ? checked.data : "", expected, checked.length);           \
    } while (0)
