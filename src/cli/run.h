/* The implementation of each command. */
#pragma once

#include "cli/arguments.h"

/* Returns the exit status. */
int run_command(const struct arguments *arguments);
