#include "process/services.h"

#include "auth/access.h"
#include "handlers/handlers.h"
#include "net/client_limits.h"
#include "process/http_service.h"
#include "tcp/tcp.h"
#include "tls/context.h"

#include <assert.h>
#include <stdlib.h>
#include <unistd.h>

struct acceptor {
    struct list link;
    uint32_t listener_index, slot;
    struct listener *listener;
};

static const struct handler *const handlers[] = {
#define HANDLER(kind, name, ...) [ROUTE_##kind] = &name##_handler,
#define API HANDLER
#include "config/handlers.def"
#undef API
#undef HANDLER
};

static struct arena arena;
static struct route *routes;
static struct router **routers;
static struct service *services;
static size_t route_count, service_count; /* those that are open */
static struct list acceptors = LIST_INITIALIZER(acceptors);

static bool open_routes(const struct config *config, struct error_message *error_message)
{
    for (; route_count < config->route_count; route_count++) {
        struct route *route = &routes[route_count];
        route->config = &config->routes[route_count];
        route->handler = handlers[route->config->kind];
        route_open_counters(&route->counters, route->config->name);
        pipeline_configure_route(route);
        if (!access_open(route, &config->server, error_message) ||
            (route->handler->open && !route->handler->open(route, config, error_message)))
            return config_add_error_location(config, route->config->line, error_message);
    }
    return true;
}

static bool open_service(const struct listener_config *listener, size_t index,
                         struct error_message *error_message)
{
    if (listener->tcp)
        return tcp_open(&services[index], listener, error_message);
    routers[index] = router_create(routes, route_count, listener);
    services[index] = http_service_create(listener, routers[index]);
    return routers[index] || error_message_set(error_message, "out of memory");
}

static bool add_tls(struct service *service, const struct config *config,
                    struct error_message *error_message)
{
    const struct listener_config *listener = service->config;
    if (listener->tls)
        service->tls =
            tls_context_create_for_listener(config, listener, !listener->tcp, error_message);
    return service->tls || !listener->tls;
}

static bool open_services(const struct config *config, struct error_message *error_message)
{
    for (; service_count < config->listener_count; service_count++) {
        const struct listener_config *listener = &config->listeners[service_count];
        if (!open_service(listener, service_count, error_message) ||
            !add_tls(&services[service_count], config, error_message))
            return config_add_error_location(config, listener->line, error_message);
    }
    return true;
}

bool services_open(const struct config *config, struct error_message *error_message)
{
    routes = arena_allocate_zeroed(&arena, config->route_count * sizeof *routes);
    routers = arena_allocate_zeroed(&arena, config->listener_count * sizeof(struct router *));
    services = arena_allocate_zeroed(&arena, config->listener_count * sizeof *services);
    if (arena.failed)
        return error_message_set(error_message, "out of memory");
    http_init(&config->server);
    return client_limits_attach(config, error_message) && open_routes(config, error_message) &&
           open_services(config, error_message);
}

bool services_accept(uint32_t listener, uint32_t slot, int descriptor)
{
    assert(listener < service_count);
    struct acceptor *acceptor = malloc(sizeof *acceptor);
    if (!acceptor) {
        close(descriptor);
        return false;
    }
    *acceptor = (struct acceptor){.listener_index = listener, .slot = slot};
    acceptor->listener = listener_open(descriptor, &services[listener]);
    if (!acceptor->listener) {
        free(acceptor);
        return false;
    }
    list_append(&acceptors, &acceptor->link);
    return true;
}

static void close_acceptor(struct acceptor *acceptor)
{
    listener_close(acceptor->listener);
    list_remove(&acceptor->link);
    free(acceptor);
}

void services_release(uint32_t listener, uint32_t slot)
{
    list_for_each_safe (struct acceptor, acceptor, &acceptors, link) {
        if (acceptor->listener_index == listener && acceptor->slot == slot)
            close_acceptor(acceptor);
    }
}

void services_stop_accepting(void)
{
    list_for_each_safe (struct acceptor, acceptor, &acceptors, link) {
        listener_accept_backlog(acceptor->listener);
        close_acceptor(acceptor);
    }
}

void services_close(void)
{
    while (service_count) {
        router_free(routers[--service_count]);
        tls_context_free(services[service_count].tls);
        if (services[service_count].config->tcp)
            tcp_close(&services[service_count]);
    }
    while (route_count) {
        struct route *route = &routes[--route_count];
        access_close(route);
        if (route->handler->close)
            route->handler->close(route);
    }
    arena_free(&arena);
}
