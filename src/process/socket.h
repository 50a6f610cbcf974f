/* Creates non-blocking listening sockets. A failure returns -1 with errno set. */
#pragma once

#include "config/config.h"

#include <sys/un.h>

/* SO_REUSEPORT would silently share another server's port, so `should_probe` first binds without
 * it. */
[[nodiscard]] int socket_listen_tcp(const struct config_address *address, bool should_probe);

/* Opens another socket on the port of `sibling`, which is from socket_listen_tcp. */
[[nodiscard]] int socket_listen_on_same_port(int sibling);

/* Replaces a stale socket file, and no other file. */
[[nodiscard]] int socket_listen_unix(const struct sockaddr_un *address, mode_t mode);
void socket_unlink(int descriptor);

/* Sets the daemon's options on an inherited socket. Returns false unless it is a listening stream
 * socket. */
[[nodiscard]] bool socket_prepare_passed(int descriptor);

struct sockaddr_storage socket_get_address(int descriptor);
[[nodiscard]] bool socket_make_unix_address(struct sockaddr_un *address, struct str path,
                                            struct error_message *error_message);
