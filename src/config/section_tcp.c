/* [tcp NAME] */
#include "config/section.h"
#include "config/values.h"

static bool check_relay(struct section *section, const struct tcp_config *tcp)
{
    unsigned line = section_get_key_line(section, STR("relay"));
    for (size_t index = 0; index < tcp->upstream.backends.count; index++) {
        const struct config_backend *backend = &tcp->upstream.backends.items[index];
        if (backend->is_url)
            return BUILDER_FAIL(section->builder, line,
                                "relay: a relay forwards raw TCP, so write %s:%u with no scheme",
                                backend->host.data, backend->port);
        if (listener_accepts_address(&tcp->listener, &backend->address))
            return BUILDER_FAIL(section->builder, line, "relay: %s is this section's own address",
                                backend->text.data);
    }
    return true;
}

bool tcp_finish(struct section *section, struct tcp_config *tcp)
{
    struct config *config = section->builder->config;
    if (!section_get_key_line(section, STR("relay")) ==
        !section_get_key_line(section, STR("service")))
        return BUILDER_FAIL(section->builder, tcp->line,
                            "[tcp] needs exactly one of 'relay = HOST:PORT' and 'service'");
    tcp->listener.name = tcp->name;
    tcp->listener.line = tcp->line;
    tcp->listener.tcp = tcp;
    config->listeners = value_grow_array(&config->arena, config->listeners, config->listener_count,
                                         sizeof *config->listeners);
    if (!config->listeners)
        return false;
    struct listener_config *listener = &config->listeners[config->listener_count++];
    *listener = tcp->listener;
    return listener_finish(section, listener) && check_relay(section, tcp) &&
           section_check_networks(section, &tcp->networks);
}
