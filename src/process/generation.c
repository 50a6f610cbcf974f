#include "process/generation.h"

#include "base/log.h"
#include "files/protected_files.h"
#include "files/route_history.h"
#include "log/access_log.h"
#include "net/client_limits.h"
#include "process/config_check.h"
#include "process/resources.h"
#include "process/secrets.h"
#include "process/systemd.h"
#include "store/quota.h"
#include "tcp/session_counter.h"
#include "tls/session_ticket.h"

#include <errno.h>
#include <unistd.h>

static constexpr uint64_t MIN_BACKOFF_MS = 100;
static constexpr uint64_t MAX_BACKOFF_MS = 5000;
static constexpr uint64_t STABLE_UPTIME_MS =
    10000; /* a worker with this uptime is respawned with no delay */
static constexpr size_t DRAINING_PER_WORKER = 16; /* max_draining_workers = auto */

/* Under a limit on tasks, draining workers leave enough for the two generations of a reload, since
 * libuv aborts a worker that cannot create its threads. One generation may always drain. */
static size_t get_draining_limit(const struct server_config *server, size_t worker_count)
{
    if (server->max_draining_workers)
        return server->max_draining_workers;
    size_t max_workers = MAX(resources_get_max_workers(server->threads), 3 * worker_count);
    return MIN(max_workers - 2 * worker_count, DRAINING_PER_WORKER * worker_count);
}

static struct generation *create_generation(struct config *config, int executable, uint64_t number,
                                            unsigned worker_count,
                                            struct error_message *error_message)
{
    struct arena *arena = &config->arena;
    struct generation *generation = arena_allocate(arena, sizeof *generation);
    struct worker_slot *slots = arena_allocate_zeroed(arena, worker_count * sizeof *slots);
    void *endpoints = arena_allocate_zeroed(arena, config->listener_count * sizeof(void *));
    if (arena->failed) {
        error_message_set(error_message, "out of memory");
        config_free(config);
        close(executable);
        return nullptr;
    }
    *generation =
        (struct generation){.number = number,
                            .config = config,
                            .executable = executable,
                            .endpoints = endpoints,
                            .slots = slots,
                            .worker_count = worker_count,
                            .draining_limit = get_draining_limit(&config->server, worker_count)};
    return generation;
}

static bool acquire_endpoints(struct generation *generation, struct error_message *error_message)
{
    const struct config *config = generation->config;
    for (size_t index = 0; index < config->listener_count; index++) {
        const struct listener_config *listener = &config->listeners[index];
        generation->endpoints[index] = endpoint_acquire(&listener->address, error_message);
        if (!generation->endpoints[index])
            return config_add_error_location(config, listener->line, error_message);
    }
    if (!config->server.control.length)
        return true;
    generation->control = endpoint_acquire_control(config->server.control, error_message);
    return generation->control != nullptr;
}

static bool acquire_resources(struct generation *generation, struct error_message *error_message)
{
    if (!tls_session_ticket_rotate_keys(generation->config))
        return error_message_set(error_message, "cannot generate a key for TLS session tickets");
    generation->is_watching_secrets = secrets_watch(generation->config, error_message);
    return generation->is_watching_secrets && acquire_endpoints(generation, error_message);
}

static bool spawn_worker(struct generation *generation, unsigned number,
                         struct error_message *error_message)
{
    generation->slots[number].worker = worker_process_spawn(
        generation->executable, generation->config, &generation->identity, number, error_message);
    return generation->slots[number].worker != nullptr;
}

static bool prepare_generation(struct generation *generation, struct error_message *error_message)
{
    const struct config *config = generation->config;
    return config_check_find_user(config, &generation->identity, error_message) &&
           systemd_create_artifacts_directory(&generation->identity, error_message) &&
           config_check_run(config, &generation->identity, error_message) &&
           acquire_resources(generation, error_message);
}

