#include "message/request_target.h"

#include "base/percent.h"

/* Works in place on a path that starts with a slash. False if it traverses above the root. */
static bool remove_dot_segments(char *path, size_t *length)
{
    char *end = path + 1;
    for (struct str rest = {end, *length - 1}; rest.data;) {
        struct str segment = str_cut(&rest, '/');
        if (str_equal(segment, STR(".."))) {
            if (end == path + 1)
                return false;
            end = (char *)memrchr(path, '/', end - 1 - path) + 1;
        } else if (segment.length && !str_equal(segment, STR("."))) {
            end = (char *)memmove(end, segment.data, segment.length) + segment.length;
            if (rest.data)
                *end++ = '/';
        }
    }
    *length = end - path;
    return true;
}

static const char *normalize_path(struct request *request, struct arena *arena)
{
    char *path = arena_allocate(arena, request->raw_path.length);
    if (!path)
        return nullptr;
    struct percent_result decoded =
        percent_decode(path, request->raw_path, (struct percent_options){});
    if (decoded.has_invalid_escape)
        request->escape_error = "the path has a % without two hex digits";
    else if (decoded.has_escaped_nul)
        request->escape_error = "the path has a %00";
    request->encoded_slash = decoded.has_escaped_slash;
    size_t length = decoded.text.length;
    if (!remove_dot_segments(path, &length))
        return "the path traverses above the root";
    request->path = (struct str){path, length};
    return nullptr;
}

static bool is_normalized(struct str path)
{
    char previous = '\0';
    for (size_t index = 0; index < path.length; previous = path.data[index++]) {
        char byte = path.data[index];
        if (byte <= '/' && (byte == '%' || (previous == '/' && (byte == '/' || byte == '.'))))
            return false;
    }
    return true;
}

enum host_byte_class : uint8_t {
    IN_PORT = 1,
    IN_NAME = 2,
    IN_BRACKETS = 4,
    UPPER_CASE = 8
};

/* RFC 3986 allows more in a name, but DNS does not, and a host ends up in logs and redirects. */
static const uint8_t host_byte_classes[256] = {
    ['0' ... '9'] = IN_PORT | IN_NAME | IN_BRACKETS,
    ['a' ... 'z'] = IN_NAME | IN_BRACKETS,
    ['A' ... 'Z'] = IN_NAME | IN_BRACKETS | UPPER_CASE,
    ['.'] = IN_NAME | IN_BRACKETS,
    ['-'] = IN_NAME,
    ['_'] = IN_NAME,
    ['~'] = IN_NAME,
    [':'] = IN_BRACKETS,
};

/* Returns the offset after the bytes of `class`. `seen_classes` accumulates their classes. */
static size_t skip_class(struct str text, size_t start, unsigned class, unsigned *seen_classes)
{
    for (; start < text.length && host_byte_classes[(uint8_t)text.data[start]] & class; start++)
        *seen_classes |= host_byte_classes[(uint8_t)text.data[start]];
    return start;
}

/* The length of the name or bracketed address that starts `authority`. A bracketed name is
 * rejected: a backend would strip the brackets, and could get another route's host. */
static size_t measure_host(struct str authority, unsigned *seen_classes)
{
    if (!str_starts_with(authority, STR("[")))
        return skip_class(authority, 0, IN_NAME, seen_classes);
    size_t length = skip_class(authority, 1, IN_BRACKETS, seen_classes);
    struct str host = str_prefix(authority, length + 1);
    return str_ends_with(host, STR("]")) && address_parse(host, &(struct address){}) ? host.length
                                                                                     : 0;
}

static bool is_port(struct str text)
{
    unsigned seen_classes = 0;
    return text.length == 0 ||
           (text.data[0] == ':' && skip_class(text, 1, IN_PORT, &seen_classes) == text.length);
}

static bool parse_authority(struct request *request, struct str authority, struct arena *arena)
{
    unsigned seen_classes = 0;
    struct str host = str_prefix(authority, measure_host(authority, &seen_classes));
    if (host.length == 0 || host.data[0] == '.' || !is_port(str_skip(authority, host.length)))
        return false;
    host.length -= str_ends_with(host, STR("."));
    if (str_ends_with(host, STR(".")))
        return false;
    char *lowered = seen_classes & UPPER_CASE ? arena_allocate(arena, host.length) : nullptr;
    for (size_t index = 0; lowered && index < host.length; index++)
        lowered[index] = str_lower(host.data[index]);
    request->authority = authority;
    request->host = lowered ? (struct str){lowered, host.length} : host;
    return true;
}

