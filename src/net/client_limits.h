/* Per-client request rates and connection counts, shared by all workers. The tables are in shared
 * memory, fixed in size, and lock-free, since a worker may die at any instruction. Main thread
 * only. */
#pragma once

#include "base/address.h"
#include "config/config.h"

#include <sys/types.h>

/* Call it in the supervisor before it starts workers, and then in each worker. It maps only the
 * tables that `config` needs. */
[[nodiscard]] bool client_limits_attach(const struct config *config,
                                        struct error_message *error_message);

/* Returns the hash key of a client, which is an IPv4 address or an IPv6 /64. Each `purpose` has a
 * separate key space. */
uint64_t client_limits_get_key(const struct address *address, uint64_t purpose);

/* The parameters of the generic cell rate algorithm. */
struct rate_policy {
    uint64_t interval_nanoseconds; /* between requests at the sustained rate */
    uint64_t burst_nanoseconds;    /* the interval times the burst size */
};

/* A `burst_size` of 0 means the count of `rate`, which must not be 0. */
struct rate_policy client_limits_make_rate_policy(struct config_rate rate, uint64_t burst_size);

/* Counts a request and returns 0, or returns the nanoseconds until the policy allows one. */
[[nodiscard]] uint64_t client_limits_acquire_rate(uint64_t client_key, struct rate_policy policy,
                                                  uint64_t now_ns);

/* What client_limits_acquire_rate would return, without counting a request. */
uint64_t client_limits_get_delay_ns(uint64_t client_key, struct rate_policy policy,
                                    uint64_t now_ns);

#define CLIENT_LIMIT_MESSAGE "the client is at max_client_connections"

/* Counts a connection, or returns false if its client is at max_client_connections. When it closes,
 * pass `slot`, which is 0 if it was not counted, to client_limits_remove_connection. */
[[nodiscard]] bool client_limits_add_connection(const struct address *peer, uint32_t *slot);
void client_limits_remove_connection(uint32_t slot);

/* Call it in the supervisor when `worker` has exited, to clear its connection table. */
void client_limits_clear_worker(pid_t worker);