struct generation *generation_start(struct config *config, int executable, uint64_t number,
                                    struct error_message *error_message)
{
    unsigned worker_count =
        config->server.workers ? config->server.workers : resources_get_core_count();
    struct generation *generation =
        create_generation(config, executable, number, worker_count, error_message);
    bool is_started = generation && prepare_generation(generation, error_message) &&
                      access_log_open(&config->server, error_message) &&
                      protected_files_publish(config, error_message) &&
                      route_history_publish(config, error_message) &&
                      client_limits_attach(config, error_message) &&
                      (!config->tcp_count || session_counters_map(error_message)) &&
                      quotas_prepare(config, error_message);
    for (unsigned index = 0; is_started && index < worker_count; index++)
        is_started = spawn_worker(generation, index, error_message);
    if (is_started)
        return generation;
    generation_retire(generation);
    return nullptr;
}

bool generation_has_failed(const struct generation *generation, struct error_message *error_message)
{
    for (unsigned index = 0; index < generation->worker_count; index++) {
        if (generation->slots[index].worker->state >= WORKER_KILLED) {
            *error_message = generation->slots[index].worker->error_message;
            return true;
        }
    }
    return false;
}

bool generation_is_ready(const struct generation *generation)
{
    for (unsigned index = 0; index < generation->worker_count; index++)
        if (generation->slots[index].worker->state == WORKER_STARTING)
            return false;
    return true;
}

/* Returns the worker in `slot`, or else the next one that can accept, or nullptr. */
static struct worker_process *find_accepting_worker(const struct generation *generation,
                                                    size_t slot)
{
    for (unsigned index = 0; index < generation->worker_count; index++) {
        struct worker_process *worker =
            generation->slots[(slot + index) % generation->worker_count].worker;
        if (worker && worker->state == WORKER_READY)
            return worker;
    }
    return nullptr;
}

static void assign_slots(const struct generation *generation, uint32_t listener)
{
    struct endpoint *endpoint = generation->endpoints[listener];
    for (uint32_t index = 0; index < endpoint->slot_count; index++) {
        struct endpoint_slot *slot = &endpoint->slots[index];
        struct worker_process *worker =
            find_accepting_worker(generation, index / endpoint->sockets_per_worker);
        if (slot->worker_pid == (worker ? worker->pid : 0))
            continue;
        struct worker_process *previous = worker_process_find(slot->worker_pid);
        if (previous && previous->state == WORKER_READY)
            worker_process_send(previous,
                                (struct message){MESSAGE_RELEASE, listener, .slot = index}, -1);
        if (worker)
            worker_process_send(worker, (struct message){MESSAGE_ACCEPT, listener, .slot = index},
                                slot->descriptor);
        slot->worker_pid = worker ? worker->pid : 0;
    }
}

void generation_commit(struct generation *generation)
{
    const struct config *config = generation->config;
    for (size_t index = 0; index < config->listener_count; index++) {
        struct endpoint *endpoint = generation->endpoints[index];
        if (!endpoint_reserve_slots(endpoint, generation->worker_count))
            log_error("not every worker can accept on %s: %s",
                      config->listeners[index].address.text.data, strerror(errno));
        for (size_t slot = 0; slot < endpoint->slot_count; slot++)
            endpoint->slots[slot].worker_pid = 0;
        assign_slots(generation, index);
    }
    if (config->server.max_connections > resources_get_max_connections())
        log_warning("the descriptor limit allows each worker only %zu connections",
                    resources_get_max_connections());
}

static void schedule_respawn(struct worker_slot *slot)
{
    slot->retry_at_ms = clock_get_monotonic_ms() + slot->backoff_ms;
    slot->backoff_ms = MIN(MAX(2 * slot->backoff_ms, MIN_BACKOFF_MS), MAX_BACKOFF_MS);
}

