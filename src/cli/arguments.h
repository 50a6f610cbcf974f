/* The command line, checked against commands.def. */
#pragma once

#include "cli/commands.h"

static constexpr int EXIT_USAGE = 2;

struct arguments {
    enum command_id command;
    const char *operand;           /* nullptr if not given */
    const char *flags[FLAG_COUNT]; /* nullptr if not given; empty for one that takes no argument */
};

/* On a usage error, prints the cause and returns false. */
[[nodiscard]] bool arguments_parse(int count, char **words, struct arguments *arguments);
