/* A client that sent FIN after its request has either half-closed and awaits the response, or
 * closed its socket. Only new data tells which: a closed socket responds with a reset, which
 * releases the request's backend or job. The probe is therefore a framing byte that is sent early.
 */
#pragma once

#include "http1/http1_message.h"

void http1_probe_init(void);

/* Call in each dispatch once the request is read and the input has ended. Uses the connection's
 * timeout. */
void http1_probe_client(struct http1_message *message);

/* The writers of the lines that a probe may have started. */

void http1_begin_chunk(struct http1_message *message, uint64_t size);
void http1_write_last_chunk(struct http1_message *message);

/* connection_commit for reserved output that starts with a status line at `start`. */
void http1_commit_header_section(struct http1_message *message, char *start, char *end);
