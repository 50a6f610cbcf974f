/* The supervisor's listening sockets for one address. They outlive the workers that accept on them,
 * so a reload or a crash resets no queued connection.
 *
 * Each worker has a slot. For TCP a slot is a separate SO_REUSEPORT socket, so that the kernel
 * distributes connections evenly; Unix and systemd sockets are shared. Slots are never removed,
 * because closing such a socket resets its accept queue. */
#pragma once

#include "base/list.h"
#include "config/config.h"
#include "process/upgrade_state.h"

struct endpoint_slot {
    int descriptor;
    pid_t worker_pid; /* the worker that accepts on it, or 0 */
};

/* An upgrade passes these values to the new supervisor. */
enum endpoint_kind : uint8_t {
    ENDPOINT_TCP,
    ENDPOINT_UNIX,
    ENDPOINT_CONTROL, /* a Unix socket that only the daemon's user can connect to */
    ENDPOINT_SYSTEMD,
};

struct endpoint {
    struct list link;
    enum endpoint_kind kind;
    struct buffer key;         /* the configured socket address, or systemd's name */
    unsigned reference_count;  /* generations, and one more for systemd */
    size_t sockets_per_worker; /* systemd may pass several sockets under one name */
    size_t slot_count;
    struct endpoint_slot *slots;
};

/* Returns the endpoint that an earlier generation has for `address`, or creates one. */
[[nodiscard]] struct endpoint *endpoint_acquire(const struct config_address *address,
                                                struct error_message *error_message);
[[nodiscard]] struct endpoint *endpoint_acquire_control(struct str path,
                                                        struct error_message *error_message);
void endpoint_release(struct endpoint *endpoint);

/* Takes ownership of a socket from systemd, for an address of `systemd:NAME`. */
[[nodiscard]] bool endpoint_adopt(struct str name, int descriptor,
                                  struct error_message *error_message);
void endpoints_warn_about_unused(void);

/* Creates slots for `worker_count` workers. The kernel queues connections on them immediately.
 * Returns false with errno set on failure. */
[[nodiscard]] bool endpoint_reserve_slots(struct endpoint *endpoint, size_t worker_count);

/* Appends the URL of each socket, after a space. */
void endpoint_describe(const struct endpoint *endpoint, const char *scheme, struct buffer *text);

/* A restored endpoint has no generation's reference until it is acquired again. */
void endpoints_save(struct upgrade_state *state);
[[nodiscard]] bool endpoints_restore(struct upgrade_state *state);
