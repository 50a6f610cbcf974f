#include "http/route_rules.h"

bool route_rules_are_present(const struct route_config *route)
{
    static const struct route_config unrestricted;
    return !route_rules_are_enforced(route, &unrestricted);
}

static bool is_network_rule_enforced(const struct route_config *owner,
                                     const struct route_config *route)
{
    return config_networks_include(&route->networks.deny, &owner->networks.deny) &&
           (owner->networks.allow.count == 0 ||
            (route->networks.allow.count &&
             config_networks_include(&owner->networks.allow, &route->networks.allow)));
}

bool route_rules_require_credentials(const struct route_config *route)
{
    return route->basic_auth.data || route->store.write_users.data ||
           route->store.write_tokens.data;
}

uint64_t route_rules_get_burst(const struct route_config *route)
{
    if (route->rate_burst)
        return route->rate_burst;
    bool needs_two_requests = route_rules_require_credentials(route) || route->cors.count;
    return MAX(route->rate_limit.count, needs_two_requests ? 2u : 1u);
}

static double get_rate(const struct route_config *route)
{
    return (double)route->rate_limit.count / (double)route->rate_limit.period;
}

static bool is_rate_limit_enforced(const struct route_config *owner,
                                   const struct route_config *route)
{
    return owner->rate_limit.count == 0 ||
           (route->rate_limit.count && get_rate(route) <= get_rate(owner) &&
            route_rules_get_burst(route) <= route_rules_get_burst(owner));
}

bool route_rules_are_enforced(const struct route_config *owner, const struct route_config *route)
{
    bool restricts_writes = owner->store.write_users.data || owner->store.write_tokens.data;
    return !config_route_is_blocking(owner) && !restricts_writes &&
           (!owner->basic_auth.data || str_equal(owner->basic_auth, route->basic_auth)) &&
           is_network_rule_enforced(owner, route) && is_rate_limit_enforced(owner, route);
}
