#include "base/log.h"

#include "base/escape.h"
#include "base/log_writer.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* The limit for each call site. */
static constexpr unsigned MESSAGES_PER_PERIOD = 20;
static constexpr unsigned PERIOD_TICKS = 10;
static constexpr size_t TEXT_LIMIT = 2 * KIB;

static struct log_writer log_writer = LOG_WRITER_INITIALIZER(256 * KIB, 0);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* also guards the call sites */
static struct log_site *active_sites;                    /* those that logged in this period */
static struct buffer line;
static bool started;

/* See JOURNAL_STREAM in systemd.exec(5). */
static bool is_journal_stream(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!stream || fstat(STDERR_FILENO, &status) != 0)
        return false;
    char stderr_identity[2 * STR_NUMBER_SIZE + 2];
    snprintf(stderr_identity, sizeof stderr_identity, "%ju:%ju", (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino);
    return strcmp(stream, stderr_identity) == 0;
}

static void append_prefix(enum log_level level)
{
    if (is_journal_stream()) {
        buffer_printf(&line, "<%d>", level);
        return;
    }
    if (started) {
        char timestamp[32];
        strftime(timestamp, sizeof timestamp, "%FT%TZ",
                 gmtime_r(&(time_t){time(nullptr)}, &(struct tm){}));
        buffer_printf(&line, "%s reactord[%d]: ", timestamp, getpid());
    } else {
        buffer_append(&line, STR("reactord: "));
    }
    if (level != LOG_LEVEL_INFO)
        buffer_append(&line, level == LOG_LEVEL_ERROR ? STR("error: ") : STR("warning: "));
}

static void write_line(enum log_level level, const char *text)
{
    line.length = line.failed = 0;
    append_prefix(level);
    escape_line(&line, str_from(text));
    line.length = MIN(line.length, LOG_WRITER_LINE_LIMIT - 1);
    buffer_append(&line, STR("\n"));
    if (started)
        log_writer_add_line(&log_writer, line.failed ? (struct str){} : buffer_get_view(&line));
    else if (!line.failed)
        fwrite(line.data, 1, line.length, stderr);
}

bool log_admit(struct log_site *site)
{
    pthread_mutex_lock(&lock);
    if (site->written == 0) {
        site->next = active_sites;
        active_sites = site;
    }
    bool admitted = site->written < MESSAGES_PER_PERIOD || !started;
    if (admitted)
        site->written++;
    else
        site->suppressed++;
    pthread_mutex_unlock(&lock);
    return admitted;
}

void log_write(struct log_site *site, enum log_level level, const char *format, ...)
{
    int error = errno;
    char text[TEXT_LIMIT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&lock);
    if (site) {
        site->level = level;
        *str_copy_to(site->latest, str_prefix(str_from(text), sizeof site->latest - 1)) = '\0';
    }
    write_line(level, text);
    pthread_mutex_unlock(&lock);
    errno = error;
}

static void end_period(void)
{
    char text[TEXT_LIMIT];
    pthread_mutex_lock(&lock);
    for (struct log_site *site; (site = active_sites); active_sites = site->next) {
        if (site->suppressed) {
            snprintf(text, sizeof text, "suppressed %" PRIu64 " more like: %s", site->suppressed,
                     site->latest);
            write_line(site->level, text);
        }
        site->suppressed = site->written = 0;
    }
    pthread_mutex_unlock(&lock);
}

/* The warning may be dropped too, so it gives the running total. */
static void report_loss(void)
{
    static uint64_t total;
    struct log_writer_loss loss = log_writer_pop_loss(&log_writer);
    total += loss.lines;
    if (loss.lines)
        log_write(nullptr, LOG_LEVEL_WARNING,
                  "the error log has dropped %" PRIu64 " lines so far: %s", total, loss.cause);
}

void log_start(void)
{
    tzset(); /* or the first timestamp would read a file */
    log_writer_set_descriptor(&log_writer, STDERR_FILENO);
    started = true;
}

void log_tick(void)
{
    static unsigned ticks;
    if (++ticks % PERIOD_TICKS == 0)
        end_period();
    report_loss();
}

void log_flush(void)
{
    end_period();
    report_loss();
    log_writer_flush(&log_writer);
}
