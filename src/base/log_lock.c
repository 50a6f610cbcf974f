/* Workers share one open file description, so flock and OFD locks would not exclude each other.
 * POSIX record locks belong to a process, and a mutex excludes that process's other log thread. */
#include "base/log_lock.h"

#include "base/macros.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

constexpr unsigned RETRY_INTERVAL_MICROSECONDS = 250;
constexpr unsigned RETRY_LIMIT = 4000;

/* Indexed by inode number, so that a stalled disk rarely delays a log in another file. */
static pthread_mutex_t mutexes[61];

static void initialize_mutexes(void)
{
    for (size_t index = 0; index < COUNT_OF(mutexes); index++)
        pthread_mutex_init(&mutexes[index], nullptr);
}

struct log_lock log_lock_create(int descriptor, ino_t inode)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize_mutexes);
    return (struct log_lock){descriptor, &mutexes[inode % COUNT_OF(mutexes)], false};
}

/* Returns 0, EAGAIN if the lock is held, or another errno value. */
static int try_lock(struct log_lock *lock)
{
    if (pthread_mutex_trylock(lock->mutex) != 0)
        return EAGAIN;
    if (fcntl(lock->descriptor, F_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0)
        return 0;
    int error = errno;
    pthread_mutex_unlock(lock->mutex);
    return error == EACCES ? EAGAIN : error;
}

bool log_lock_acquire(struct log_lock *lock)
{
    int error = try_lock(lock);
    for (unsigned retry = 0; error == EAGAIN && !lock->has_timed_out && retry < RETRY_LIMIT;
         retry++) {
        usleep(RETRY_INTERVAL_MICROSECONDS);
        error = try_lock(lock);
    }
    lock->has_timed_out = error == EAGAIN;
    return error == 0;
}

void log_lock_release(struct log_lock *lock)
{
    fcntl(lock->descriptor, F_SETLK, &(struct flock){.l_type = F_UNLCK});
    pthread_mutex_unlock(lock->mutex);
}
