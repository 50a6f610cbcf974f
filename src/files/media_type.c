#include "files/media_type.h"

#include "base/buffer.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

struct mapping {
    const char *extension, *type;
};

/* Browsers require these types, and some system tables lack them or differ. Sorted by extension. */
static const struct mapping web_types[] = {
    {"avif", "image/avif"},       {"bin", "application/octet-stream"},
    {"cjs", "text/javascript"},   {"css", "text/css"},
    {"gif", "image/gif"},         {"htm", "text/html"},
    {"html", "text/html"},        {"ico", "image/vnd.microsoft.icon"},
    {"jpeg", "image/jpeg"},       {"jpg", "image/jpeg"},
    {"js", "text/javascript"},    {"json", "application/json"},
    {"log", "text/plain"},        {"map", "application/json"},
    {"md", "text/markdown"},      {"mjs", "text/javascript"},
    {"mp4", "video/mp4"},         {"pdf", "application/pdf"},
    {"png", "image/png"},         {"svg", "image/svg+xml"},
    {"svgz", "image/svg+xml"},    {"ts", "video/mp2t"},
    {"txt", "text/plain"},        {"wasm", "application/wasm"},
    {"webm", "video/webm"},       {"webmanifest", "application/manifest+json"},
    {"webp", "image/webp"},       {"woff", "font/woff"},
    {"woff2", "font/woff2"},      {"xml", "application/xml"},
    {"yaml", "application/yaml"}, {"yml", "application/yaml"},
};

static struct buffer system_text, system_types; /* the second is an array of mappings */

static int compare_mappings(const void *left, const void *right)
{
    return strcasecmp(((const struct mapping *)left)->extension,
                      ((const struct mapping *)right)->extension);
}

static void parse_system_line(char *line)
{
    char *rest = nullptr;
    struct mapping mapping = {.type = strtok_r(line, " \t\r", &rest)};
    if (!mapping.type || mapping.type[0] == '#')
        return;
    while ((mapping.extension = strtok_r(nullptr, " \t\r", &rest)))
        buffer_append(&system_types, (struct str){(const char *)&mapping, sizeof mapping});
}

static void read_system_types(void)
{
    int descriptor = open("/etc/mime.types", O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return;
    buffer_read(&system_text, descriptor, MIB);
    close(descriptor);
    buffer_append(&system_text, (struct str){"", 1});
    for (char *rest = system_text.failed ? nullptr : system_text.data; rest;)
        parse_system_line(strsep(&rest, "\n"));
    if (system_types.data)
        qsort(system_types.data, system_types.length / sizeof(struct mapping),
              sizeof(struct mapping), compare_mappings);
}

static const char *search_mappings(const char *extension, const void *mappings, size_t size)
{
    struct mapping key = {.extension = extension};
    const struct mapping *found =
        size ? bsearch(&key, mappings, size / sizeof key, sizeof key, compare_mappings) : nullptr;
    return found ? found->type : nullptr;
}

static const char *find_standard_type(struct str name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    char extension[32];
    const char *dot = memrchr(name.data, '.', name.length);
    struct str text = dot ? str_skip(name, dot + 1 - name.data) : STR("");
    if (text.length == 0 || text.length >= sizeof extension || str_contains(text, '/'))
        return nullptr;
    *str_copy_to(extension, text) = '\0';
    const char *type = search_mappings(extension, web_types, sizeof web_types);
    if (type)
        return type;
    pthread_once(&once, read_system_types);
    return search_mappings(extension, system_types.data, system_types.length);
}

static bool has_extension(struct str path, struct str extension)
{
    return path.length >= extension.length &&
           str_equal_nocase(str_skip(path, path.length - extension.length), extension);
}

static const char *find_override(struct str path, const struct config_pairs *overrides)
{
    for (size_t index = 0; index < overrides->count; index++)
        if (has_extension(path, overrides->items[index].name))
            return overrides->items[index].value.data;
    return nullptr;
}

struct str media_type_find(struct str path, const struct config_pairs *overrides,
                           char buffer[MEDIA_TYPE_SIZE])
{
    const struct str charset = STR("; charset=utf-8");
    struct str type = str_from(find_override(path, overrides));
    if (!type.data)
        type = str_from(find_standard_type(path));
    if (!type.data)
        return STR("application/octet-stream");
    if (!str_starts_with(type, STR("text/")) || str_contains(type, ';') ||
        type.length + charset.length > MEDIA_TYPE_SIZE)
        return type;
    return (struct str){buffer, str_copy_to(str_copy_to(buffer, type), charset) - buffer};
}

bool media_type_is_html(struct str type)
{
    type = str_cut(&type, ';');
    return str_equal(type, STR("text/html")) || str_equal(type, STR("application/xhtml+xml"));
}

bool media_type_is_compressible(struct str type)
{
    const struct str other_types =
        STR("application/javascript, application/wasm, application/yaml, application/toml,"
            "application/x-sh, application/postscript, application/vnd.ms-fontobject, font/otf,"
            "font/ttf, image/bmp, image/vnd.microsoft.icon, model/gltf-binary");
    type = str_cut(&type, ';');
    return str_starts_with(type, STR("text/")) || str_ends_with(type, STR("json")) ||
           str_ends_with(type, STR("xml")) || str_list_has(other_types, type);
}

bool media_type_implies_gzip(struct str type, struct str path)
{
    return str_equal(type, STR("image/svg+xml")) && has_extension(path, STR(".svgz"));
}

void media_type_free_table(void)
{
    buffer_free(&system_text);
    buffer_free(&system_types);
}