/* The target's own authority overrides Host. */
static const char *parse_absolute_form(struct request *request, struct arena *arena)
{
    struct str rest = request->raw_path;
    struct str scheme = str_cut(&rest, ':');
    if (!(str_equal_nocase(scheme, STR("http")) || str_equal_nocase(scheme, STR("https"))) ||
        !str_starts_with(rest, STR("//")))
        return "the target is neither a path nor an http URL";
    rest = str_skip(rest, 2);
    struct str path = rest;
    struct str authority = str_cut(&rest, '/');
    request->raw_path = rest.data ? str_skip(path, authority.length) : STR("/");
    return parse_authority(request, authority, arena) ? nullptr : "the target's host is malformed";
}

static const char *parse_host_header(struct request *request, struct arena *arena)
{
    struct str host = request_get_header(request, HEADER_HOST);
    if (!host.data)
        return request->version == 10 ? nullptr : "there is no Host header";
    if (request->headers.repeated & HEADER_BIT(HEADER_HOST))
        return "there is more than one Host header";
    return parse_authority(request, host, arena) ? nullptr : "the Host header is malformed";
}

const char *request_target_parse(struct request *request, struct arena *arena)
{
    const char *error = parse_host_header(request, arena);
    if (error || (request->method == METHOD_OPTIONS && str_equal(request->target, STR("*"))))
        return error;
    if (str_contains(request->target, '#'))
        return "the target has a fragment";
    request->query = request->target;
    request->raw_path = str_cut(&request->query, '?');
    if (!str_starts_with(request->raw_path, STR("/")) &&
        (error = parse_absolute_form(request, arena)))
        return error;
    request->path = request->raw_path;
    return is_normalized(request->raw_path) ? nullptr : normalize_path(request, arena);
}

size_t request_target_count_dots(struct str segment)
{
    size_t count = 0;
    for (; segment.length; count++) {
        bool is_escaped = percent_parse_escape(segment) == '.';
        if (count == 2 || !(is_escaped || segment.data[0] == '.'))
            return 0;
        segment = str_skip(segment, is_escaped ? 3 : 1);
    }
    return count;
}

/* The length of the "/" or "%2F" that starts `path`, or 0. */
static size_t measure_separator(struct str path)
{
    return str_starts_with(path, STR("/")) ? 1 : percent_parse_escape(path) == '/' ? 3 : 0;
}

/* Repeats the router's normalisation, to find where the last segment of `prefix` ends. */
static struct str skip_raw_prefix(struct str raw_path, struct str prefix)
{
    size_t prefix_depth = 0, depth = 0;
    for (size_t index = 0; index < prefix.length; index++)
        prefix_depth += prefix.data[index] == '/';
    struct str remainder = raw_path;
    for (struct str rest = raw_path; rest.length;) {
        struct str segment = rest = str_skip(rest, measure_separator(rest));
        while (rest.length && !measure_separator(rest))
            rest = str_skip(rest, 1);
        segment.length -= rest.length;
        size_t dot_count = request_target_count_dots(segment);
        if (dot_count == 2)
            depth--;
        else if (dot_count == 0 && segment.length && ++depth == prefix_depth)
            remainder = rest;
    }
    return remainder;
}

struct str request_target_get_remainder(const struct request *request, struct str prefix,
                                        struct arena *arena)
{
    if (request->path.data == request->raw_path.data)
        return str_skip(request->raw_path, prefix.length);
    struct str remainder = skip_raw_prefix(request->raw_path, prefix);
    if (percent_parse_escape(remainder) != '/')
        return remainder;
    return arena_join(arena, (struct str[]){STR("/"), str_skip(remainder, 3)}, 2);
}

/* An invalid escape stays unchanged, as in browsers. */
static struct str decode_parameter(struct str text, struct arena *arena)
{
    char *decoded = arena_allocate(arena, text.length);
    struct percent_options options = {.decodes_plus = true};
    return decoded ? percent_decode(decoded, text, options).text : (struct str){};
}

bool request_target_next_parameter(struct str *query, struct str name, struct arena *arena,
                                   struct str *value)
{
    while (query->length) {
        struct str parameter = str_cut(query, '&');
        if (str_equal(str_cut(&parameter, '='), name)) {
            *value = decode_parameter(parameter, arena);
            return true;
        }
    }
    return false;
}
