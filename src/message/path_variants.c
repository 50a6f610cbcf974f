#include "message/path_variants.h"

#include "base/percent.h"
#include "message/request_target.h"

#include <xxhash.h>

constexpr unsigned DECODE_COUNT_LIMIT = 2;

/* All variants together may take the base plus a multiple of the path's length. That keeps the CPU
 * time proportional to the size of the request. */
constexpr size_t SIZE_LIMIT_BASE = 32 * KIB;
constexpr size_t SIZE_LIMIT_FACTOR = 16;

struct workspace {
    char *output; /* as long as the raw path, which no transformation lengthens */
    bool traverses_root;
};

/* Returns part of `path`, or text in `workspace->output`. */
typedef struct str transform_fn(struct str path, struct workspace *workspace);

static struct str decode_all(struct str path, struct workspace *workspace)
{
    struct percent_options options = {.decodes_unicode = true};
    return percent_decode(workspace->output, path, options).text;
}

static bool is_slash(char byte)
{
    return byte == '/';
}

/* ASP.NET Core, and Apache with AllowEncodedSlashes NoDecode. */
static struct str decode_except_slashes(struct str path, struct workspace *workspace)
{
    struct percent_options options = {.should_keep_escape = is_slash, .decodes_unicode = true};
    return percent_decode(workspace->output, path, options).text;
}

/* IIS and WHATWG URL parsers. */
static struct str replace_backslashes(struct str path, struct workspace *workspace)
{
    for (size_t index = 0; index < path.length; index++)
        workspace->output[index] = (char)(path.data[index] == '\\' ? '/' : path.data[index]);
    return (struct str){workspace->output, path.length};
}

static struct str merge_slashes(struct str path, struct workspace *workspace)
{
    size_t length = 0;
    for (size_t index = 0; index < path.length; index++)
        if (index == 0 || path.data[index] != '/' || path.data[index - 1] != '/')
            workspace->output[length++] = path.data[index];
    return (struct str){workspace->output, length};
}

/* Servlet containers. */
static struct str remove_parameters(struct str path, struct workspace *workspace)
{
    size_t length = 0;
    bool in_parameters = false;
    for (size_t index = 0; index < path.length; index++) {
        char byte = path.data[index];
        in_parameters = byte == ';' || (in_parameters && byte != '/');
        if (!in_parameters)
            workspace->output[length++] = byte;
    }
    return (struct str){workspace->output, length};
}

/* RFC 3986, section 5.2.4: unlike in routing, ".." removes an empty segment too. */
static struct str resolve_dots(struct str path, struct workspace *workspace, bool decodes_dots)
{
    char *start = workspace->output, *end = start;
    for (struct str rest = str_skip(path, 1); rest.data;) {
        struct str segment = str_cut(&rest, '/');
        size_t dot_count = request_target_count_dots(segment);
        if (!decodes_dots && dot_count != segment.length)
            dot_count = 0;
        if (dot_count == 2) {
            workspace->traverses_root |= end == start;
            end = end == start ? start : memrchr(start, '/', end - start);
        }
        if (dot_count == 0 || !rest.data)
            *end++ = '/';
        if (dot_count == 0)
            end = str_copy_to(end, segment);
    }
    return (struct str){start, end - start};
}

static struct str resolve_literal_dots(struct str path, struct workspace *workspace)
{
    return resolve_dots(path, workspace, false);
}

/* WHATWG URL parsers resolve %2E, but decode nothing. */
static struct str resolve_encoded_dots(struct str path, struct workspace *workspace)
{
    return resolve_dots(path, workspace, true);
}

/* Routers for which a semicolon starts the query. */
static struct str truncate_at_semicolon(struct str path, struct workspace *)
{
    return str_cut(&path, ';');
}

/* Code that uses a decoded path as a C string. */
static struct str truncate_at_nul(struct str path, struct workspace *)
{
    return str_cut(&path, '\0');
}

/* Code that parses a decoded path as a URL again. */
static struct str truncate_at_query(struct str path, struct workspace *)
{
    path = str_cut(&path, '?');
    return str_cut(&path, '#');
}

/* Python's servers split the request line at 0x85 and 0xA0, which are white space in Latin-1. The
 * last byte of a UTF-8 character leaves an invalid sequence, which names nothing. */
static struct str trim_latin1_spaces(struct str path, struct workspace *)
{
    struct str trimmed = path;
    while (str_ends_with(trimmed, STR("\x85")) || str_ends_with(trimmed, STR("\xa0")))
        trimmed.length--;
    return (unsigned char)trimmed.data[trimmed.length - 1] < 0x80 ? trimmed : path;
}

