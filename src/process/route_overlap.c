#include "process/route_overlap.h"

#include "config/excluded_paths.h"
#include "config/path_segments.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>

/* Routes with the same directory and the same rules. Routes that share a directory must agree on
 * nearly all rules, so a directory has at most a few groups. */
struct route_group {
    struct route_entry *members;
    struct route_group *next;
};

struct directory {
    struct hash_table_link link; /* the key has no symlinks, and is empty for the root directory */
    struct route_group *groups;
    struct directory *next;
};

struct overlap_check {
    const struct config *config;
    struct error_message *error_message;
    struct arena arena;
    struct hash_table by_path;
    struct directory *directories;
};

/* Returns the key by which `protected_route` denies a client that `other` admits, or nullptr. */
static const char *find_missing_rule(const struct route_config *protected_route,
                                     const struct route_config *other)
{
    if (protected_route->basic_auth.data &&
        !str_equal(protected_route->basic_auth, other->basic_auth))
        return "basic_auth";
    if (protected_route->networks.allow.count &&
        !(other->networks.allow.count &&
          config_networks_include(&protected_route->networks.allow, &other->networks.allow)))
        return "allow";
    return config_networks_include(&other->networks.deny, &protected_route->networks.deny) ? nullptr
                                                                                           : "deny";
}

static bool check_read_access(const struct route_config *protected_route,
                              const struct route_config *other, struct error_message *error_message)
{
    const char *key = find_missing_rule(protected_route, other);
    return !key ||
           error_message_set(error_message,
                             "[route %s] exposes files in %s that [route %s] protects with '%s': "
                             "give it the same rule, or use separate directories",
                             other->name.data, config_route_get_directory(protected_route).data,
                             protected_route->name.data, key);
}

/* Write locks and quotas are for each directory, and any difference would let one route bypass the
 * other's rules. */
static bool is_same_store(const struct route_config *left, const struct route_config *other)
{
    return str_equal(left->store.directory, other->store.directory) &&
           left->store.max_size == other->store.max_size &&
           left->store.evict == other->store.evict &&
           left->store.content_addressed == other->store.content_addressed &&
           str_equal(left->store.write_tokens, other->store.write_tokens) &&
           str_equal(left->store.write_users, other->store.write_users);
}

static bool check_write_access(const struct route_config *inner, const struct route_config *outer,
                               struct error_message *error_message)
{
    return !inner->store.directory.data || !outer->store.directory.data ||
           is_same_store(inner, outer) ||
           error_message_set(
               error_message,
               "[route %s] exposes the store of [route %s] to other writes: give both the "
               "same directory, writers and limits, or use separate directories",
               outer->name.data, inner->name.data);
}

static bool is_declared_public(const struct route_config *route)
{
    return route->access == ROUTE_ACCESS_PUBLIC && !config_route_is_private(route);
}

static bool have_same_rules(const struct route_config *left, const struct route_config *other)
{
    return !find_missing_rule(left, other) && !find_missing_rule(other, left) &&
           is_declared_public(left) == is_declared_public(other) &&
           !left->store.directory.data == !other->store.directory.data &&
           (!left->store.directory.data || is_same_store(left, other));
}

/* Whether `route`, whose directory is that of `protected_route` or inside it, respects the rules of
 * `protected_route`.
 */
static bool check_contained(const struct overlap_check *check,
                            const struct route_config *protected_route,
                            const struct route_config *route)
{
    return is_declared_public(route) ||
           check_read_access(protected_route, route, check->error_message) ||
           config_add_error_location(check->config, route->line, check->error_message);
}