static void remove_worker(struct worker_slot *slot, const struct server_config *server)
{
    struct worker_process *worker = slot->worker;
    if (worker->has_start_error)
        log_error("a worker could not start: %s", worker->error_message.text);
    if (clock_get_monotonic_ms() - worker->started_at_ms >= STABLE_UPTIME_MS)
        slot->backoff_ms = 0;
    schedule_respawn(slot);
    worker_process_drain(worker, server);
    slot->worker = nullptr;
}

bool generation_maintain_workers(struct generation *generation)
{
    bool is_complete = true;
    for (unsigned index = 0; index < generation->worker_count; index++) {
        struct worker_slot *slot = &generation->slots[index];
        struct error_message error_message;
        if (slot->worker && slot->worker->state > WORKER_READY)
            remove_worker(slot, &generation->config->server);
        if (!slot->worker && clock_get_monotonic_ms() >= slot->retry_at_ms &&
            !spawn_worker(generation, index, &error_message)) {
            log_error("%s", error_message.text);
            schedule_respawn(slot);
        }
        is_complete = is_complete && slot->worker;
    }
    for (size_t index = 0; index < generation->config->listener_count; index++)
        assign_slots(generation, index);
    worker_processes_limit_draining(generation->draining_limit);
    return is_complete;
}

void generation_retire(struct generation *generation)
{
    if (!generation)
        return;
    struct config *config = generation->config;
    /* The supervisor's descriptors close first, so that a removed socket closes as soon as its
     * worker has emptied its accept queue. */
    for (size_t index = 0; index < config->listener_count && generation->endpoints[index]; index++)
        endpoint_release(generation->endpoints[index]);
    if (generation->control)
        endpoint_release(generation->control);
    for (unsigned index = 0; index < generation->worker_count; index++)
        if (generation->slots[index].worker)
            worker_process_drain(generation->slots[index].worker, &config->server);
    worker_processes_set_stop_deadline(config->server.drain_timeout);
    if (generation->is_watching_secrets)
        secrets_unwatch(config);
    close(generation->executable);
    config_free(config);
}

static const char *get_scheme(const struct listener_config *listener)
{
    if (listener->tcp)
        return listener->tls ? "tls" : "tcp";
    return listener->tls ? "https" : "http";
}

void generation_describe(const struct generation *generation, struct buffer *text)
{
    for (size_t index = 0; index < generation->config->listener_count; index++)
        endpoint_describe(generation->endpoints[index],
                          get_scheme(&generation->config->listeners[index]), text);
}

void generation_save(const struct generation *generation, struct upgrade_state *state)
{
    struct encoded_identity encoded;
    upgrade_state_write_text(state, generation->config->text);
    upgrade_state_write_text(state, generation->config->path);
    upgrade_state_write_descriptor(state, generation->executable);
    upgrade_state_write_number(state, generation->number);
    upgrade_state_write_number(state, generation->worker_count);
    upgrade_state_write_text(state, identity_encode(&generation->identity, &encoded));
    for (unsigned index = 0; index < generation->worker_count; index++) {
        const struct worker_process *worker = generation->slots[index].worker;
        upgrade_state_write_number(state, worker ? worker->pid : 0);
    }
}

struct generation *generation_restore(struct upgrade_state *state,
                                      struct error_message *error_message)
{
    struct str text = upgrade_state_read_text(state);
    struct config *config = config_parse(text, upgrade_state_read_text(state), error_message);
    if (!config)
        return nullptr;
    int executable = upgrade_state_read_descriptor(state);
    uint64_t number = upgrade_state_read_number(state);
    struct generation *generation = create_generation(
        config, executable, number, upgrade_state_read_number(state), error_message);
    if (!generation)
        return nullptr;
    if (!identity_decode(&generation->identity, upgrade_state_read_text(state))) {
        error_message_set(error_message, "the upgrade state has a malformed user identity");
        return nullptr;
    }
    for (unsigned index = 0; index < generation->worker_count; index++)
        generation->slots[index].worker =
            worker_process_find((pid_t)upgrade_state_read_number(state));
    return acquire_resources(generation, error_message) ? generation : nullptr;
}
