#include "upstream/upstream.h"

#include "upstream/connector.h"
#include "upstream/dns.h"
#include "upstream/health.h"
#include "upstream/http1_client.h"

#include <stdlib.h>

static bool open_backend(struct backend *backend, struct secret ca_bundle,
                         struct error_message *error_message)
{
    struct balancer *balancer = backend->balancer;
    const struct config_backend *config = backend->config;
    const struct config_address *address = &config->address;
    backend->protocol = &http1_client_protocol;
    backend->connections = stats_open(METRIC_BACKEND_CONNECTIONS, config->text);
    backend->failures = stats_open(METRIC_BACKEND_FAILURES, config->text);
    if (config->uses_tls && !balancer->tls &&
        !(balancer->tls = tls_context_create_for_backends(ca_bundle, error_message)))
        return false;
    if (address->length == 0)
        return dns_watch_backend(backend);
    return peer_add(backend, (const void *)&address->socket, address->length) != nullptr;
}

struct balancer *upstream_open(const struct upstream_config *config, struct str health_host,
                               struct secret ca_bundle, struct error_message *error_message)
{
    size_t count = config->backends.count;
    struct balancer *balancer = calloc(1, sizeof *balancer + count * sizeof *balancer->backends);
    error_message_set(error_message, "out of memory");
    if (!balancer)
        return nullptr;
    balancer->config = config;
    balancer->health_host = health_host;
    list_init(&balancer->dns_waiters);
    for (size_t index = 0; index < count; index++) {
        struct backend *backend = &balancer->backends[index];
        *backend = (struct backend){.balancer = balancer, .config = &config->backends.items[index]};
        list_init(&backend->peers);
    }
    bool is_open = connector_init_queues(balancer) && health_init_queues(balancer);
    for (size_t index = 0; is_open && index < count; index++)
        is_open = open_backend(&balancer->backends[index], ca_bundle, error_message);
    if (is_open)
        return balancer;
    upstream_close(balancer);
    return nullptr;
}

void upstream_close(struct balancer *balancer)
{
    if (!balancer)
        return;
    for (size_t index = 0; index < balancer->config->backends.count; index++) {
        struct backend *backend = &balancer->backends[index];
        deadline_cancel(&backend->next_lookup);
        list_for_each_safe (struct peer, peer, &backend->peers, link)
            peer_remove(peer);
    }
    tls_context_free(balancer->tls);
    free(balancer);
}
