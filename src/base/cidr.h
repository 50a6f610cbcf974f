/* Lists of networks, such as `10.0.0.0/8, ::1, unix`, and whether an address is in one. */
#pragma once

#include "base/address.h"
#include "base/error_message.h"

struct cidr {
    struct address first, last;
};

/* A zeroed one is empty. */
struct cidr_list {
    struct cidr *items;
    size_t count;
};

/* Parses an address, an address with a prefix length, or the word `unix`. */
[[nodiscard]] bool cidr_parse(struct str text, struct cidr *network,
                              struct error_message *error_message);

/* Call after the last addition: sorts the list, and removes each network that another contains. */
void cidr_list_sort(struct cidr_list *networks);

bool cidr_list_contains(const struct cidr_list *networks, const struct address *address);

/* Whether all of `network` lies in one member of the list. */
bool cidr_list_encloses(const struct cidr_list *networks, const struct cidr *network);

/* The rule of `allow` and `deny`: `deny` wins, and any `allow` denies the rest. An unknown
 * address could be in any network, so it matches every `deny` and no `allow`. */
static inline bool cidr_rules_allow(const struct cidr_list *allow, const struct cidr_list *deny,
                                    const struct address *address)
{
    return (deny->count == 0 ||
            !(address_is_unknown(address) || cidr_list_contains(deny, address))) &&
           (allow->count == 0 || cidr_list_contains(allow, address));
}
