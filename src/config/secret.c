#include "config/secret.h"

void secret_append_name(struct buffer *name, const struct secret *secret)
{
    buffer_append(name, str_from(secret->kind->name));
    for (size_t index = 0; index < SECRET_MAX_FILES && secret->paths[index].data; index++) {
        buffer_append(name, STR("\0"));
        buffer_append(name, secret->paths[index]);
    }
}

struct shared_resource *secret_get_resource(const struct secret *secret)
{
    struct buffer name = {};
    secret_append_name(&name, secret);
    struct shared_resource *resource =
        name.failed ? nullptr : shared_resource_find(buffer_get_view(&name));
    buffer_free(&name);
    return resource;
}

void secret_append_content(struct buffer *bytes, struct str content)
{
    buffer_append(bytes, (struct str){(const char *)&content.length, sizeof content.length});
    buffer_append(bytes, content);
    buffer_append(bytes, STR("\0"));
}

bool secret_split_contents(struct str bytes, struct str contents[SECRET_MAX_FILES])
{
    memset(contents, 0, SECRET_MAX_FILES * sizeof *contents);
    for (size_t index = 0, length; index < SECRET_MAX_FILES && bytes.length; index++) {
        memcpy(&length, bytes.data, sizeof length);
        contents[index] = (struct str){bytes.data + sizeof length, length};
        bytes = str_skip(bytes, sizeof length + length + 1);
    }
    return contents[0].data != nullptr;
}
