/* The table that `reactord status` prints. */
#pragma once

#include "process/generation.h"

void status_describe(const struct generation *generation, bool is_stopping, struct buffer *text);
