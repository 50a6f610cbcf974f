#include "log/redact.h"

#include "base/percent.h"
#include "log/credential_name.h"

#include <ctype.h>

#define MASK STR("REDACTED")

constexpr unsigned LAYER_LIMIT = 8;
constexpr size_t BACKSLASH_LIMIT = 1 << 20;

/* One decoded byte, and how it was encoded. Delimiters are compared by their encoding: one that is
 * more deeply encoded than the start of a value is a part of that value. */
struct symbol {
    char byte;
    bool is_unicode_escape;
    unsigned layer_count; /* of percent-encoding */
    size_t backslash_count;
};

static bool starts_with_hex(struct str text)
{
    return percent_parse_hex_pair(text) >= 0;
}

static char read_hex_byte(struct str *text)
{
    int byte = percent_parse_hex_pair(*text);
    *text = str_skip(*text, 2);
    return (char)byte;
}

static inline struct symbol read_percent_encoded(struct str *text, unsigned layer_limit)
{
    struct symbol symbol = {.byte = text->data[0]};
    *text = str_skip(*text, 1);
    for (; symbol.byte == '%' && symbol.layer_count < layer_limit && starts_with_hex(*text);
         symbol.layer_count++)
        symbol.byte = read_hex_byte(text);
    return symbol;
}

static bool starts_with_unicode_digits(struct str text)
{
    return str_starts_with(text, STR("00")) && starts_with_hex(str_skip(text, 2));
}

/* Consumes one symbol of `text`, which is not empty, with the JSON escapes that precede it. */
static inline struct symbol read_symbol(struct str *text, unsigned layer_limit)
{
    struct symbol symbol = read_percent_encoded(text, layer_limit);
    size_t backslash_count = 0;
    while (symbol.byte == '\\' && text->length) {
        /* A backslash written as a Unicode escape counts as the doubled form of that escape's own
         * backslashes, whose number is the lowest set bit. */
        backslash_count += symbol.is_unicode_escape ? backslash_count & -backslash_count : 1;
        backslash_count = MIN(backslash_count, BACKSLASH_LIMIT);
        unsigned backslash_layer_count = symbol.layer_count;
        symbol = read_percent_encoded(text, layer_limit);
        if (symbol.byte == 'u' && starts_with_unicode_digits(*text)) {
            *text = str_skip(*text, 2);
            symbol.byte = read_hex_byte(text);
            symbol.is_unicode_escape = true;
            symbol.layer_count = backslash_layer_count;
        }
    }
    symbol.backslash_count = backslash_count;
    return symbol;
}

static bool is_quote(struct symbol symbol)
{
    return symbol.byte == '"' || symbol.byte == '\'';
}

/* A form encodes a space as "+". */
static bool is_whitespace(struct symbol symbol)
{
    if (symbol.backslash_count && str_contains(STR("nrt"), symbol.byte))
        return true;
    return symbol.byte == '+' || isspace((unsigned char)symbol.byte);
}

/* Consumes a string up to and including its closing quote, and returns its contents. Each level of
 * JSON nesting doubles the backslashes before a quote and adds one. */
static struct str read_string(struct str *text, struct symbol opening)
{
    struct str contents = *text;
    size_t literal_backslash_size = 2;
    while (literal_backslash_size <= 2 * opening.backslash_count)
        literal_backslash_size *= 2;
    while (text->length) {
        const char *start = text->data;
        struct symbol symbol = read_symbol(text, MAX(opening.layer_count, 1));
        if (symbol.byte == opening.byte && symbol.layer_count == opening.layer_count &&
            symbol.is_unicode_escape == opening.is_unicode_escape &&
            symbol.backslash_count % literal_backslash_size == opening.backslash_count)
            return str_prefix(contents, start - contents.data);
    }
    return contents;
}

/* The JSON number, literal, array or object at the start of `text`. */
static struct str find_unquoted_value(struct str text)
{
    size_t depth = 0;
    for (struct str rest = text; rest.length;) {
        const char *start = rest.data;
        struct symbol symbol = read_symbol(&rest, LAYER_LIMIT);
        bool is_closing = symbol.byte == '}' || symbol.byte == ']';
        if (depth == 0 && (is_closing || symbol.byte == ',' || *start == '&'))
            return str_prefix(text, start - text.data);
        if (is_quote(symbol))
            read_string(&rest, symbol);
        depth += symbol.byte == '{' || symbol.byte == '[';
        depth -= is_closing;
    }
    return text;
}

