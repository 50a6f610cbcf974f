/* HTTP as a listener's service. */
#pragma once

#include "http/router.h"
#include "net/listener.h"

/* Once in a worker, after connections_init. */
void http_init(const struct server_config *config);

struct service http_service_create(const struct listener_config *config, struct router *router);
