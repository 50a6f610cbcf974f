#include "log/access_log.h"

#include "base/log.h"
#include "base/log_writer.h"
#include "base/shared_resource.h"
#include "log/access_log_format.h"
#include "stats/stats.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The shared resource is named after the path, so that a reload to another file, whether or not it
 * succeeds, leaves the old workers their descriptor. */
#define RESOURCE_PREFIX "access log "

static constexpr size_t RESOURCE_NAME_SIZE = sizeof RESOURCE_PREFIX + PATH_MAX;
static constexpr int BATCH_DELAY_MS = 20;

static struct log_writer log_writer = LOG_WRITER_INITIALIZER(8 * MIB, BATCH_DELAY_MS);
static enum access_log_format format;
static bool is_on;

static bool is_file_path(const struct server_config *config)
{
    return str_starts_with(config->access_log, STR("/"));
}

static struct str format_resource_name(char storage[RESOURCE_NAME_SIZE],
                                       const struct server_config *config)
{
    snprintf(storage, RESOURCE_NAME_SIZE, RESOURCE_PREFIX "%s", config->access_log.data);
    return str_from(storage);
}

static bool set_open_error(const char *path, struct error_message *error_message)
{
    const char *cause = errno == ELOOP ? "it is another user's symlink" : strerror(errno);
    return error_message_set(error_message, "cannot open the access log %s: %s", path, cause);
}

bool access_log_check(const struct server_config *config, struct error_message *error_message)
{
    if (!is_file_path(config))
        return true;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", config->access_log.data);
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && S_ISDIR(status.st_mode))
        errno = EISDIR;
    else if ((exists || errno == ENOENT) &&
             faccessat(AT_FDCWD, exists ? path : dirname(path), W_OK, AT_EACCESS) == 0)
        return true;
    return set_open_error(config->access_log.data, error_message);
}

/* Any user who can write to the directory could otherwise make root append to any file. */
static bool is_trusted_link(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode) &&
           (status.st_uid == 0 || status.st_uid == geteuid());
}

bool access_log_open(const struct server_config *config, struct error_message *error_message)
{
    if (!is_file_path(config))
        return true;
    const char *path = config->access_log.data;
    /* Without O_NONBLOCK, a FIFO with no reader would block the supervisor. */
    int flags = O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    int descriptor = open(path, is_trusted_link(path) ? flags : flags | O_NOFOLLOW, 0640);
    char name[RESOURCE_NAME_SIZE];
    return (descriptor >= 0 &&
            shared_resource_set_descriptor(format_resource_name(name, config), descriptor)) ||
           set_open_error(path, error_message);
}

void access_log_close_unused(const struct server_config *config)
{
    char storage[RESOURCE_NAME_SIZE];
    struct str current_name = format_resource_name(storage, config);
    list_for_each_safe (struct shared_resource, resource, &shared_resources, link) {
        if (str_starts_with(resource->name, STR(RESOURCE_PREFIX)) &&
            !str_equal(resource->name, current_name))
            shared_resource_remove(resource);
    }
}

static void on_descriptor_change(struct shared_resource *resource)
{
    log_writer_set_descriptor(&log_writer, resource->descriptor);
    resource->descriptor = -1;
}

bool access_log_start(const struct server_config *config, struct error_message *error_message)
{
    access_log_close_unused(config);
    format = config->access_log_format;
    is_on = !str_equal(config->access_log, STR("off"));
    if (!is_file_path(config)) {
        log_writer_set_descriptor(&log_writer, STDOUT_FILENO);
        return true;
    }
    char name[RESOURCE_NAME_SIZE];
    struct shared_resource *resource = shared_resource_find(format_resource_name(name, config));
    if (!resource)
        return error_message_set(error_message,
                                 "the worker did not receive a descriptor for access_log = %s",
                                 config->access_log.data);
    resource->on_change = on_descriptor_change;
    on_descriptor_change(resource);
    return true;
}

bool access_log_is_enabled(void)
{
    return is_on;
}

void access_log_write(const struct access_entry *entry)
{
    log_writer_add_line(&log_writer, access_log_format_line(entry, format));
}

/* A random prefix for the process, and a counter with a random initial value. */
struct str access_log_generate_id(char storage[ACCESS_ID_SIZE])
{
    static uint64_t halves[2];
    if (!halves[0])
        arc4random_buf(halves, sizeof halves);
    uint64_t id[2] = {halves[0], htobe64(++halves[1])};
    return str_format_hex(storage, id, sizeof id);
}

void access_log_tick(void)
{
    struct log_writer_loss loss = log_writer_pop_loss(&log_writer);
    if (loss.lines == 0)
        return;
    counter_add(stats_get(METRIC_ACCESS_LOG_DROPS), (int64_t)loss.lines);
    log_warning("the access log dropped %" PRIu64 " lines: %s", loss.lines, loss.cause);
}

uint64_t access_log_wait(int timeout_ms)
{
    return log_writer_wait(&log_writer, timeout_ms);
}

void access_log_flush(void)
{
    log_writer_flush(&log_writer);
    access_log_tick();
}
