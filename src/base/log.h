/* The error log, on standard error. Any thread may write to it. A message is one line, with
 * untrusted bytes escaped, and logging preserves errno. */
#pragma once

#include "base/macros.h"

#include <stdint.h>

/* The numbers are syslog's. */
enum log_level {
    LOG_LEVEL_ERROR = 3,
    LOG_LEVEL_WARNING = 4,
    LOG_LEVEL_INFO = 6,
};

/* Each call site is rate-limited, so no client can flood the log or suppress another message. Past
 * the limit, the arguments are not evaluated. */
#define log_error(...) LOG_RATE_LIMITED(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) LOG_RATE_LIMITED(LOG_LEVEL_WARNING, __VA_ARGS__)

/* Not rate-limited: never use it for an event that a client can cause. */
#define log_info(...) log_write(nullptr, LOG_LEVEL_INFO, __VA_ARGS__)

/* Until this call, logging blocks on standard error, as suits a command. After it, a thread does
 * the writing: call it once privileges are dropped. */
void log_start(void);

/* Call it each second: it reports how many messages were suppressed or lost. */
void log_tick(void);

/* Call before exit or exec. Blocks for at most 300 ms. */
void log_flush(void);

/* The rest is for the macros. */

struct log_site {
    struct log_site *next;
    enum log_level level;
    unsigned written;
    uint64_t suppressed;
    char latest[120];
};

#define LOG_RATE_LIMITED(level, ...)                                                               \
    do {                                                                                           \
        static struct log_site log_site;                                                           \
        if (log_admit(&log_site))                                                                  \
            log_write(&log_site, level, __VA_ARGS__);                                              \
    } while (0)

bool log_admit(struct log_site *site);
PRINTF_LIKE(3)
void log_write(struct log_site *site, enum log_level level, const char *format, ...);
