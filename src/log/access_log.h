/* The access log: one line for each request or raw connection, when it ends. */
#pragma once

#include "base/address.h"
#include "config/config.h"

/* Strings may be absent, and may contain untrusted bytes. Credentials in the URLs are redacted. */
struct access_entry {
    struct address client;
    struct str id, user;
    struct str method, target, protocol;
    struct str host, route;
    struct str referer, user_agent;
    int status;
    bool aborted;
    uint64_t bytes_sent, bytes_received;
    uint64_t nanoseconds;
};

static constexpr size_t ACCESS_ID_SIZE = 32;

/* In the supervisor. */

/* Whether access_log_open would succeed; it creates nothing. */
[[nodiscard]] bool access_log_check(const struct server_config *config,
                                    struct error_message *error_message);

/* Reopens the file, for running and future workers. On failure they keep the previous descriptor.
 */
[[nodiscard]] bool access_log_open(const struct server_config *config,
                                   struct error_message *error_message);

/* Closes the files that only other configs name. */
void access_log_close_unused(const struct server_config *config);

/* In a worker, on the loop thread. */

[[nodiscard]] bool access_log_start(const struct server_config *config,
                                    struct error_message *error_message);
bool access_log_is_enabled(void);

/* Never blocks. Call only while the log is enabled. */
void access_log_write(const struct access_entry *entry);

/* An ID that no other request or connection has, in any process. */
struct str access_log_generate_id(char storage[ACCESS_ID_SIZE]);

/* Call it each second: it counts and reports the lines that were dropped. */
void access_log_tick(void);

/* As log_writer_wait and log_writer_flush, for a worker that has finished serving. */
uint64_t access_log_wait(int timeout_ms);
void access_log_flush(void);
