#pragma once

#include <stddef.h>
#include <sys/param.h> /* MIN and MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* The struct that embeds what `pointer` points to. */
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

#define PRINTF_LIKE(format_index) [[gnu::format(printf, format_index, (format_index) + 1)]]

static constexpr int KIB = 1024;
static constexpr int MIB = 1024 * KIB;