/* The directory of `inner` is at `path` in that of the routes of `group`. */
static bool check_nested(const struct overlap_check *check, const struct route_config *inner,
                         const struct route_group *group, struct str path)
{
    const struct route_config *first = group->members->route;
    bool is_compatible = !find_missing_rule(inner, first) &&
                         !(inner->store.directory.data && first->store.directory.data);
    if (is_compatible && (!find_missing_rule(first, inner) || is_declared_public(inner)))
        return true;
    for (const struct route_entry *member = group->members; member; member = member->next) {
        const struct route_config *outer = member->route;
        bool is_excluded = excluded_paths_contain(&outer->excluded_paths, path);
        if (!is_excluded && !(check_read_access(inner, outer, check->error_message) &&
                              check_write_access(inner, outer, check->error_message)))
            return config_add_error_location(check->config, outer->line, check->error_message);
        if (!(is_excluded && config_route_is_private(inner)) &&
            !check_contained(check, outer, inner))
            return false;
    }
    return true;
}

static struct directory *find_directory(const struct overlap_check *check, struct str path)
{
    struct hash_table_link *link = hash_table_find(&check->by_path, path);
    return link ? CONTAINER_OF(link, struct directory, link) : nullptr;
}

static bool check_ancestors(const struct overlap_check *check, const struct directory *directory)
{
    for (struct str path = directory->link.key; path_remove_last_segment(&path);) {
        const struct directory *ancestor = find_directory(check, path);
        for (auto outer = ancestor ? ancestor->groups : nullptr; outer; outer = outer->next)
            for (auto inner = directory->groups; inner; inner = inner->next)
                if (!check_nested(check, inner->members->route, outer,
                                  str_skip(directory->link.key, path.length)))
                    return false;
    }
    return true;
}

/* Returns nullptr if an allocation fails. */
static struct directory *find_or_add_directory(struct overlap_check *check, struct str path)
{
    struct directory *directory = find_directory(check, path);
    if (directory)
        return directory;
    directory = arena_allocate_zeroed(&check->arena, sizeof *directory);
    path = arena_copy(&check->arena, path);
    if (check->arena.failed || !hash_table_insert(&check->by_path, &directory->link, path))
        return nullptr;
    directory->next = check->directories;
    return check->directories = directory;
}

static bool add_route(struct overlap_check *check, struct route_config *route, struct str path)
{
    struct directory *directory = find_or_add_directory(check, path);
    struct route_entry *member = arena_allocate(&check->arena, sizeof *member);
    if (!directory || !member)
        return error_message_set(check->error_message, "out of memory");
    struct route_group **group = &directory->groups;
    for (; *group && !have_same_rules((*group)->members->route, route); group = &(*group)->next) {
        const struct route_config *other = (*group)->members->route;
        if (!check_contained(check, other, route) || !check_contained(check, route, other))
            return false;
        if (!check_write_access(other, route, check->error_message))
            return config_add_error_location(check->config, route->line, check->error_message);
    }
    if (!*group && !(*group = arena_allocate_zeroed(&check->arena, sizeof **group)))
        return error_message_set(check->error_message, "out of memory");
    *member = (struct route_entry){route, (*group)->members};
    (*group)->members = member;
    return true;
}

static bool check_directories(struct overlap_check *check)
{
    for (size_t index = 0; index < check->config->route_count; index++) {
        struct route_config *route = &check->config->routes[index];
        char real_path[PATH_MAX];
        const char *path = config_route_get_directory(route).data;
        if (path && !realpath(path, real_path))
            return error_message_set(check->error_message, "cannot access %s: %s", path,
                                     strerror(errno));
        if (path && !add_route(check, route, str_from(real_path[1] ? real_path : "")))
            return false;
    }
    for (auto directory = check->directories; directory; directory = directory->next)
        if (!check_ancestors(check, directory))
            return false;
    return true;
}

bool route_overlap_check(const struct config *config, struct error_message *error_message)
{
    bool is_needed = false;
    for (size_t index = 0; index < config->route_count; index++)
        is_needed |= config->routes[index].store.directory.data ||
                     config_route_is_private(&config->routes[index]);
    struct overlap_check check = {.config = config, .error_message = error_message};
    bool is_valid = !is_needed || check_directories(&check);
    hash_table_free(&check.by_path);
    arena_free(&check.arena);
    return is_valid;
}