/* `text` follows a "//". A delimiter that is more deeply encoded than `slash` may be in a
 * password. */
static struct str find_userinfo(struct str text, struct symbol slash)
{
    size_t length = 0;
    for (struct str rest = text; rest.length;) {
        const char *start = rest.data;
        struct symbol symbol = read_symbol(&rest, LAYER_LIMIT);
        if (symbol.byte == '@')
            length = start - text.data;
        else if ((symbol.byte == '/' || symbol.byte == '"') &&
                 symbol.layer_count <= slash.layer_count)
            break;
    }
    return str_prefix(text, length);
}

struct scanner {
    struct str rest;
    struct credential_name name;
    bool is_after_quote;
    uint32_t recent_bytes; /* decoded */
};

/* After a colon: the value of a sensitive member of a JSON, GraphQL or JavaScript object, or else
 * nothing. Without a quoted name or value, the colon is more likely a part of a host or path. */
static struct str scan_member_value(struct scanner *scanner)
{
    struct str rest = scanner->rest, value = rest;
    struct symbol first = {.byte = ' '};
    while (rest.length && is_whitespace(first)) {
        value = rest;
        first = read_symbol(&rest, LAYER_LIMIT);
    }
    if (!scanner->is_after_quote && !is_quote(first))
        return (struct str){};
    bool is_sensitive = credential_name_is_sensitive(&scanner->name);
    credential_name_clear(&scanner->name);
    if (!is_sensitive)
        return (struct str){};
    return is_quote(first) ? read_string(&rest, first) : find_unquoted_value(value);
}

/* After "=". Only a literal "&" is sure to end a value. */
static struct str scan_parameter_value(struct scanner *scanner)
{
    struct str rest = scanner->rest;
    bool is_sensitive = credential_name_is_sensitive(&scanner->name);
    credential_name_clear(&scanner->name);
    return is_sensitive ? str_cut(&rest, '&') : (struct str){};
}

/* Consumes one symbol. Returns the credential that it introduces, or an empty string. */
static struct str scan_symbol(struct scanner *scanner)
{
    struct symbol symbol = read_symbol(&scanner->rest, LAYER_LIMIT);
    struct str credential = {};
    scanner->recent_bytes = scanner->recent_bytes << 8 | (unsigned char)symbol.byte;
    credential_name_append(&scanner->name, symbol.byte);
    switch (symbol.byte) {
    case '=':
        credential = scan_parameter_value(scanner);
        break;
    case ':':
        credential = scan_member_value(scanner);
        break;
    case '/':
        if ((scanner->recent_bytes & 0xffffff) == (':' << 16 | '/' << 8 | '/'))
            credential = find_userinfo(scanner->rest, symbol);
        [[fallthrough]];
    case '&':
    case '?':
    case ';':
    case '#':
    case ',':
        credential_name_clear(&scanner->name);
        break;
    default:
        break;
    }
    scanner->is_after_quote =
        is_quote(symbol) || (scanner->is_after_quote && is_whitespace(symbol));
    return credential;
}

static bool has_delimiter(struct str url)
{
    return str_contains(url, '=') || str_contains(url, '@') || str_contains(url, '%') ||
           str_contains(url, '"') || str_contains(url, '\'');
}

struct str redact_url(struct buffer *storage, struct str url)
{
    if (!has_delimiter(url))
        return url;
    storage->length = 0;
    /* With the colon, a leading "//" starts an authority too. */
    struct scanner scanner = {.rest = url, .recent_bytes = ':'};
    while (scanner.rest.length) {
        struct str credential = scan_symbol(&scanner);
        if (credential.length) {
            size_t offset = credential.data - url.data;
            buffer_append(storage, str_prefix(url, offset));
            buffer_append(storage, MASK);
            url = scanner.rest = str_skip(url, offset + credential.length);
        }
    }
    buffer_append(storage, url);
    return storage->failed ? (struct str){} : buffer_get_view(storage);
}
