#include "process/secrets.h"

#include "auth/access.h"
#include "base/arena.h"
#include "base/hash_table.h"
#include "process/secret_poller.h"
#include "tls/certificate.h"
#include "tls/session_ticket.h"

struct name_set {
    struct hash_table table;
    struct arena arena;
};

/* Applies `action` to each secret, until it fails. */
struct iteration {
    bool (*action)(const struct secret *, struct error_message *);
    const struct config *config;
    struct error_message *error_message;
    size_t limit, visited_count; /* in secrets */
    struct name_set *seen;       /* if set, a secret that many routes name is visited once */
    bool failed;
};

/* If an allocation fails, the secret is only visited again. */
static bool add_name_if_new(struct name_set *seen, const struct secret *secret)
{
    struct buffer name = {};
    secret_append_name(&name, secret);
    bool is_new = name.failed || !hash_table_find(&seen->table, buffer_get_view(&name));
    if (is_new && !name.failed) {
        struct hash_table_link *link = arena_allocate(&seen->arena, sizeof *link);
        struct str key = arena_copy(&seen->arena, buffer_get_view(&name));
        if (link && key.data)
            (void)hash_table_insert(&seen->table, link, key);
    }
    buffer_free(&name);
    return is_new;
}

/* Skips a secret whose first path is unset. */
static void visit_secret(struct iteration *iteration, struct secret secret)
{
    if (iteration->failed || iteration->visited_count == iteration->limit || !secret.paths[0].data)
        return;
    if (iteration->seen && !add_name_if_new(iteration->seen, &secret))
        return;
    iteration->failed = !iteration->action(&secret, iteration->error_message);
    if (iteration->failed)
        config_add_error_location(iteration->config, secret.line, iteration->error_message);
    else
        iteration->visited_count++;
}

/* Visits up to `limit` of the config's secrets. */
static struct iteration
for_each_secret(const struct config *config, size_t limit, struct name_set *seen,
                bool (*action)(const struct secret *, struct error_message *),
                struct error_message *error_message)
{
    struct iteration iteration = {.action = action,
                                  .config = config,
                                  .error_message = error_message,
                                  .limit = limit,
                                  .seen = seen};
    for (size_t index = 0; index < config->certificate_count; index++)
        visit_secret(&iteration, tls_certificate_get_secret(&config->certificates[index]));
    for (size_t index = 0; index < config->listener_count; index++)
        visit_secret(&iteration, tls_get_client_ca_secret(&config->listeners[index]));
    for (size_t index = 0; index < config->route_count; index++)
        for (enum access_file which = 0; which < ACCESS_FILE_COUNT; which++)
            visit_secret(&iteration, access_get_file(&config->routes[index], which));
    for (size_t index = 0; index < config->route_count; index++)
        visit_secret(&iteration, tls_get_backend_ca_secret(&config->routes[index]));
    visit_secret(&iteration, tls_session_ticket_get_secret(&config->server));
    return iteration;
}

static bool watch_secret(const struct secret *secret, struct error_message *error_message)
{
    return secret_poller_add(secret) ||
           error_message_set(error_message, "out of memory or descriptors");
}

static bool unwatch_secret(const struct secret *secret, struct error_message *)
{
    secret_poller_remove(secret);
    return true;
}

bool secrets_check(const struct config *config, struct error_message *error_message)
{
    struct name_set seen = {};
    bool failed =
        for_each_secret(config, SIZE_MAX, &seen, secret_poller_validate, error_message).failed;
    hash_table_free(&seen.table);
    arena_free(&seen.arena);
    return !failed;
}

bool secrets_watch(const struct config *config, struct error_message *error_message)
{
    struct iteration iteration =
        for_each_secret(config, SIZE_MAX, nullptr, watch_secret, error_message);
    if (iteration.failed)
        for_each_secret(config, iteration.visited_count, nullptr, unwatch_secret, nullptr);
    return !iteration.failed;
}

void secrets_unwatch(const struct config *config)
{
    for_each_secret(config, SIZE_MAX, nullptr, unwatch_secret, nullptr);
}
