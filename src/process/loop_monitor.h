/* Samples a worker's event loop ten times a second, for the lag and utilisation metrics and the
 * logs' periodic reports. It does not keep the loop alive. */
#pragma once

#include "base/error_message.h"

/* `number` is the worker's number in its generation, which labels its metrics. */
[[nodiscard]] bool loop_monitor_start(unsigned number, struct error_message *error_message);
