#include "process/runtime.h"

#include "base/log.h"
#include "event/work_queue.h"
#include "log/access_log.h"
#include "net/listener.h"
#include "net/load_shedding.h"
#include "net/tunnel.h"
#include "process/services.h"
#include "stats/stats.h"

bool runtime_start(const struct config *config, struct runtime_options options,
                   struct error_message *error_message)
{
    const struct server_config *server = &config->server;
    struct runtime_limits limits;
    log_start();
    if (!stats_attach(error_message) || !access_log_start(server, error_message) ||
        !options.resolve_limits(&limits, error_message))
        return false;
    work_queues_init(limits.thread_count, limits.core_count, server->pool_timeout);
    load_shedding_init(limits.connection_memory, limits.descriptor_limit);
    connections_init(server);
    char digits[STR_NUMBER_SIZE];
    connections_set_gauge(
        stats_open(METRIC_CONNECTIONS, str_format_number(digits, options.worker_number)));
    listeners_init(limits.max_connections);
    tunnels_init(config, limits.max_connections, limits.descriptor_limit, limits.connection_memory);
    return services_open(config, error_message);
}
