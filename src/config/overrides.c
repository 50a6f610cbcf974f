#include "config/overrides.h"

void overrides_append(struct buffer *text, const char *directory,
                      const struct config_override *overrides, size_t count)
{
    buffer_printf(text, "%c%s", 0, directory);
    for (const struct config_override *next = overrides; count--; next++)
        buffer_printf(text, "%c%s%c%s%c%s", 0, next->origin, 0, next->key, 0, next->value);
}

struct str overrides_find(struct str text)
{
    struct str rest = text;
    return str_skip(text, str_cut(&rest, '\0').length);
}

struct str overrides_read_directory(struct str *rest)
{
    str_cut(rest, '\0');
    return str_cut(rest, '\0');
}

bool overrides_read_next(struct str *rest, struct config_override *override)
{
    override->origin = str_cut(rest, '\0').data;
    override->key = str_cut(rest, '\0').data;
    override->value = str_cut(rest, '\0').data;
    return override->value != nullptr;
}
