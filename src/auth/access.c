#include "auth/access.h"

#include "auth/auth_basic.h"
#include "base/log.h"
#include "http/route_rules.h"
#include "net/client_limits.h"
#include "net/connection.h"

#include <inttypes.h>
#include <stdlib.h>
#include <xxhash.h>

static constexpr uint64_t NS_PER_MS = 1000 * 1000;
static constexpr uint64_t NS_PER_SECOND = 1000 * NS_PER_MS;

struct access {
    struct auth_store *stores[ACCESS_FILE_COUNT];
    uint64_t rate_key_seed; /* separates this route's rate limiter entries from other routes' */
    uint64_t password_timeout_ns; /* the longest wait for a password check */
    struct rate_policy rate_policy;
    struct counter *rejections;
};

struct secret access_get_file(const struct route_config *config, enum access_file role)
{
    const struct secret files[] = {
        [ACCESS_READERS] = {&password_file_kind, {config->basic_auth}, config->line},
        [ACCESS_WRITERS] = {&password_file_kind, {config->store.write_users}, config->line},
        [ACCESS_TOKENS] = {&token_file_kind, {config->store.write_tokens}, config->line},
    };
    return files[role];
}

/* The seed is stable across a reload that does not change the route. */
static uint64_t compute_rate_key_seed(const struct route_config *config)
{
    uint64_t hash = XXH3_64bits(&config->rate_limit, sizeof config->rate_limit);
    struct str listener = config->listeners.count ? config->listeners.items[0] : STR("");
    hash = XXH3_64bits_withSeed(listener.data, listener.length, hash);
    return XXH3_64bits_withSeed(config->name.data, config->name.length, hash);
}

bool access_open(struct route *route, const struct server_config *server,
                 struct error_message *error_message)
{
    const struct route_config *config = route->config;
    if (!access_has_network_rules(route) && !access_has_rate_limit(route) &&
        !access_has_credentials(route))
        return true;
    if (!(route->access = malloc(sizeof *route->access)))
        return error_message_set(error_message, "out of memory");
    *route->access =
        (struct access){.rate_key_seed = compute_rate_key_seed(config),
                        .password_timeout_ns = server->pool_timeout * NS_PER_MS,
                        .rejections = stats_open(METRIC_ACCESS_REFUSALS, config->name)};
    if (config->rate_limit.count)
        route->access->rate_policy =
            client_limits_make_rate_policy(config->rate_limit, route_rules_get_burst(config));
    for (enum access_file role = 0; role < ACCESS_FILE_COUNT; role++) {
        struct secret file = access_get_file(config, role);
        if (file.paths[0].data &&
            !(route->access->stores[role] = auth_store_open(&file, error_message)))
            return false;
    }
    if (config->basic_auth.data || config->store.write_users.data)
        auth_basic_init();
    return true;
}

void access_close(struct route *route)
{
    for (size_t index = 0; route->access && index < ACCESS_FILE_COUNT; index++)
        auth_store_close(route->access->stores[index]);
    free(route->access);
}

static enum phase_result reject_request(struct exchange *exchange,
                                        enum metric_ACCESS_REFUSALS_variant reason, int status)
{
    counter_add(&exchange->route->access->rejections[reason], 1);
    exchange_fail(exchange, status, nullptr);
    return PHASE_DONE;
}

/* A request has one Authorization header, so write credentials also grant read access. */
static struct auth_store *get_applicable_store(const struct exchange *exchange,
                                               enum access_file role)
{
    struct auth_store *const *stores = exchange->route->access->stores;
    bool needs_writer = exchange->request.method & (METHOD_PUT | METHOD_DELETE) &&
                        (stores[ACCESS_WRITERS] || stores[ACCESS_TOKENS]);
    if (needs_writer)
        return role == ACCESS_READERS ? nullptr : stores[role];
    return stores[ACCESS_READERS] ? stores[role] : nullptr;
}

static void send_challenge(struct exchange *exchange)
{
    if (get_applicable_store(exchange, ACCESS_READERS) ||
        get_applicable_store(exchange, ACCESS_WRITERS))
        exchange_add_header(exchange, STR("WWW-Authenticate"),
                            STR("Basic realm=\"restricted\", charset=\"UTF-8\""));
    if (get_applicable_store(exchange, ACCESS_TOKENS))
        exchange_add_header(exchange, STR("WWW-Authenticate"), STR("Bearer realm=\"restricted\""));
    reject_request(exchange, METRIC_ACCESS_REFUSALS_credentials, 401);
}

/* Responds 503 if a store is unreadable: a 401 would make the client discard credentials that may
 * be correct. */
static void reject_credentials(struct exchange *exchange, const struct auth_attempt *attempt,
                               int status)
{
    for (size_t index = 0; index < AUTH_ATTEMPT_STORE_COUNT; index++)
        if (attempt->stores[index] && !auth_store_refresh(attempt->stores[index]))
            status = 503;
    if (status == 503) {
        exchange_fail(
            exchange, 503,
            "cannot check credentials: a credential file is unreadable, or hashing failed");
        return;
    }
    log_warning("wrong credentials for %s", exchange_describe(exchange));
    send_challenge(exchange);
}

/* Returns true for Basic credentials, false for a token or none. */
static bool read_credentials(const struct exchange *exchange, struct auth_attempt *attempt)
{
    struct str remainder = request_get_header(&exchange->request, HEADER_AUTHORIZATION);
    struct str scheme = str_cut(&remainder, ' ');
    *attempt = (struct auth_attempt){.credentials = str_trim(remainder)};
    if (str_equal_nocase(scheme, STR("Bearer")))
        attempt->stores[0] = get_applicable_store(exchange, ACCESS_TOKENS);
    if (!str_equal_nocase(scheme, STR("Basic")))
        return false;
    attempt->stores[0] = get_applicable_store(exchange, ACCESS_READERS);
    attempt->stores[1] = get_applicable_store(exchange, ACCESS_WRITERS);
    return true;
}

