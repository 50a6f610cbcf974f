#include "config/values.h"

static bool append_network(struct arena *arena, struct cidr_list *networks, struct str text,
                           struct error_message *error_message)
{
    networks->items =
        value_grow_array(arena, networks->items, networks->count, sizeof *networks->items);
    return networks->items && cidr_parse(text, &networks->items[networks->count++], error_message);
}

static bool parse_networks(const struct value *value, void *member,
                           struct error_message *error_message)
{
    struct cidr_list networks = {};
    for (struct str rest = value->text, item; value_next_item(&rest, &item);)
        if (!append_network(value->arena, &networks, item, error_message))
            return false;
    cidr_list_sort(&networks);
    *(struct cidr_list *)member = networks;
    return networks.count > 0 || error_message_set(error_message, "the list has no networks in it");
}

const struct value_type networks_type = {
    .name = "networks",
    .help = "Comma-separated IP addresses and CIDR networks: `192.0.2.7, 10.0.0.0/8, fd00::/8`. "
            "`unix` is any peer of a Unix socket. An IPv6 network matches no IPv4 client.",
    .parse = parse_networks,
};
