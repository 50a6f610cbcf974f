/* Declares the handlers of config/handlers.def. */
#pragma once

#include "http/handler.h"

#define HANDLER(kind, name, ...) extern const struct handler name##_handler;
#define API HANDLER
#include "config/handlers.def"
#undef API
#undef HANDLER

/* Makes `api = health` respond with 503 from now on. */
void health_report_stopping(void);
