#include "config/config.h"

#include "config/build.h"
#include "config/ini_parser.h"
#include "config/overrides.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

static constexpr int MAX_FILE_SIZE_MIB = 16;

static bool read_file(const char *path, struct buffer *text, struct error_message *error_message)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    int error = descriptor < 0 ? errno : buffer_read(text, descriptor, MAX_FILE_SIZE_MIB * MIB);
    if (descriptor >= 0)
        close(descriptor);
    if (error == EFBIG)
        return error_message_set(error_message, "%s: an ini file can have at most %d MiB", path,
                                 MAX_FILE_SIZE_MIB);
    if (error)
        return error_message_set(error_message, "%s: cannot read the config: %s", path,
                                 strerror(error));
    if (str_contains(buffer_get_view(text), '\0'))
        return error_message_set(
            error_message, "%s:1: the file has NUL bytes, as UTF-16 does: save it as UTF-8", path);
    return true;
}

/* A relative `path` starts at `directory`. Errors name `path` as it is given. */
static struct config *create_config(const struct buffer *text, struct str directory,
                                    struct str path, struct error_message *error_message)
{
    struct config *config = calloc(1, sizeof *config);
    const char *label = "config";
    if (config)
        config->text = arena_copy(&config->arena, buffer_get_view(text));
    if (config && path.length) {
        config->path = value_join_path(&config->arena, directory, path);
        value_append(&config->arena, &config->secrets, config->path);
        label = arena_copy(&config->arena, path).data;
    }
    if (!config || config->arena.failed || text->failed)
        error_message_set(error_message, "out of memory");
    else if (config_build(config, label, error_message))
        return config;
    config_free(config);
    return nullptr;
}

struct config *config_load(const struct config_source *source, struct error_message *error_message)
{
    char working_directory[PATH_MAX];
    const char *directory =
        getcwd(working_directory, sizeof working_directory) ? working_directory : "";
    struct buffer text = {};
    struct config *config = nullptr;
    buffer_append(&text, source->text);
    if (!source->path || read_file(source->path, &text, error_message)) {
        overrides_append(&text, directory, source->overrides, source->override_count);
        config = create_config(&text, str_from(directory), str_from(source->path), error_message);
    }
    buffer_free(&text);
    return config;
}

struct config *config_reload(const struct config *current, struct error_message *error_message)
{
    if (!current->path.data)
        return config_parse(current->text, current->path, error_message);
    struct buffer text = {};
    struct config *config = nullptr;
    if (read_file(current->path.data, &text, error_message)) {
        buffer_append(&text, overrides_find(current->text));
        config = create_config(&text, STR("/"), current->path, error_message);
    }
    buffer_free(&text);
    return config;
}

struct config *config_parse(struct str text, struct str path, struct error_message *error_message)
{
    const struct buffer view = {.data = (char *)text.data, .length = text.length};
    return create_config(&view, STR("/"), path, error_message);
}

/* Parses each line separately, with its section header, so that an error on another line has no
 * effect. */
static struct str find_control_value(struct str text, struct arena *arena)
{
    struct error_message error_message;
    for (struct str header = {}; text.length;) {
        struct str line = str_trim(str_cut_line(&text));
        if (str_starts_with(line, STR("[")))
            header = line;
        struct str pair = arena_join(arena, (struct str[]){header, STR("\n"), line}, 3);
        struct ini_document document;
        if (!ini_parser_read(pair, arena, &document, &error_message) || !document.sections)
            continue;
        const struct ini_entry *entry = document.sections->entries;
        struct value value;
        if (entry && str_equal_nocase(document.sections->keyword, STR("server")) &&
            str_equal_nocase(entry->key, STR("control")) &&
            ini_parser_read_value(entry, false, &value, &error_message))
            return value.text;
    }
    return (struct str){};
}

struct str config_find_control(const char *path, struct arena *arena)
{
    struct error_message error_message;
    struct buffer text = {};
    struct str control = {};
    if (read_file(path, &text, &error_message))
        control = find_control_value(buffer_get_view(&text), arena);
    int directory_length = str_starts_with(control, STR("/")) ? 0 : (int)(basename(path) - path);
    if (control.data)
        control = arena_printf(arena, "%.*s%.*s", directory_length, path, STR_PRINTED(control));
    buffer_free(&text);
    return control;
}

bool config_add_error_location(const struct config *config, unsigned line,
                               struct error_message *error_message)
{
    if (!config->path.data)
        return false;
    if (line == 0)
        return error_message_set(error_message, "%s: %s", config->path.data, error_message->text);
    return error_message_set(error_message, "%s:%u: %s", config->path.data, line,
                             error_message->text);
}

void config_free(struct config *config)
{
    if (config)
        arena_free(&config->arena);
    free(config);
}
