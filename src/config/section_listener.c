/* [listen NAME] */
#include "base/address.h"
#include "config/name_suggestion.h"
#include "config/section.h"

static constexpr size_t MAX_LISTENERS = 1000; /* each is compared with every other */

static struct str make_unique_name(struct section *section, struct str name)
{
    return arena_printf(&section->builder->temporary_arena, "listen %s", name.data);
}

bool listener_check_exists(struct section *section, struct str name, unsigned line)
{
    const struct config *config = section->builder->config;
    if (section_find_name(section, make_unique_name(section, name)))
        return true;
    struct name_suggestion suggestion = {.typed = name};
    for (size_t index = 0; index < config->listener_count; index++)
        name_suggestion_add_candidate(&suggestion, config->listeners[index].name);
    BUILDER_FAIL(section->builder, line, "there is no [listen %s]", name.data);
    return name_suggestion_append(&suggestion, section->builder->error_message);
}

/* Whether every connection to `narrow` could also arrive at `wide`. */
static bool is_covering(const struct config_address *wide, const struct config_address *narrow)
{
    static const uint8_t wildcard[16];
    struct address outer = address_from_socket(&wide->socket);
    struct address inner = address_from_socket(&narrow->socket);
    if (outer.port == 0)
        return str_equal(wide->text, narrow->text);
    if (outer.port != inner.port || (outer.family != inner.family && !wide->every_family))
        return false;
    return memcmp(outer.bytes, wildcard, sizeof wildcard) == 0 ||
           memcmp(outer.bytes, inner.bytes, sizeof wildcard) == 0;
}

bool listener_accepts_address(const struct listener_config *listener,
                              const struct config_address *address)
{
    struct address inner = address_from_socket(&address->socket);
    return address->length && is_covering(&listener->address, address) &&
           (address_is_loopback(&inner) || is_covering(address, &listener->address));
}

static bool check_address(struct section *section, const struct listener_config *listener)
{
    struct builder *builder = section->builder;
    const struct config_address *address = &listener->address;
    unsigned line = section_get_key_line(section, STR("address"));
    if (!line)
        return BUILDER_FAIL(builder, listener->line,
                            "this listener needs an address, such as 'address = 127.0.0.1:8080'");
    for (const struct listener_config *other = builder->config->listeners; other < listener;
         other++)
        if (is_covering(&other->address, address) || is_covering(address, &other->address))
            return BUILDER_FAIL(builder, line, "%s overlaps %s, which '%s' on line %u listens on",
                                address->text.data, other->address.text.data, other->name.data,
                                other->line);
    return true;
}

bool listener_finish(struct section *section, struct listener_config *listener)
{
    struct builder *builder = section->builder;
    if (builder->config->listener_count > MAX_LISTENERS)
        return BUILDER_FAIL(builder, listener->line, "there can be at most %zu listeners",
                            MAX_LISTENERS);
    if (!check_address(section, listener))
        return false;
    struct address address = address_from_socket(&listener->address.socket);
    listener->local_hosts_only &= address_is_loopback(&address);
    listener->trusted_proxies = &builder->config->server.trusted_proxies;
    if (listener->proxy_protocol && listener->trusted_proxies->count == 0)
        return BUILDER_FAIL(builder, section_get_key_line(section, STR("proxy_protocol")),
                            "proxy_protocol needs 'trusted_proxies' in [server], which lists the "
                            "peers whose PROXY headers are trusted");
    if (listener->tls && !builder->config->certificate_count)
        return BUILDER_FAIL(builder, section_get_key_line(section, STR("tls")),
                            "TLS needs a certificate: add [certificate example], and under it "
                            "'cert = FILE' and 'key = FILE'");
    if (strpbrk(listener->name.data, " \t,\""))
        return BUILDER_FAIL(builder, listener->line,
                            "a listener's name is one word, with no comma or quote");
    unsigned earlier_line =
        section_register_name(section, make_unique_name(section, listener->name));
    if (earlier_line)
        return BUILDER_FAIL(builder, listener->line, "line %u already has a listener named '%s'",
                            earlier_line, listener->name.data);
    return true;
}
