/* Serializes the threads and processes that append to one log file, so that a writer can truncate
 * its own partial line before another appends to it. */
#pragma once

#include <pthread.h>
#include <sys/types.h>

struct log_lock {
    int descriptor;
    pthread_mutex_t *mutex;
    bool has_timed_out;
};

struct log_lock log_lock_create(int descriptor, ino_t inode);

/* False if the file system has no locks, or after a timeout of about 1 s, so that a stopped process
 * cannot block the log. After a timeout it does not wait again until it has once succeeded. */
[[nodiscard]] bool log_lock_acquire(struct log_lock *lock);

void log_lock_release(struct log_lock *lock);
