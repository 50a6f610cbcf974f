/* Cached content that is too large to copy for each client. It is stored in a memfd, so the loop
 * can sendfile it without blocking, and no other process can modify it. */
#pragma once

#include "base/macros.h"
#include "net/chunk.h"

/* Below this size, one write of the headers and a copied body is faster than write and sendfile. */
static constexpr size_t MEMFD_BODY_MIN_SIZE = 64 * KIB;

/* Cached content: an extent of the memfd, or stored inline in the owner's allocation. */
struct cached_body {
    char *data; /* nullptr if the content is not in memory */
    size_t length;
    off_t offset; /* in the memfd; 0 for inline content */
};

void memfd_body_init(void);

/* Call it after the event loop has stopped: memfd_body_free_async then frees synchronously. */
void memfd_body_shut_down(void);

/* Pool thread. Fill the body once, before it is sent. Returns false if allocation fails. */
bool memfd_body_create(struct cached_body *body, size_t length);

/* Neither affects inline content. The first is for pool threads. The second is for the loop thread,
 * and submits a job. */
void memfd_body_free(struct cached_body *body);
void memfd_body_free_async(struct cached_body *body);

struct chunk cached_body_get_chunk(const struct cached_body *body, size_t start, size_t length);
