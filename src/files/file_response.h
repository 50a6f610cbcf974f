/* Responds to a GET or HEAD with a regular file: content coding, preconditions, ranges and body. */
#pragma once

#include "files/lookup.h"

struct file_response {
    struct lookup lookup;

    /* The handler may set these before file_response_start. */
    int error_status;         /* sends the file as the error page of this status */
    struct str cache_control; /* omitted from a 412 or 416 */
    bool is_fallback;         /* the path may have named another file with the same date */

    /* Private. */
    int status;
    const struct representation *representation;
    struct str content_range, multipart_type, digest;
    struct file_stream *stream;
};

/* Sends the file that the lookup found. If the file has been replaced, the lookup is retried. */
void file_response_start(struct file_response *response);

/* For the handler's `on_sent` and `dispose`. The latter also ends the lookup. */
void file_response_on_sent(struct file_response *response);
void file_response_dispose(struct file_response *response);
