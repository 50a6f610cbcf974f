#include "net/client_limits.h"

#include "base/shared_resource.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

static constexpr size_t BUCKET_SIZE = 8; /* the entries in which one key can be stored */
static constexpr size_t RATE_ENTRY_COUNT = 256 * 1024;
static constexpr size_t SLOT_COUNT = 128 * 1024;
static constexpr size_t TABLE_COUNT =
    1024; /* several generations of the maximum number of workers */
static constexpr unsigned COUNT_BITS = 24;
static constexpr uint64_t COUNT_MASK = (1 << COUNT_BITS) - 1;
static constexpr uint64_t NS_PER_SECOND = 1000 * 1000 * 1000;

/* The state of the generic cell rate algorithm (GCRA) for one client: its theoretical arrival time.
 * Once that time has passed, the entry is equivalent to an empty one. */
struct rate_entry {
    _Atomic uint64_t client_key, arrival_time_ns;
};

/* Each worker has its own connection table, which the supervisor clears when the worker exits. A
 * slot has the high bits of a client key, then COUNT_BITS bits of connection count. */
struct connection_tables {
    _Atomic pid_t owners[TABLE_COUNT];
    _Atomic uint64_t table_count;
    alignas(64) _Atomic uint64_t tables[TABLE_COUNT][SLOT_COUNT];
};

static uint64_t seed;
static struct rate_entry *rate_table;
static struct connection_tables *connection_tables;
static _Atomic uint64_t *worker_table;
static const struct server_config *server;

/* A change to a layout needs a new name. */
#define SEED_NAME STR("client seed 1")
#define RATE_TABLE_NAME STR("client rates 1")
#define CONNECTION_TABLES_NAME STR("client connections 1")

/* The hash seed is secret, so an attacker cannot choose addresses that collide with a victim's. */
static bool share_seed(void)
{
    if (!shared_resource_find(SEED_NAME)) {
        arc4random_buf(&seed, sizeof seed);
        return shared_resource_set_bytes(SEED_NAME, (struct str){(const char *)&seed, sizeof seed});
    }
    memcpy(&seed, shared_resource_find(SEED_NAME)->bytes.data, sizeof seed);
    return true;
}

static bool has_rate_limit(const struct config *config)
{
    for (size_t index = 0; index < config->route_count; index++)
        if (config->routes[index].rate_limit.count)
            return true;
    return false;
}

static bool map_connection_tables(void)
{
    return connection_tables || (connection_tables = shared_resource_map(
                                     CONNECTION_TABLES_NAME, sizeof *connection_tables));
}

bool client_limits_attach(const struct config *config, struct error_message *error_message)
{
    server = &config->server;
    if (!rate_table && has_rate_limit(config))
        rate_table = shared_resource_map(RATE_TABLE_NAME, RATE_ENTRY_COUNT * sizeof *rate_table);
    if (share_seed() && (rate_table || !has_rate_limit(config)) &&
        (!server->max_client_connections || map_connection_tables()))
        return true;
    return error_message_set(
        error_message, "cannot map the shared tables for rate_limit and max_client_connections: %s",
        strerror(errno));
}

uint64_t client_limits_get_key(const struct address *address, uint64_t purpose)
{
    return XXH3_64bits_withSeed(address->bytes, MIN(address_get_size(address), 8), seed ^ purpose);
}

/* If the bucket is full, evicts the entry with the earliest theoretical arrival time. */
static struct rate_entry *find_rate_entry(uint64_t client_key)
{
    struct rate_entry *bucket =
        &rate_table[client_key % (RATE_ENTRY_COUNT / BUCKET_SIZE) * BUCKET_SIZE];
    for (;;) {
        struct rate_entry *oldest = nullptr;
        uint64_t oldest_key = 0, oldest_time_ns = 0;
        for (struct rate_entry *entry = bucket; entry < bucket + BUCKET_SIZE; entry++) {
            uint64_t entry_key = entry->client_key, arrival_time_ns = entry->arrival_time_ns;
            if (entry_key == client_key)
                return entry;
            if (!oldest || arrival_time_ns < oldest_time_ns) {
                oldest = entry;
                oldest_key = entry_key;
                oldest_time_ns = arrival_time_ns;
            }
        }
        if (atomic_compare_exchange_strong(&oldest->client_key, &oldest_key, client_key)) {
            atomic_compare_exchange_strong(&oldest->arrival_time_ns, &oldest_time_ns, 0);
            return oldest;
        }
    }
}

struct rate_policy client_limits_make_rate_policy(struct config_rate rate, uint64_t burst_size)
{
    uint64_t interval_ns = rate.period * (NS_PER_SECOND / 1000) / rate.count;
    uint64_t burst_limit = INT64_MAX / interval_ns; /* so that no sum of times overflows */
    burst_size = MIN(burst_size ? burst_size : rate.count, burst_limit);
    return (struct rate_policy){interval_ns, interval_ns * burst_size};
}

