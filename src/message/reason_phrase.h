#pragma once

#include "base/str.h"

/* The reason phrase of a status code; empty for one that has none. */
struct str reason_phrase_get(int status);
