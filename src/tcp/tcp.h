/* A `[tcp]` section as a listener's service. */
#pragma once

#include "net/listener.h"

/* Fills in all of `service` but its `tls`. */
[[nodiscard]] bool tcp_open(struct service *service, const struct listener_config *listener,
                            struct error_message *error_message);

/* After the loop's end. */
void tcp_close(struct service *service);