static bool find_verified_user(struct exchange *exchange, const struct auth_attempt *attempt)
{
    for (size_t index = 0; index < AUTH_ATTEMPT_STORE_COUNT; index++) {
        struct auth_store *store = attempt->stores[index];
        struct str user = {};
        if (store && auth_store_refresh(store))
            user = auth_store_find_user(store, &attempt->credential_digest);
        if (user.length)
            exchange->user = arena_copy(&exchange->arena, user);
        if (user.data)
            return true;
    }
    return false;
}

static enum phase_result authenticate_request(struct exchange *exchange, struct job *last_check);

static void on_password_checked(struct exchange *exchange, void *, struct job *check)
{
    exchange_resume_phases(exchange, authenticate_request(exchange, check));
}

static enum phase_result check_password(struct exchange *exchange, struct auth_attempt *attempt)
{
    int status = 503;
    struct job *check = nullptr;
    attempt->client = client_limits_get_key(&exchange->request.client, 0);
    if (uv_hrtime() - exchange->start_time_ns < exchange->route->access->password_timeout_ns)
        check = auth_basic_start_check(attempt, &status);
    if (check)
        exchange_wait_for_job(exchange, check, on_password_checked, nullptr);
    else if (status == 401)
        send_challenge(exchange);
    else
        exchange_fail(exchange, status, "too many password checks are queued");
    return check ? PHASE_SUSPENDED : PHASE_DONE;
}

/* `last_check` is the job that the exchange waited for, which may have checked other credentials.
 */
static enum phase_result authenticate_request(struct exchange *exchange, struct job *last_check)
{
    struct auth_attempt attempt;
    bool is_password = read_credentials(exchange, &attempt);
    int status = 401;
    if (!attempt.stores[0] && !attempt.stores[1])
        send_challenge(exchange);
    else if (!auth_store_digest_credentials(attempt.credentials, &attempt.credential_digest))
        exchange_fail(exchange, 503, "out of memory");
    else if (find_verified_user(exchange, &attempt))
        return PHASE_CONTINUE;
    else if (!is_password ||
             (last_check && (status = auth_basic_get_failure_status(&attempt, last_check))))
        reject_credentials(exchange, &attempt, status);
    else
        return check_password(exchange, &attempt);
    return PHASE_DONE;
}

bool access_has_credentials(const struct route *route)
{
    return route_rules_require_credentials(route->config);
}

enum phase_result access_check_credentials(struct exchange *exchange)
{
    for (enum access_file role = 0; role < ACCESS_FILE_COUNT; role++)
        if (get_applicable_store(exchange, role))
            return authenticate_request(exchange, nullptr);
    return PHASE_CONTINUE;
}

/* One of the two claimed clients is forged. Charging their own buckets would let a client exhaust
 * another's, so each has a second bucket for such requests, and its own must not be empty. */
static uint64_t charge_claimed_clients(const struct exchange *exchange, struct rate_policy policy)
{
    const struct request *request = &exchange->request;
    uint64_t rate_key_seed = exchange->route->access->rate_key_seed,
             now = connections_get_batch_time_ns(), delay_ns = 0;
    for (size_t index = 0; !delay_ns && index < COUNT_OF(request->claimed_clients); index++)
        delay_ns = client_limits_get_delay_ns(
            client_limits_get_key(&request->claimed_clients[index], rate_key_seed), policy, now);
    for (size_t index = 0; !delay_ns && index < COUNT_OF(request->claimed_clients); index++)
        delay_ns = client_limits_acquire_rate(
            client_limits_get_key(&request->claimed_clients[index], ~rate_key_seed), policy, now);
    return delay_ns;
}

bool access_has_rate_limit(const struct route *route)
{
    return route->config->rate_limit.count != 0;
}

enum phase_result access_check_rate_limit(struct exchange *exchange)
{
    const struct access *access = exchange->route->access;
    uint64_t delay_ns =
        exchange->request.has_client_conflict
            ? charge_claimed_clients(exchange, access->rate_policy)
            : client_limits_acquire_rate(
                  client_limits_get_key(&exchange->request.client, access->rate_key_seed),
                  access->rate_policy, connections_get_batch_time_ns());
    if (delay_ns == 0)
        return PHASE_CONTINUE;
    exchange_add_header(
        exchange, STR("Retry-After"),
        arena_printf(&exchange->arena, "%" PRIu64, howmany(delay_ns, NS_PER_SECOND)));
    return reject_request(exchange, METRIC_ACCESS_REFUSALS_rate, 429);
}

static bool is_network_allowed(const struct route_config *config, const struct request *request)
{
    if (!request->has_client_conflict)
        return cidr_rules_allow(&config->networks.allow, &config->networks.deny, &request->client);
    return cidr_rules_allow(&config->networks.allow, &config->networks.deny,
                            &request->claimed_clients[0]) &&
           cidr_rules_allow(&config->networks.allow, &config->networks.deny,
                            &request->claimed_clients[1]);
}

bool access_has_network_rules(const struct route *route)
{
    return route->config->networks.allow.count || route->config->networks.deny.count;
}

enum phase_result access_check_network(struct exchange *exchange)
{
    if (is_network_allowed(exchange->route->config, &exchange->request))
        return PHASE_CONTINUE;
    return reject_request(exchange, METRIC_ACCESS_REFUSALS_network, 403);
}
