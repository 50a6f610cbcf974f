/* Verifies passwords on the thread pool, so that a brute-force client slows only itself. Checks
 * have dedicated work queues; a client may have a few pending checks, and one per user; a client
 * with a recent failure uses a separate, low-priority queue. Loop thread only. */
#pragma once

#include "auth/auth_store.h"
#include "event/work_queue.h"

static constexpr size_t AUTH_ATTEMPT_STORE_COUNT = 2;

struct auth_attempt {
    struct auth_store *stores[AUTH_ATTEMPT_STORE_COUNT]; /* any may match; unused are nullptr */
    uint64_t client;                                     /* from client_limits_get_key */
    struct str credentials;                              /* Basic's base64 */
    struct digest_value credential_digest;
};

/* Call before the loop runs. Idempotent. */
void auth_basic_init(void);

/* Returns the job to wait for, which may belong to another attempt. When it completes, correct
 * credentials are cached in their store. On failure returns nullptr and sets `status`: 401 for
 * malformed credentials, otherwise 503. */
[[nodiscard]] struct job *auth_basic_start_check(const struct auth_attempt *attempt, int *status);

/* If `job` checked this attempt, returns 401 for incorrect credentials or 503 for a hashing error.
 * Otherwise returns 0. */
int auth_basic_get_failure_status(const struct auth_attempt *attempt, struct job *job);
