/* One config and one executable, and the workers that run them. A replacement worker starts from
 * these, regardless of later changes on disk. A reload or an upgrade creates the next
 * generation. */
#pragma once

#include "process/endpoint.h"
#include "process/worker_process.h"

struct worker_slot {
    struct worker_process *worker; /* nullptr during back-off */
    uint64_t backoff_ms, retry_at_ms;
};

struct generation {
    uint64_t number;
    struct config *config;
    int executable;
    struct identity identity;
    bool is_watching_secrets;
    struct endpoint *control;    /* or nullptr */
    struct endpoint **endpoints; /* one for each listener */
    struct worker_slot *slots;
    unsigned worker_count;
    size_t draining_limit; /* max_draining_workers, with `auto` resolved */
};

/* Checks the config, opens the sockets and starts workers. They accept nothing yet, so a generation
 * that fails has served no client. Takes ownership of `config` and `executable`, even on
 * failure. */
[[nodiscard]] struct generation *generation_start(struct config *config, int executable,
                                                  uint64_t number,
                                                  struct error_message *error_message);

/* These two apply to a generation that is starting. */
[[nodiscard]] bool generation_has_failed(const struct generation *generation,
                                         struct error_message *error_message);
bool generation_is_ready(const struct generation *generation);

/* Sends the sockets to its workers. The previous generation must be retired immediately
 * afterwards. */
void generation_commit(struct generation *generation);

/* For the current generation: respawns lost workers, and assigns their sockets to other workers
 * meanwhile. Returns false while a slot is in back-off. */
bool generation_maintain_workers(struct generation *generation);

/* Drains its workers and frees it. `generation` may be nullptr. */
void generation_retire(struct generation *generation);

/* Appends its URLs, each after a space. */
void generation_describe(const struct generation *generation, struct buffer *text);

/* The endpoints and the worker processes must be saved and restored first. */
void generation_save(const struct generation *generation, struct upgrade_state *state);
[[nodiscard]] struct generation *generation_restore(struct upgrade_state *state,
                                                    struct error_message *error_message);
