#include "process/systemd.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static constexpr int FIRST_PASSED_DESCRIPTOR = 3;

static uint64_t get_environment_number(const char *variable)
{
    uint64_t number;
    return str_parse_number(str_from(getenv(variable)), &number) ? number : 0;
}

void systemd_notify(const char *format, ...)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct str path = str_from(getenv("NOTIFY_SOCKET"));
    if (path.length == 0 || path.length >= sizeof address.sun_path)
        return;
    str_copy_to(address.sun_path, path);
    if (address.sun_path[0] == '@')
        address.sun_path[0] = '\0';

    char text[2 * KIB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    int descriptor = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return;
    sendto(descriptor, text, strlen(text), MSG_NOSIGNAL, (struct sockaddr *)&address,
           offsetof(struct sockaddr_un, sun_path) + path.length);
    close(descriptor);
}

void systemd_ping_watchdog(void)
{
    if (get_environment_number("WATCHDOG_USEC"))
        systemd_notify("WATCHDOG=1");
}

bool systemd_receive_sockets(bool (*adopt)(struct str name, int descriptor, struct error_message *),
                             struct error_message *error_message)
{
    uint64_t count = get_environment_number("LISTEN_PID") == (uint64_t)getpid()
                         ? get_environment_number("LISTEN_FDS")
                         : 0;
    struct str names = str_from(getenv("LISTEN_FDNAMES"));
    for (uint64_t index = 0; index < count; index++) {
        struct str name = names.data ? str_cut(&names, ':') : STR("unknown");
        fcntl(FIRST_PASSED_DESCRIPTOR + index, F_SETFD, FD_CLOEXEC);
        if (!adopt(name, FIRST_PASSED_DESCRIPTOR + index, error_message))
            return false;
    }
    return true;
}

/* Root must own the StateDirectory itself: otherwise systemd changes the owner of all its
 * contents. */
bool systemd_create_artifacts_directory(const struct identity *identity,
                                        struct error_message *error_message)
{
    /* Variables are inherited: a shell that some other service started has that service's. */
    struct str directories = str_from(getenv("STATE_DIRECTORY"));
    if (!directories.data || !identity->should_switch_user ||
        get_environment_number("SYSTEMD_EXEC_PID") != (uint64_t)getpid())
        return true;
    char directory[PATH_MAX];
    struct str first = str_cut(&directories, ':');
    snprintf(directory, sizeof directory, "%.*s/artifacts", STR_PRINTED(first));
    if ((mkdir(directory, 0755) < 0 && errno != EEXIST) ||
        lchown(directory, identity->user, identity->group) < 0)
        return error_message_set(error_message, "cannot create %s for the workers' user: %s",
                                 directory, strerror(errno));
    return true;
}
