#include "http/forwarded.h"

#include <ctype.h>

static constexpr size_t ID_LENGTH_LIMIT = 128;

/* Parses from the right, so that an unterminated quote from the client cannot affect the elements
 * that proxies appended. */
static struct str cut_last_element(struct str *list, char separator)
{
    bool quoted = false;
    size_t start = list->length;
    for (; start && (quoted || list->data[start - 1] != separator); start--) {
        bool escaped = quoted && start > 1 && list->data[start - 2] == '\\';
        quoted ^= list->data[start - 1] == '"' && !escaped;
    }
    struct str last = str_skip(*list, start);
    list->length = start ? start - 1 : 0;
    return str_trim(last);
}

/* Absent if the parameter is missing or, against RFC 7239, section 4, repeated. */
static struct str find_parameter(struct str element, struct str name)
{
    struct str result = {};
    for (size_t match_count = 0; element.length;) {
        struct str value = cut_last_element(&element, ';');
        if (!str_equal_nocase(str_cut(&value, '='), name))
            continue;
        if (match_count++)
            return (struct str){};
        bool quoted = value.length > 1 && value.data[0] == '"' && str_ends_with(value, STR("\""));
        result = quoted ? (struct str){value.data + 1, value.length - 2} : value;
    }
    return result;
}

static bool has_only_alphanumerics_or(struct str text, struct str punctuation)
{
    for (size_t index = 0; index < text.length; index++)
        if (!isalnum((unsigned char)text.data[index]) &&
            !str_contains(punctuation, text.data[index]))
            return false;
    return true;
}

/* A number, or an obfuscated port (RFC 7239, section 6.3). */
static bool is_port(struct str text)
{
    uint64_t number;
    if (str_starts_with(text, STR("_")))
        return has_only_alphanumerics_or(text, STR("-_."));
    return str_parse_number(text, &number) && number <= UINT16_MAX;
}

/* Some proxies add the port. Anything but an IP address is an unknown client. */
static struct address parse_hop(struct str text)
{
    struct address address;
    if (address_parse(text, &address))
        return address;
    const char *colon = text.length ? memrchr(text.data, ':', text.length) : nullptr;
    if (colon && is_port(str_skip(text, colon + 1 - text.data)) &&
        address_parse(str_prefix(text, colon - text.data), &address))
        return address;
    return (struct address){.family = AF_UNSPEC};
}

struct hop_list {
    struct str text;
    bool has_parameters; /* Forwarded, rather than X-Forwarded-For */
    const struct cidr_list *trusted;
};

struct hop {
    struct address address;
    struct str element;
};

/* Searches from the right for the first hop that is untrusted or equals `stop_address`, which may
 * be nullptr; defaults to the leftmost. An empty list yields an unknown address. */
static struct hop find_hop(struct hop_list list, const struct address *stop_address)
{
    struct hop hop = {};
    while (list.text.length) {
        struct str element = cut_last_element(&list.text, ',');
        if (element.length == 0)
            continue;
        struct str node = list.has_parameters ? find_parameter(element, STR("for")) : element;
        hop = (struct hop){parse_hop(node), element};
        if (!cidr_list_contains(list.trusted, &hop.address) ||
            (stop_address && address_is_same_host(&hop.address, stop_address)))
            break;
    }
    return hop;
}

static bool has_hop(struct hop_list list, const struct address *address)
{
    struct hop hop = find_hop(list, address);
    return address_is_same_host(&hop.address, address);
}

static bool has_for_parameter(struct str text)
{
    for (; text.length; text = str_skip(text, 1))
        if (str_equal_nocase(str_prefix(text, 4), STR("for=")))
            return true;
    return false;
}

/* A proxy that writes one header forwards the other from the client, and nothing shows which is
 * which. They agree if one ends at a trusted proxy that the other continues past. In a conflict,
 * access rules check both addresses, and logs and backends get that of X-Forwarded-For, which most
 * proxies write. */
static void reconcile_clients(struct request *request, struct hop_list x_forwarded_for,
                              struct hop_list forwarded)
{
    struct address first = request->client, second = find_hop(forwarded, nullptr).address;
    if (has_hop(x_forwarded_for, &second))
        return;
    if (has_hop(forwarded, &first)) {
        request->client = second;
        return;
    }
    request->has_client_conflict = true;
    request->claimed_clients[0] = first;
    request->claimed_clients[1] = second;
    request->client = address_is_unknown(&first) ? second : first;
    headers_remove(&request->headers.all, STR("Forwarded"));
}

static void find_client(struct request *request, const struct cidr_list *trusted,
                        struct arena *arena)
{
    struct headers *headers = &request->headers.all;
    struct hop_list x_forwarded_for = {
        headers_join(headers, arena, STR("X-Forwarded-For"), STR(",")), false, trusted};
    struct hop_list forwarded = {headers_join(headers, arena, STR("Forwarded"), STR(",")), true,
                                 trusted};
    if (x_forwarded_for.text.data) {
        struct address listed_client = request->client = find_hop(x_forwarded_for, nullptr).address;
        if (has_for_parameter(forwarded.text))
            reconcile_clients(request, x_forwarded_for, forwarded);
        /* A backend must not derive another client from the list; it gets a new one. */
        if (address_is_unknown(&request->client) ||
            !address_is_same_host(&request->client, &listed_client))
            headers_remove(headers, STR("X-Forwarded-For"));
    } else if (forwarded.text.data) {
        struct hop hop = find_hop(forwarded, nullptr);
        request->client = hop.address;
        request->forwarded_proto = find_parameter(hop.element, STR("proto"));
        request->forwarded_host = find_parameter(hop.element, STR("host"));
    }
}

static bool is_valid_request_id(struct str id)
{
    return id.length > 0 && id.length <= ID_LENGTH_LIMIT &&
           has_only_alphanumerics_or(id, STR("-_.:="));
}

void forwarded_apply(struct exchange *exchange, const struct cidr_list *trusted)
{
    struct request *request = &exchange->request;
    request->from_proxy = true;
    find_client(request, trusted, &exchange->arena);
    struct str id = headers_find(&request->headers.all, STR("X-Request-Id"));
    if (is_valid_request_id(id))
        exchange->id = id;
}
