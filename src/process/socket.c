#include "process/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

static constexpr int BACKLOG = INT_MAX; /* the kernel lowers it to net.core.somaxconn */
static constexpr int STREAM_TYPE = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

static void set_option(int descriptor, int level, int name, int value)
{
    setsockopt(descriptor, level, name, &value, sizeof value);
}

static int get_option(int descriptor, int level, int name)
{
    int value = 0;
    getsockopt(descriptor, level, name, &value, &(socklen_t){sizeof value});
    return value;
}

static int close_after_error(int descriptor)
{
    int error = errno;
    close(descriptor);
    errno = error;
    return -1;
}

static int start_listening(int descriptor)
{
    return descriptor < 0 || listen(descriptor, BACKLOG) == 0 ? descriptor
                                                              : close_after_error(descriptor);
}

static int bind_tcp(const struct sockaddr_storage *address, bool every_family, bool is_shared)
{
    int descriptor = socket(address->ss_family, STREAM_TYPE, 0);
    if (descriptor < 0)
        return -1;
    set_option(descriptor, SOL_SOCKET, SO_REUSEADDR, true);
    set_option(descriptor, SOL_SOCKET, SO_REUSEPORT, is_shared);
    /* Accepted sockets inherit it, which saves a system call for each. */
    set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, true);
    if (address->ss_family == AF_INET6)
        set_option(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, !every_family);
    if (bind(descriptor, (const struct sockaddr *)address, sizeof *address) < 0)
        return close_after_error(descriptor);
    return descriptor;
}

static int listen_tcp(struct sockaddr_storage address, bool every_family, bool should_probe)
{
    if (should_probe) {
        int descriptor = bind_tcp(&address, every_family, false);
        if (descriptor < 0)
            return -1;
        close(descriptor);
    }
    return start_listening(bind_tcp(&address, every_family, true));
}

int socket_listen_tcp(const struct config_address *address, bool should_probe)
{
    int descriptor = listen_tcp(address->socket, address->every_family, should_probe);
    if (descriptor >= 0 || errno != EAFNOSUPPORT || !address->every_family)
        return descriptor;
    /* On a kernel without IPv6, every family is IPv4. */
    struct sockaddr_storage ipv4 = {.ss_family = AF_INET};
    ((struct sockaddr_in *)&ipv4)->sin_port = ((struct sockaddr_in6 *)&address->socket)->sin6_port;
    return listen_tcp(ipv4, false, should_probe);
}

int socket_listen_on_same_port(int sibling)
{
    return listen_tcp(socket_get_address(sibling), !get_option(sibling, IPPROTO_IPV6, IPV6_V6ONLY),
                      false);
}

static bool is_stale(const struct sockaddr_un *address)
{
    struct stat status;
    if (lstat(address->sun_path, &status) < 0 || !S_ISSOCK(status.st_mode))
        return false;
    int descriptor = socket(AF_UNIX, STREAM_TYPE, 0);
    if (descriptor < 0)
        return false;
    bool is_refused = connect(descriptor, (const struct sockaddr *)address, sizeof *address) < 0 &&
                      errno == ECONNREFUSED;
    close(descriptor);
    return is_refused;
}

int socket_listen_unix(const struct sockaddr_un *address, mode_t mode)
{
    if (is_stale(address))
        unlink(address->sun_path);
    int descriptor = socket(AF_UNIX, STREAM_TYPE, 0);
    if (descriptor < 0)
        return -1;
    /* A chmod after bind could follow a symlink that replaced the socket. */
    mode_t mask = umask(~mode & 0777);
    int result = bind(descriptor, (const struct sockaddr *)address, sizeof *address);
    umask(mask);
    return result < 0 ? close_after_error(descriptor) : start_listening(descriptor);
}

void socket_unlink(int descriptor)
{
    struct sockaddr_storage address = socket_get_address(descriptor);
    unlink(((struct sockaddr_un *)&address)->sun_path);
}

bool socket_prepare_passed(int descriptor)
{
    set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, true);
    return get_option(descriptor, SOL_SOCKET, SO_TYPE) == SOCK_STREAM &&
           get_option(descriptor, SOL_SOCKET, SO_ACCEPTCONN) &&
           fcntl(descriptor, F_SETFL, O_NONBLOCK) == 0;
}

struct sockaddr_storage socket_get_address(int descriptor)
{
    struct sockaddr_storage address = {};
    getsockname(descriptor, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return address;
}

bool socket_make_unix_address(struct sockaddr_un *address, struct str path,
                              struct error_message *error_message)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (path.length >= sizeof address->sun_path)
        return error_message_set(error_message,
                                 "%.*s is too long for a socket: the limit is %zu bytes",
                                 STR_PRINTED(path), sizeof address->sun_path - 1);
    str_copy_to(address->sun_path, path);
    return true;
}
