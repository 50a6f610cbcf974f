/* Shared by PUT and DELETE: path checks, preconditions, the commit lock, and the response for each
 * error. A step returns false once it has set an error status. */
#pragma once

#include "http/exchange.h"
#include "store/store_path.h"

struct write_operation {
    struct job job;
    struct store_path target;
    const struct request *request;
    bool is_directory_path;      /* has a trailing slash, which only DELETE allows */
    uint64_t lock_wait_start_ns; /* for the commit lock */
    int status;                  /* 0 until a step fails */
    const char *reason;
    int error; /* an errno value for the error log */
};

/* Loop thread. Fails the exchange and returns false if the path is not writable. */
[[nodiscard]] bool write_operation_init(struct write_operation *operation, struct store *store,
                                        struct exchange *exchange);

/* Loop thread. If a step has failed, fails the exchange with its status and returns true. */
bool write_operation_report_error(const struct write_operation *operation,
                                  struct exchange *exchange);

/* Loop thread: responds to a completed operation. */
void write_operation_report_success(struct exchange *exchange, int status);

bool write_operation_reject(struct write_operation *operation, int status, const char *reason);

/* `error` is 0 or an errno value. */
bool write_operation_check_error(struct write_operation *operation, int error);

/* Clears the error status, so that the step can be retried. */
void write_operation_clear_error(struct write_operation *operation);

/* Returns false with no `status` if the lock is contended: retry in the job's next slice. */
[[nodiscard]] bool write_operation_lock(struct write_operation *operation);

/* Requires store_path_resolve. */
[[nodiscard]] bool write_operation_check_preconditions(struct write_operation *operation);

/* Whether If-Unmodified-Since names the current second. A file committed in that second would still
 * satisfy the condition afterwards, so a second PUT with it could overwrite the first. */
bool write_operation_is_date_current(const struct write_operation *operation);

/* Has no effect with `sync = off`. */
bool write_operation_sync(struct write_operation *operation);

/* Loop thread: handles a DELETE. `operation` must stay valid until the handler's `dispose`. */
void write_operation_delete(struct write_operation *operation, struct store *store,
                            struct exchange *exchange);
