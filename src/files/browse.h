/* Directory listings and checksum queries: the `listing` and `checksums` options. */
#pragma once

#include "files/file_response.h"

enum trampoline_state {
    TRAMPOLINE_IDLE,
    TRAMPOLINE_RUNNING,
    TRAMPOLINE_REPEAT, /* the current entry completed synchronously */
};

struct browse {
    struct file_response response;

    /* Private. */
    struct listing *listing;
    struct str names; /* of the files that are not hashed yet */
    struct buffer text;
    char *path;
    uint64_t batch_bytes;
    enum digest_algorithm algorithm;
    enum trampoline_state trampoline;
};

/* Returns false, with no effect, unless the route has `checksums` and the query has `checksum`. */
bool browse_handle_checksum_query(struct browse *browse, struct exchange *exchange,
                                  struct document_root *root);

/* Responds with a listing of the directory that the lookup found. The request path ends in a slash.
 */
void browse_send_listing(struct browse *browse);

/* Redirects a request for a directory to the path with a trailing slash. */
void browse_redirect_to_directory(struct exchange *exchange);

/* For the handler's `on_sent` and `dispose`. They cover `response` too. */
void browse_on_sent(struct browse *browse);
void browse_dispose(struct browse *browse);
