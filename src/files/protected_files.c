#include "files/protected_files.h"

#include "base/shared_resource.h"
#include "files/backup_name.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A rotated log or a renewed key stays protected under its new name. */
static constexpr size_t HISTORY_LENGTH = 4;
static constexpr int STREAM_COUNT = 2; /* standard output and standard error */
static constexpr size_t RESOURCE_NAME_SIZE = sizeof "identity " + ETAG_LENGTH;

struct protected_file {
    const char *path;
    char *real_path; /* allocated; nullptr unless it differs from `path` */
    struct file_identity identities[HISTORY_LENGTH]; /* the newest first */
    time_t checked_at;
};

static struct protected_file *secrets;
static size_t secret_count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* never held across a system call */

static void record_identity(struct file_identity history[HISTORY_LENGTH],
                            const struct file_identity *identity)
{
    if (file_identity_equal(history, identity))
        return;
    memmove(history + 1, history, (HISTORY_LENGTH - 1) * sizeof *history);
    history[0] = *identity;
}

/* Requires the mutex, and unlocks it during statx. Returns 0, or an errno value if the identity is
 * unknown. */
static int refresh_identity(struct protected_file *secret)
{
    struct file_stat metadata;
    time_t now = time(nullptr);
    pthread_mutex_unlock(&mutex);
    int error = file_stat_from_path(AT_FDCWD, secret->path, &metadata);
    pthread_mutex_lock(&mutex);
    if (error && !error_is_path_error(error))
        return error;
    secret->checked_at = now;
    if (!error)
        record_identity(secret->identities, &metadata.identity);
    return 0;
}

static bool has_same_name(const struct protected_file *secret, const char *path)
{
    return strcmp(basename(path), basename(secret->path)) == 0;
}

/* A file replaces a secret by being created, linked or renamed, all of which update its ctime.
 * Secrets on other devices are not checked, so that a stalled device blocks no other root. */
static bool may_have_replaced(const struct protected_file *secret, const struct file_stat *metadata,
                              const char *path)
{
    uint64_t device = secret->identities[0].device;
    if (device && device != metadata->identity.device)
        return has_same_name(secret, path);
    return secret->checked_at != time(nullptr) || metadata->changed.tv_sec >= secret->checked_at;
}

static int stat_parent_directory(const char *path, struct file_stat *directory)
{
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s", (int)(basename(path) - path), path);
    return file_stat_from_path(AT_FDCWD, parent, directory);
}

/* Removes the last component of `path` other than ".", and returns it. */
static struct str cut_last_component(struct str *path)
{
    while (path->length) {
        const char *slash = memrchr(path->data, '/', path->length);
        struct str name = str_skip(*path, slash ? slash + 1 - path->data : 0);
        path->length -= name.length + (slash != nullptr);
        if (name.length && !str_equal(name, STR(".")))
            return name;
    }
    return STR("");
}

/* Returns EXDEV if `relative_path` in `directory` has, or would get, the same parent directory as
 * `secret_path`. The directories in `relative_path` do not exist, so they are compared by name. */
static int check_directory(const struct file_stat *directory, struct str relative_path,
                           struct str secret_path)
{
    cut_last_component(&relative_path);
    cut_last_component(&secret_path);
    while (relative_path.length)
        if (!str_equal_nocase(cut_last_component(&relative_path), cut_last_component(&secret_path)))
            return 0;
    char ancestor_path[PATH_MAX];
    snprintf(ancestor_path, sizeof ancestor_path, "%.*s/", STR_PRINTED(secret_path));
    struct file_stat ancestor;
    int error = file_stat_from_path(AT_FDCWD, ancestor_path, &ancestor);
    if (error)
        return error_is_path_error(error) ? 0 : error;
    return file_identity_equal(&ancestor.identity, &directory->identity) ? EXDEV : 0;
}

/* EXDEV if `relative_path` names the file at `secret_path`, or a copy in the same directory. It is
 * relative to the open `directory`, or to the one that contains `path` if that is not null. */
static int check_copy(const char *secret_path, const char *relative_path, int directory,
                      const char *path)
{
    if (!secret_path || !backup_name_matches(basename(relative_path), basename(secret_path)))
        return 0;
    struct file_stat metadata;
    int error = path ? stat_parent_directory(path, &metadata)
                     : file_stat_from_descriptor(directory, &metadata);
    return error ? error
                 : check_directory(&metadata, str_from(relative_path), str_from(secret_path));
}

