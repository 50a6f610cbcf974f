/* A one-line error message for the operator. */
#pragma once

#include "base/macros.h"

#include <errno.h>

struct error_message {
    char text[1024];
};

/* Returns false, so that a function can end with `return error_message_set(...)`. The arguments may
 * include the message's own text, to add context to it. */
PRINTF_LIKE(2)
bool error_message_set(struct error_message *error_message, const char *format, ...);

/* Whether an errno value means that this process has exhausted a resource, so no peer is at fault.
 */
static inline bool error_is_resource_exhaustion(int error)
{
    return error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
}

/* Whether an errno value means that a path does not exist or is not accessible. After any other
 * error, the state of the path is unknown. ENXIO is for a socket, or a device with no driver. */
static inline bool error_is_path_error(int error)
{
    return error == ENOENT || error == ENOTDIR || error == ENAMETOOLONG || error == EXDEV ||
           error == ELOOP || error == ENXIO || error == EACCES || error == EPERM;
}
