#include "cli/run.h"

#include "config/config.h"
#include "process/config_check.h"
#include "process/control.h"
#include "process/supervisor.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* The directory and address arrive as overrides, so no name needs quoting. `user` counts only when
 * root is the caller. */
static const struct str serve_text = STR_INITIALIZER("[server]\n"
                                                     "user = root\n"
                                                     "[listen serve]\n"
                                                     "address = " DEFAULT_ADDRESS "\n"
                                                     "local_hosts_only = on\n"
                                                     "[route /]\n"
                                                     "files = /DIR\n"
                                                     "listing = on\n"
                                                     "checksums = on\n"
                                                     "[route /-/hash]\n"
                                                     "api = hash\n");

static int print_error(const struct error_message *error_message)
{
    fprintf(stderr, "%s\n", error_message->text);
    return EXIT_FAILURE;
}

/* `make install` leaves a symlink to the ini file that it installed, at a fixed path relative to
 * the binary, so one build serves any PREFIX and SYSCONFDIR. */
static const char *get_default_config(void)
{
    static char target[PATH_MAX];
    char program[PATH_MAX] = "", link[2 * PATH_MAX];
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return DEFAULT_CONFIG;
    snprintf(link, sizeof link, "%.*s../share/reactord/default-config",
             (int)(basename(program) - program), program);
    return readlink(link, target, sizeof target - 1) > 0 ? target : DEFAULT_CONFIG;
}

static const char *get_config_path(const struct arguments *arguments)
{
    return arguments->flags[FLAG_config] ? arguments->flags[FLAG_config] : get_default_config();
}

static struct config *load_config(const struct arguments *arguments,
                                  struct error_message *error_message)
{
    const char *const *flag_values = arguments->flags;
    const char *directory = arguments->operand ? arguments->operand : ".";
    bool is_serve = arguments->command == COMMAND_serve;
    struct config_override overrides[] = {
        {"UV_THREADPOOL_SIZE", "threads", getenv("UV_THREADPOOL_SIZE")},
        {"--user", "user", flag_values[FLAG_user]},
        {"--control", "control", flag_values[FLAG_control]},
        {"--listen", "address", flag_values[FLAG_listen]},
        {"DIR", "files", is_serve ? directory : nullptr},
    };
    struct config_source source = {.overrides = overrides};
    for (size_t index = 0; index < COUNT_OF(overrides); index++)
        if (overrides[index].value && *overrides[index].value)
            overrides[source.override_count++] = overrides[index];
    if (is_serve)
        source.text = serve_text;
    else
        source.path = get_config_path(arguments);
    return config_load(&source, error_message);
}

static int run_daemon(const struct arguments *arguments)
{
    struct error_message error_message;
    struct config *config = load_config(arguments, &error_message);
    return config ? supervisor_run(config) : print_error(&error_message);
}

static int run_serve(const struct arguments *arguments)
{
    return run_daemon(arguments);
}

static int run_check(const struct arguments *arguments)
{
    struct error_message error_message;
    struct config *config = load_config(arguments, &error_message);
    struct identity identity;
    bool valid = config && config_check_find_user(config, &identity, &error_message) &&
                 config_check_run(config, &identity, &error_message);
    if (valid)
        printf("%s: ok\n", config->path.data);
    config_free(config);
    return valid ? EXIT_SUCCESS : print_error(&error_message);
}

static int send_command(struct str socket_path, enum command_id command)
{
    struct error_message error_message;
    struct buffer response = {};
    bool done =
        control_send_command(socket_path, commands[command].word, &response, &error_message);
    if (done)
        printf("%.*s", STR_PRINTED(buffer_get_view(&response)));
    buffer_free(&response);
    return done ? EXIT_SUCCESS : print_error(&error_message);
}

static bool is_same_file(const char *left_path, const char *right_path)
{
    struct stat left, right;
    return stat(left_path, &left) == 0 && stat(right_path, &right) == 0 &&
           left.st_dev == right.st_dev && left.st_ino == right.st_ino;
}

/* The daemon rereads its own ini file, so it must not report success for another one. If it cannot
 * be queried, the command that follows reports the cause. */
static bool check_daemon_config(struct str socket_path, const char *path,
                                struct error_message *error_message)
{
    struct buffer response = {};
    char own_path[PATH_MAX];
    bool has_responded = control_send_command(socket_path, "config", &response, error_message);
    snprintf(own_path, sizeof own_path, "%.*s", STR_PRINTED(buffer_get_view(&response)));
    buffer_free(&response);
    if (!has_responded || is_same_file(own_path, path))
        return true;
    return error_message_set(error_message,
                             "%s is not the ini file of the daemon on %s, which uses %s", path,
                             socket_path.data, *own_path ? own_path : "none");
}

/* With --control the ini file is not parsed. */
static int run_control_command(const struct arguments *arguments)
{
    struct error_message error_message;
    const char *const *flag_values = arguments->flags;
    struct str socket_path = str_from(flag_values[FLAG_control]);
    struct config *config = socket_path.data ? nullptr : load_config(arguments, &error_message);
    if (config && !(socket_path = config->server.control).data)
        error_message_set(&error_message,
                          "%s sets no control socket: give --control, or set control in [server]",
                          config->path.data);
    struct arena arena = {};
    bool is_status = arguments->command == COMMAND_status;
    if (is_status && !config && !socket_path.data)
        socket_path = config_find_control(get_config_path(arguments), &arena);
    bool applies_named_file = !is_status && (config || flag_values[FLAG_config]);
    bool is_valid = socket_path.data &&
                    (!applies_named_file ||
                     check_daemon_config(socket_path, get_config_path(arguments), &error_message));
    int status =
        is_valid ? send_command(socket_path, arguments->command) : print_error(&error_message);
    arena_free(&arena);
    config_free(config);
    return status;
}

static int run_reload(const struct arguments *arguments)
{
    return run_control_command(arguments);
}

static int run_upgrade(const struct arguments *arguments)
{
    return run_control_command(arguments);
}

static int run_status(const struct arguments *arguments)
{
    return run_control_command(arguments);
}

static int print_help(void)
{
    struct buffer help = {};
    commands_append_help(&help, get_default_config());
    bool printed = !help.failed && printf("%.*s", STR_PRINTED(buffer_get_view(&help))) > 0;
    buffer_free(&help);
    return printed ? EXIT_SUCCESS : EXIT_FAILURE;
}

int run_command(const struct arguments *arguments)
{
    static int (*const runners[])(const struct arguments *) = {
#define COMMAND(name, ...) run_##name,
#define FLAG(...)
#include "cli/commands.def"
    };
    if (arguments->flags[FLAG_help])
        return print_help();
    if (arguments->flags[FLAG_version])
        return puts("reactord " REACTORD_VERSION) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
    return runners[arguments->command](arguments);
}
