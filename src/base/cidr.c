#include "base/cidr.h"

#include <stdlib.h>

static int compare_addresses(const struct address *left, const struct address *right)
{
    if (left->family != right->family)
        return left->family - right->family;
    return memcmp(left->bytes, right->bytes, address_get_size(left));
}

static struct cidr get_enclosing_network(struct address address, unsigned prefix_bits)
{
    struct cidr network = {address, address};
    for (size_t bit = prefix_bits; bit < 8 * address_get_size(&address); bit++) {
        network.first.bytes[bit / 8] &= ~(0x80 >> bit % 8);
        network.last.bytes[bit / 8] |= 0x80 >> bit % 8;
    }
    return network;
}

bool cidr_parse(struct str text, struct cidr *network, struct error_message *error_message)
{
    struct str suffix = text, host = str_cut(&suffix, '/');
    struct address address = {.family = AF_UNIX};
    if (!str_equal_nocase(text, STR("unix")) && !address_parse(host, &address))
        return error_message_set(
            error_message, "'%.*s' is not an IP address, a network such as 10.0.0.0/8, or unix",
            STR_PRINTED(text));
    /* The length of ::ffff:10.0.0.0/104 counts the 96 bits that made it IPv6. */
    unsigned mapped = address.family == AF_INET && str_contains(host, ':') ? 96 : 0;
    unsigned maximum_bits = mapped + 8 * address_get_size(&address);
    uint64_t bits = maximum_bits;
    if (suffix.data && (!str_parse_number(suffix, &bits) || bits < mapped || bits > maximum_bits))
        return error_message_set(error_message, "the prefix length in '%.*s' must be from %u to %u",
                                 STR_PRINTED(text), mapped, maximum_bits);
    *network = get_enclosing_network(address, bits - mapped);
    char storage[ADDRESS_TEXT_SIZE];
    return compare_addresses(&network->first, &address) == 0 ||
           error_message_set(error_message,
                             "'%.*s' could mean one address or the network %s/%u: write either",
                             STR_PRINTED(text), address_format(&network->first, storage).data,
                             (unsigned)bits - mapped);
}

/* Of two networks with the same first address, the wider sorts first. */
static int compare_networks(const void *left_item, const void *right_item)
{
    const struct cidr *left = left_item, *right = right_item;
    int order = compare_addresses(&left->first, &right->first);
    return order ? order : compare_addresses(&right->last, &left->last);
}

static int compare_with_network(const void *address, const void *item)
{
    const struct cidr *network = item;
    if (compare_addresses(address, &network->first) < 0)
        return -1;
    return compare_addresses(address, &network->last) > 0;
}

void cidr_list_sort(struct cidr_list *networks)
{
    struct cidr *items = networks->items;
    if (networks->count == 0)
        return;
    qsort(items, networks->count, sizeof *items, compare_networks);
    size_t unique_count = 1;
    for (size_t index = 1; index < networks->count; index++)
        if (compare_with_network(&items[index].first, &items[unique_count - 1]) != 0)
            items[unique_count++] = items[index];
    networks->count = unique_count;
}

static const struct cidr *find_network(const struct cidr_list *networks,
                                       const struct address *address)
{
    if (networks->count == 0)
        return nullptr;
    return bsearch(address, networks->items, networks->count, sizeof *networks->items,
                   compare_with_network);
}

bool cidr_list_contains(const struct cidr_list *networks, const struct address *address)
{
    return find_network(networks, address) != nullptr;
}

bool cidr_list_encloses(const struct cidr_list *networks, const struct cidr *network)
{
    const struct cidr *enclosing = find_network(networks, &network->first);
    return enclosing && compare_with_network(&network->last, enclosing) == 0;
}
