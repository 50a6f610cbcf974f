#include "process/config_check.h"

#include "files/resolve.h"
#include "log/access_log.h"
#include "process/forked_task.h"
#include "process/privileges.h"
#include "process/route_overlap.h"
#include "process/secrets.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* The unit's RuntimeDirectory, which exists only while the service runs. */
#define RUNTIME_DIRECTORY "/run/reactord"

static constexpr int MAX_SYMLINKS = 40; /* as in the kernel */

static bool is_searchable(const char *path)
{
    return faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) == 0;
}

static void truncate_at_first_unsearchable(char *path)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (!is_searchable(path))
            return;
    }
}

/* Replaces an unreachable `path` with the directory that denies access, following symlinks. */
static void find_unsearchable_directory(char path[PATH_MAX])
{
    for (int index = 0; index < MAX_SYMLINKS; index++) {
        char target[PATH_MAX];
        truncate_at_first_unsearchable(path);
        ssize_t length = readlink(path, target, sizeof target);
        if (length <= 0)
            return;
        char *start = target[0] == '/' ? path : strrchr(path, '/') + 1;
        snprintf(start, PATH_MAX - (start - path), "%.*s", (int)length, target);
    }
}

static bool check_root(const char *root, const char *user, struct error_message *error_message)
{
    struct stat status;
    if (stat(root, &status) == 0 && !S_ISDIR(status.st_mode))
        return error_message_set(error_message, "%s is not a directory", root);
    if (is_searchable(root))
        return true;
    if (errno == ENOENT)
        return error_message_set(error_message, "the directory %s does not exist", root);
    if (errno != EACCES)
        return error_message_set(error_message, "cannot access %s: %s", root, strerror(errno));
    char denied_directory[PATH_MAX];
    snprintf(denied_directory, sizeof denied_directory, "%s", root);
    find_unsearchable_directory(denied_directory);
    return error_message_set(error_message,
                             "workers run as %s, who cannot access %s: no permission to enter %s",
                             user, root, denied_directory);
}

static bool check_writable(const char *store, const char *user, struct error_message *error_message)
{
    if (faccessat(AT_FDCWD, store, R_OK | W_OK, AT_EACCESS) == 0)
        return true;
    return error_message_set(error_message, "workers run as %s, who cannot write to %s: %s%s", user,
                             store, strerror(errno),
                             errno == EROFS ? "; under systemd, name it in ReadWritePaths=" : "");
}

static bool check_error_page(const struct route_config *route, const struct config_pair *page,
                             const char *user, struct error_message *error_message)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s", route->files.directory.data, page->value.data);
    struct document_root root = {.options = {.path = route->files.directory,
                                             .dotfiles = route->files.dotfiles,
                                             .outside_symlinks = route->files.outside_symlinks,
                                             .excluded_paths = route->excluded_paths}};
    struct resolution resolution;
    int error = resolve_is_hidden(&root, page->value)
                    ? EXDEV
                    : resolve_path(&root, page->value, nullptr, true, &resolution);
    if (error == EXDEV)
        return error_message_set(
            error_message,
            "error_page: the route does not serve %s: it is a dotfile, outside %s, "
            "or in the directory of a protected route",
            path, route->files.directory.data);
    if (error)
        return error_message_set(error_message,
                                 "error_page: workers run as %s, who cannot open %s: %s", user,
                                 path, strerror(error));
    struct stat status;
    bool is_regular = fstat(resolution.descriptor, &status) == 0 && S_ISREG(status.st_mode);
    close(resolution.descriptor);
    return is_regular ||
           error_message_set(error_message, "error_page: %s is not a regular file", path);
}

/* Runs in a forked process that has switched to the workers' user. */
static bool check_as_worker(const struct config *config, const char *user,
                            struct error_message *error_message)
{
    for (size_t index = 0; index < config->route_count; index++) {
        const struct route_config *route = &config->routes[index];
        const char *directory = config_route_get_directory(route).data;
        if ((directory && !check_root(directory, user, error_message)) ||
            (route->store.directory.data && !check_writable(directory, user, error_message)))
            return config_add_error_location(config, route->line, error_message);
        for (size_t page = 0; page < route->files.error_page.count; page++)
            if (!check_error_page(route, &route->files.error_page.items[page], user, error_message))
                return config_add_error_location(config, route->line, error_message);
    }
    return route_overlap_check(config, error_message);
}

struct directory_check {
    const struct config *config;
    const struct identity *identity;
};

static bool run_directory_check(const struct forked_task *task, struct error_message *error_message)
{
    const struct directory_check *check = task->input;
    const struct config *config = check->config;
    const char *user =
        check->identity->should_switch_user ? config->server.user.data : "the caller";
    return identity_switch(check->identity, error_message) &&
           check_as_worker(config, user, error_message);
}

static bool check_directories(const struct config *config, const struct identity *identity,
                              struct error_message *error_message)
{
    struct directory_check check = {config, identity};
    return forked_task_run(
        &(struct forked_task){"the directory check", run_directory_check, .input = &check},
        error_message);
}

/* Returns the errno with which bind would fail for any user, or 0. Permissions are not checked,
 * since they depend on the user who starts the daemon. */
static int predict_bind_error(const char *path, bool creates_directory)
{
    struct stat status;
    if (lstat(path, &status) == 0)
        return S_ISSOCK(status.st_mode) ? 0 : EADDRINUSE;
    if (errno != ENOENT)
        return errno == EACCES ? 0 : errno;
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    char *directory = dirname(copy);
    if (strcmp(directory, RUNTIME_DIRECTORY) == 0)
        return 0;
    return stat(creates_directory ? dirname(directory) : directory, &status) == 0 ? 0 : errno;
}

static bool check_sockets(const struct config *config, struct error_message *error_message)
{
    int error;
    for (size_t index = 0; index < config->listener_count; index++) {
        const struct listener_config *listener = &config->listeners[index];
        const struct sockaddr_un *local = (const void *)&listener->address.socket;
        if (local->sun_family == AF_UNIX && (error = predict_bind_error(local->sun_path, false))) {
            error_message_set(error_message, "cannot listen on %s: %s", listener->address.text.data,
                              strerror(error));
            return config_add_error_location(config, listener->line, error_message);
        }
    }
    struct str control = config->server.control;
    error = control.length ? predict_bind_error(control.data, true) : 0;
    return !error || error_message_set(error_message, "cannot listen on %s: %s", control.data,
                                       strerror(error));
}

bool config_check_find_user(const struct config *config, struct identity *identity,
                            struct error_message *error_message)
{
    return identity_find(identity, config, error_message) ||
           config_add_error_location(config, config->server.user_line, error_message);
}

bool config_check_run(const struct config *config, const struct identity *identity,
                      struct error_message *error_message)
{
    if (!access_log_check(&config->server, error_message))
        return config_add_error_location(config, config->server.access_log_line, error_message);
    return check_sockets(config, error_message) && secrets_check(config, error_message) &&
           check_directories(config, identity, error_message);
}
