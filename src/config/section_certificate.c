/* [certificate NAME] */
#include "config/section.h"

bool certificate_finish(struct section *section, struct certificate_config *certificate)
{
    struct builder *builder = section->builder;
    if (!certificate->cert.data || !certificate->key.data)
        return BUILDER_FAIL(builder, certificate->line,
                            "a certificate needs both 'cert = FILE' and 'key = FILE'");
    unsigned earlier_line = section_register_name(
        section, arena_printf(&builder->temporary_arena, "certificate %s", certificate->name.data));
    return !earlier_line ||
           BUILDER_FAIL(builder, certificate->line, "line %u already has a certificate named '%s'",
                        earlier_line, certificate->name.data);
}

bool certificates_check_used(struct builder *builder)
{
    const struct config *config = builder->config;
    for (size_t index = 0; index < config->listener_count; index++)
        if (config->listeners[index].tls)
            return true;
    if (config->certificate_count)
        return BUILDER_FAIL(builder, config->certificates->line,
                            "this certificate does nothing: no listener has 'tls = on'");
    return !config->server.ticket_keys.data ||
           BUILDER_FAIL(builder, config->server.ticket_keys_line,
                        "'ticket_keys' does nothing: no listener has 'tls = on'");
}