/* A backend that parses the target as a URL reference, as `new URL(request.url, base)` does, parses
 * the "a" of "//a/b" as a host. */
static struct str remove_authority(struct str path, struct workspace *)
{
    if (!str_starts_with(path, STR("//")))
        return path;
    while (str_starts_with(path, STR("/")))
        path = str_skip(path, 1);
    size_t host_length = str_cut(&(struct str){path.data, path.length}, '/').length;
    return host_length < path.length ? str_skip(path, host_length) : STR("/");
}

/* These belong to parsing the request line, so they come first, and in this order. */
static transform_fn *const initial_transforms[] = {trim_latin1_spaces, replace_backslashes,
                                                   remove_authority};

static const struct {
    transform_fn *apply;
    struct str trigger; /* it changes only a path that contains this; empty for any path */
    bool decodes;
} transforms[] = {
    {decode_all, STR_INITIALIZER("%"), true},
    {decode_except_slashes, STR_INITIALIZER("%"), true},
    {replace_backslashes, STR_INITIALIZER("\\"), false},
    {merge_slashes, STR_INITIALIZER("//"), false},
    {remove_parameters, STR_INITIALIZER(";"), false},
    {resolve_literal_dots, STR_INITIALIZER("/."), false},
    {resolve_encoded_dots, STR_INITIALIZER("%2"), false},
    {truncate_at_semicolon, STR_INITIALIZER(";"), false},
    {truncate_at_nul, STR_INITIALIZER(""), false},
    {truncate_at_query, STR_INITIALIZER(""), false},
};

bool path_variants_may_differ(struct str path)
{
    char previous = '\0';
    for (size_t index = 0; index < path.length; previous = path.data[index++]) {
        char byte = path.data[index];
        if (byte == '%' || byte == ';' || byte == '\\' ||
            (previous == '/' && (byte == '/' || byte == '.')))
            return true;
    }
    return (unsigned char)previous >= 0x80;
}

static bool add_variant(struct path_variants *variants, struct str path, unsigned decode_count)
{
    uint64_t hash = XXH3_64bits(path.data, path.length);
    for (size_t index = 0; index < variants->count; index++) {
        const struct path_variant *known = &variants->items[index];
        if (known->hash == hash && known->decode_count <= decode_count &&
            str_equal(known->path, path))
            return true;
    }
    if (variants->count == PATH_VARIANTS_COUNT_LIMIT || path.length > variants->bytes_left)
        return false;
    variants->bytes_left -= path.length;
    variants->items[variants->count++] =
        (struct path_variant){arena_copy(&variants->arena, path), hash, decode_count};
    return !variants->arena.failed;
}

static bool add_initial_variants(struct path_variants *variants, struct workspace *workspace)
{
    for (size_t step = 0; step < COUNT_OF(initial_transforms); step++)
        for (size_t index = 0, count = variants->count; index < count; index++)
            if (!add_variant(variants,
                             initial_transforms[step](variants->items[index].path, workspace), 0))
                return false;
    return true;
}

static bool add_derived_variants(struct path_variants *variants, struct path_variant source,
                                 struct workspace *workspace)
{
    for (size_t index = 0; index < COUNT_OF(transforms); index++) {
        struct str trigger = transforms[index].trigger;
        unsigned decode_count = source.decode_count + transforms[index].decodes;
        if (decode_count > DECODE_COUNT_LIMIT ||
            !memmem(source.path.data, source.path.length, trigger.data, trigger.length))
            continue;
        struct str path = transforms[index].apply(source.path, workspace);
        if (!str_equal(path, source.path) && !add_variant(variants, path, decode_count))
            return false;
    }
    return true;
}

bool path_variants_generate(struct path_variants *variants, struct str path)
{
    variants->arena = (struct arena){};
    variants->count = 0;
    variants->bytes_left = SIZE_LIMIT_BASE + SIZE_LIMIT_FACTOR * path.length;
    struct workspace workspace = {.output = arena_allocate(&variants->arena, path.length)};
    bool is_complete = workspace.output && add_variant(variants, path, 0) &&
                       add_initial_variants(variants, &workspace);
    for (size_t index = 0; is_complete && index < variants->count; index++)
        is_complete = add_derived_variants(variants, variants->items[index], &workspace);
    variants->traverses_root = workspace.traverses_root;
    return is_complete;
}
