/* The encoder of the chunked transfer coding (RFC 9112, section 7.1). */
#pragma once

#include "message/headers.h"

struct connection;

/* The caller writes `size` bytes of data, at least one, between these two calls. */
void chunked_begin_chunk(struct connection *connection, uint64_t size);
void chunked_end_chunk(struct connection *connection);

/* Writes `data` as one chunk, or nothing if it is empty. */
void chunked_write_chunk(struct connection *connection, struct str data);

/* Writes the last chunk and the trailer section. `trailers` may be empty. */
void chunked_write_last_chunk(struct connection *connection, const struct headers *trailers);

/* The part of chunked_write_last_chunk that follows the size, "0". */
void chunked_end_last_chunk(struct connection *connection, const struct headers *trailers);