static uint64_t compute_delay_ns(uint64_t arrival_time_ns, struct rate_policy policy,
                                 uint64_t now_ns)
{
    uint64_t backlog_ns = MAX(arrival_time_ns, now_ns) - now_ns + policy.interval_nanoseconds;
    return backlog_ns > policy.burst_nanoseconds ? backlog_ns - policy.burst_nanoseconds : 0;
}

uint64_t client_limits_acquire_rate(uint64_t client_key, struct rate_policy policy, uint64_t now_ns)
{
    struct rate_entry *entry = find_rate_entry(client_key);
    uint64_t arrival_time_ns = entry->arrival_time_ns, delay_ns;
    do {
        delay_ns = compute_delay_ns(arrival_time_ns, policy, now_ns);
    } while (!delay_ns && !atomic_compare_exchange_weak(&entry->arrival_time_ns, &arrival_time_ns,
                                                        MAX(arrival_time_ns, now_ns) +
                                                            policy.interval_nanoseconds));
    return delay_ns;
}

uint64_t client_limits_get_delay_ns(uint64_t client_key, struct rate_policy policy, uint64_t now_ns)
{
    return compute_delay_ns(find_rate_entry(client_key)->arrival_time_ns, policy, now_ns);
}

static bool acquire_worker_table(void)
{
    for (uint64_t table_index = 0; !worker_table && table_index < TABLE_COUNT; table_index++) {
        if (!atomic_compare_exchange_strong(&connection_tables->owners[table_index], &(pid_t){},
                                            getpid()))
            continue;
        worker_table = connection_tables->tables[table_index];
        for (uint64_t count = connection_tables->table_count; count <= table_index;)
            atomic_compare_exchange_weak(&connection_tables->table_count, &count, table_index + 1);
    }
    return worker_table != nullptr;
}

static bool is_slot_of_client(uint64_t slot_value, uint64_t client_key)
{
    return (slot_value ^ client_key) >> COUNT_BITS == 0;
}

static size_t get_bucket_start(uint64_t client_key)
{
    return client_key % (SLOT_COUNT / BUCKET_SIZE) * BUCKET_SIZE;
}

/* Returns the slot's index plus one, or 0 if other clients fill the bucket. */
static uint32_t increment_slot(uint64_t client_key)
{
    uint32_t free_slot = 0;
    for (size_t index = get_bucket_start(client_key);
         index < get_bucket_start(client_key) + BUCKET_SIZE; index++) {
        if (is_slot_of_client(worker_table[index], client_key)) {
            worker_table[index]++;
            return index + 1;
        }
        if ((worker_table[index] & COUNT_MASK) == 0)
            free_slot = index + 1;
    }
    if (free_slot)
        worker_table[free_slot - 1] = client_key >> COUNT_BITS << COUNT_BITS | 1;
    return free_slot;
}

static uint64_t count_client_connections(uint64_t client_key)
{
    uint64_t total = 0;
    for (size_t table_index = 0; table_index < connection_tables->table_count; table_index++)
        for (size_t index = get_bucket_start(client_key);
             index < get_bucket_start(client_key) + BUCKET_SIZE; index++) {
            uint64_t slot_value = connection_tables->tables[table_index][index];
            total += is_slot_of_client(slot_value, client_key) ? slot_value & COUNT_MASK : 0;
        }
    return total;
}

/* Increments before it sums, so two workers cannot both accept a client's last allowed
 * connection. */
bool client_limits_add_connection(const struct address *peer, uint32_t *slot)
{
    *slot = 0;
    if (!server->max_client_connections || peer->family == AF_UNIX ||
        cidr_list_contains(&server->trusted_proxies, peer) || !acquire_worker_table())
        return true;
    uint64_t client_key = client_limits_get_key(peer, 0);
    *slot = increment_slot(client_key);
    if (count_client_connections(client_key) <= server->max_client_connections)
        return true;
    client_limits_remove_connection(*slot);
    *slot = 0;
    return false;
}

void client_limits_remove_connection(uint32_t slot)
{
    if (slot)
        worker_table[slot - 1]--;
}

/* After an upgrade, the supervisor has the shared resource but has not mapped it yet. */
void client_limits_clear_worker(pid_t worker)
{
    if (!shared_resource_find(CONNECTION_TABLES_NAME) || !map_connection_tables())
        return;
    for (size_t table_index = 0; table_index < TABLE_COUNT; table_index++) {
        if (connection_tables->owners[table_index] != worker)
            continue;
        for (size_t index = 0; index < SLOT_COUNT; index++)
            atomic_store_explicit(&connection_tables->tables[table_index][index], 0,
                                  memory_order_relaxed);
        connection_tables->owners[table_index] = 0;
    }
}