static int check_copies(const char *relative_path, int directory, const char *path)
{
    int error = 0;
    for (size_t index = 0; index < secret_count && !error; index++)
        if (!(error = check_copy(secrets[index].path, relative_path, directory, path)))
            error = check_copy(secrets[index].real_path, relative_path, directory, path);
    return error;
}

/* While statx of a secret fails, only the files that are likely to be that secret are denied. */
static int check_secret(struct protected_file *secret, const struct file_stat *metadata,
                        const char *path)
{
    int error = may_have_replaced(secret, metadata, path) ? refresh_identity(secret) : 0;
    for (size_t age = 0; age < HISTORY_LENGTH; age++)
        if (file_identity_equal(&secret->identities[age], &metadata->identity))
            return EXDEV;
    return error && (metadata->changed.tv_sec >= secret->checked_at || has_same_name(secret, path))
               ? error
               : 0;
}

int protected_files_check(const struct file_stat *metadata, const char *path)
{
    int error = check_copies(basename(path), -1, path);
    pthread_mutex_lock(&mutex);
    for (size_t index = 0; index < secret_count && !error; index++)
        error = check_secret(&secrets[index], metadata, path);
    pthread_mutex_unlock(&mutex);
    return error;
}

static struct str format_resource_name(char buffer[RESOURCE_NAME_SIZE], const char *path)
{
    struct str hash = etag_from_bytes(str_copy_to(buffer, STR("identity ")), str_from(path));
    return (struct str){buffer, hash.data + hash.length - buffer};
}

static void load_identities(struct file_identity history[HISTORY_LENGTH],
                            struct str shared_resource_name)
{
    const struct shared_resource *resource = shared_resource_find(shared_resource_name);
    if (resource)
        str_copy_to((char *)history, str_prefix(resource->bytes, HISTORY_LENGTH * sizeof *history));
}

/* The shared resource survives a reload, so a secret that was renamed and replaced stays protected.
 */
bool protected_files_publish(const struct config *config, struct error_message *error_message)
{
    for (size_t index = 0; index < config->secrets.count; index++) {
        const char *path = config->secrets.items[index].data;
        struct file_stat metadata;
        if (file_stat_from_path(AT_FDCWD, path, &metadata) != 0)
            continue;
        char buffer[RESOURCE_NAME_SIZE];
        struct str name = format_resource_name(buffer, path);
        struct file_identity history[HISTORY_LENGTH] = {};
        load_identities(history, name);
        record_identity(history, &metadata.identity);
        if (!shared_resource_set_bytes(name, (struct str){(const char *)history, sizeof history}))
            return error_message_set(error_message, "out of memory");
    }
    return true;
}

/* Returns false if an allocation fails. */
static bool init_protected_file(struct protected_file *secret, const char *path)
{
    char name[RESOURCE_NAME_SIZE], target[PATH_MAX];
    secret->path = path;
    load_identities(secret->identities, format_resource_name(name, path));
    if (!realpath(path, target) || strcmp(path, target) == 0)
        return true;
    return (secret->real_path = strdup(target));
}

int protected_files_check_new_path(int directory, const char *relative_path)
{
    return check_copies(relative_path, directory, nullptr);
}

/* Protects the file that the shell or systemd redirected a standard stream to, as a log. */
static void protect_redirected_stream(int descriptor, const char *link, char path[PATH_MAX])
{
    struct file_stat metadata;
    if (file_stat_from_descriptor(descriptor, &metadata) != 0 || !S_ISREG(metadata.mode))
        return;
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[MAX(length, 0)] = '\0';
    secrets[secret_count++] =
        (struct protected_file){.path = path, .identities = {metadata.identity}};
}

bool protected_files_start(const struct config *config)
{
    secrets = calloc(config->secrets.count + STREAM_COUNT, sizeof *secrets);
    if (!secrets)
        return false;
    for (secret_count = 0; secret_count < config->secrets.count; secret_count++)
        if (!init_protected_file(&secrets[secret_count], config->secrets.items[secret_count].data))
            return false;
    static char output_path[PATH_MAX], error_path[PATH_MAX];
    protect_redirected_stream(STDOUT_FILENO, "/proc/self/fd/1", output_path);
    protect_redirected_stream(STDERR_FILENO, "/proc/self/fd/2", error_path);
    return true;
}

void protected_files_stop(void)
{
    while (secret_count)
        free(secrets[--secret_count].real_path);
    free(secrets);
    secrets = nullptr;
}
