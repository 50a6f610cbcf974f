#include "base/log_writer.h"

#include "base/log_lock.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* Enough to make a wake-up and a write cheap for each line, and still in the cache. */
static constexpr size_t BATCH_SIZE = 128 * KIB;
static constexpr int FLUSH_TIMEOUT_MS = 300;

/* State that only the writer thread uses. */
struct writer {
    struct log_writer *log_writer;
    int descriptor;
    size_t write_limit;
    bool is_file;
    struct log_lock file_lock;
    bool inside_line; /* the last one was written in part, and could not be truncated */
    struct buffer batch;
};

static struct timespec get_time_after(int duration_ms)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t nanoseconds = now.tv_nsec + duration_ms * INT64_C(1000000);
    return (struct timespec){now.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

static uint64_t count_lines(struct str text)
{
    uint64_t count = 0;
    for (str_cut(&text, '\n'); text.data; str_cut(&text, '\n'))
        count++;
    return count;
}

/* Removes what it wrote from `text`. Returns 0 or an errno value. */
static int write_all(struct writer *writer, struct str *text)
{
    while (text->length) {
        ssize_t count = write(writer->descriptor, text->data, text->length);
        if (count > 0) {
            writer->inside_line = text->data[count - 1] != '\n';
            *text = str_skip(*text, count);
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = writer->descriptor, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

/* With the file locked, after a write that failed when only `written` had been appended. */
static void truncate_partial_line(struct writer *writer, struct str written)
{
    const char *newline = memrchr(written.data, '\n', written.length);
    off_t partial_length = written.data + written.length - (newline ? newline + 1 : written.data);
    off_t end = lseek(writer->descriptor, 0, SEEK_CUR);
    struct stat status;
    if (partial_length == 0 || fstat(writer->descriptor, &status) != 0 || status.st_size != end ||
        ftruncate(writer->descriptor, end - partial_length) != 0)
        return;
    lseek(writer->descriptor, end - partial_length, SEEK_SET); /* stderr may lack O_APPEND */
    writer->inside_line = false;
}

/* Reserves disk space for an append, so that a full disk rejects the whole batch. Truncating a
 * partial line is only the last resort, since `tail -f` rereads a file that shrinks. */
static int reserve_disk_space(const struct writer *writer, size_t length)
{
    struct stat status;
    if (fstat(writer->descriptor, &status) != 0 ||
        fallocate(writer->descriptor, FALLOC_FL_KEEP_SIZE, status.st_size, (off_t)length) == 0)
        return 0;
    return errno == ENOSPC || errno == EDQUOT ? errno : 0;
}

/* Removes what it wrote from `lines`. Returns 0 or an errno value. */
static int write_lines(struct writer *writer, struct str *lines)
{
    bool is_locked = writer->is_file && log_lock_acquire(&writer->file_lock);
    struct str all_lines = *lines, terminator = writer->inside_line ? STR("\n") : STR("");
    int error = writer->is_file ? reserve_disk_space(writer, terminator.length + lines->length) : 0;
    if (!error)
        error = write_all(writer, &terminator);
    if (!error)
        error = write_all(writer, lines);
    if (error && is_locked)
        truncate_partial_line(writer, str_prefix(all_lines, all_lines.length - lines->length));
    if (is_locked)
        log_lock_release(&writer->file_lock);
    return error;
}

static void write_fragment(struct writer *writer, struct str fragment)
{
    uint64_t lines = count_lines(fragment);
    int error = write_lines(writer, &fragment);
    struct log_writer *log_writer = writer->log_writer;
    pthread_mutex_lock(&log_writer->lock);
    log_writer->unwritten -= MIN(lines, log_writer->unwritten); /* a flush may have dropped them */
    if (error) {
        log_writer->lost += count_lines(fragment);
        log_writer->error = error;
    }
    pthread_mutex_unlock(&log_writer->lock);
}

static void write_batch(struct writer *writer)
{
    for (struct str rest = buffer_get_view(&writer->batch); rest.length;) {
        const char *last = memrchr(rest.data, '\n', MIN(rest.length, writer->write_limit));
        struct str fragment = str_prefix(rest, last + 1 - rest.data);
        write_fragment(writer, fragment);
        rest = str_skip(rest, fragment.length);
    }
    if (writer->batch.capacity > 8 * BATCH_SIZE)
        buffer_free(&writer->batch);
    writer->batch.length = 0;
}

/* The kernel appends to a regular file atomically, whatever the size. */
static void change_descriptor(struct writer *writer, int descriptor)
{
    if (writer->descriptor >= 0)
        close(writer->descriptor);
    struct stat status;
    writer->is_file = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
    if (writer->is_file)
        writer->file_lock = log_lock_create(descriptor, status.st_ino);
    writer->write_limit = writer->is_file ? SIZE_MAX : LOG_WRITER_LINE_LIMIT;
    writer->descriptor = descriptor;
}

/* Returns the descriptor to change to, or -1. */
static int wait_for_batch(struct log_writer *log_writer, struct buffer *batch)
{
    pthread_mutex_lock(&log_writer->lock);
    pthread_cond_broadcast(&log_writer->is_idle);
    while (log_writer->waiting.length == 0 && log_writer->next_descriptor < 0)
        pthread_cond_wait(&log_writer->has_work, &log_writer->lock);
    struct timespec deadline = get_time_after(log_writer->batch_delay_ms);
    if (log_writer->batch_delay_ms && log_writer->waiting.length < BATCH_SIZE &&
        !log_writer->is_flushing)
        pthread_cond_clockwait(&log_writer->has_work, &log_writer->lock, CLOCK_MONOTONIC,
                               &deadline);
    struct buffer empty = *batch;
    *batch = log_writer->waiting;
    log_writer->waiting = empty;
    int descriptor = log_writer->next_descriptor;
    log_writer->next_descriptor = -1;
    pthread_mutex_unlock(&log_writer->lock);
    return descriptor;
}

static void *run_writer_thread(void *log_writer)
{
    struct writer writer = {
        .log_writer = log_writer, .descriptor = -1, .write_limit = LOG_WRITER_LINE_LIMIT};
    for (;;) {
        int descriptor = wait_for_batch(log_writer, &writer.batch);
        if (descriptor >= 0)
            change_descriptor(&writer, descriptor);
        write_batch(&writer);
    }
    return nullptr;
}

/* Called with the first line, so that an idle process has no thread. It blocks all signals. */
static bool start_thread(struct log_writer *log_writer)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    log_writer->error = pthread_create(&thread, nullptr, run_writer_thread, log_writer);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    log_writer->running = log_writer->error == 0;
    if (log_writer->running)
        pthread_detach(thread);
    return log_writer->running;
}

void log_writer_set_descriptor(struct log_writer *log_writer, int descriptor)
{
    pthread_mutex_lock(&log_writer->lock);
    int replaced_descriptor = log_writer->next_descriptor;
    log_writer->next_descriptor = descriptor;
    pthread_mutex_unlock(&log_writer->lock);
    pthread_cond_signal(&log_writer->has_work);
    if (replaced_descriptor >= 0)
        close(replaced_descriptor);
}

void log_writer_add_line(struct log_writer *log_writer, struct str line)
{
    assert(line.length <= LOG_WRITER_LINE_LIMIT);
    pthread_mutex_lock(&log_writer->lock);
    size_t before = log_writer->waiting.length;
    if (before + line.length <= log_writer->limit &&
        (log_writer->running || start_thread(log_writer)))
        buffer_append(&log_writer->waiting, line);
    size_t after = log_writer->waiting.length;
    if (after > before)
        log_writer->unwritten++;
    else
        log_writer->lost++;
    pthread_mutex_unlock(&log_writer->lock);
    if (before == 0 || (before < BATCH_SIZE && after >= BATCH_SIZE))
        pthread_cond_signal(&log_writer->has_work);
}

uint64_t log_writer_wait(struct log_writer *log_writer, int duration_ms)
{
    struct timespec deadline = get_time_after(duration_ms);
    pthread_mutex_lock(&log_writer->lock);
    log_writer->is_flushing = true;
    pthread_cond_signal(&log_writer->has_work);
    for (int error = 0; log_writer->unwritten && !error;)
        error = pthread_cond_clockwait(&log_writer->is_idle, &log_writer->lock, CLOCK_MONOTONIC,
                                       &deadline);
    log_writer->is_flushing = false;
    uint64_t unwritten_count = log_writer->unwritten;
    pthread_mutex_unlock(&log_writer->lock);
    return unwritten_count;
}

void log_writer_flush(struct log_writer *log_writer)
{
    log_writer_wait(log_writer, FLUSH_TIMEOUT_MS);
    pthread_mutex_lock(&log_writer->lock);
    log_writer->lost += log_writer->unwritten;
    log_writer->unwritten = log_writer->waiting.length = 0;
    pthread_mutex_unlock(&log_writer->lock);
}

struct log_writer_loss log_writer_pop_loss(struct log_writer *log_writer)
{
    pthread_mutex_lock(&log_writer->lock);
    struct log_writer_loss loss = {log_writer->lost, log_writer->error
                                                         ? strerror(log_writer->error)
                                                         : "the destination is too slow"};
    log_writer->lost = log_writer->error = 0;
    pthread_mutex_unlock(&log_writer->lock);
    return loss;
}
