/* One client's connection to the harness's worker, from connect to close, with a mock backend. */
#pragma once

#include "message.h"

enum write_mode {
    WRITE_MODE_UNSPLIT, /* each peer sends its data in one write */
    WRITE_MODE_SPLIT,   /* in fragments, each of which is processed before the next */
    /* In fragments, with random job scheduling and timeouts, and a client that may not read. The
     * output is not checked, but the worker must not crash or leak. */
    WRITE_MODE_CHAOTIC,
};

struct client_session {
    /* Parameters. */
    enum write_mode write_mode;
    bool is_trusted;       /* the client is one of trusted_proxies */
    struct str input;      /* from the client */
    struct str script;     /* if present, the backend's response to its first request */
    struct str next_input; /* if present, the input of a subsequent client */

    /* Results, in `fuzz_arena`. The backend echoes the request body, and adds an X-Backend header.
     */
    struct str output, next_output;
    bool stayed_open;          /* until the client had sent all input */
    bool is_truncated;         /* the output exceeded OUTPUT_LIMIT */
    struct message *forwarded; /* the complete requests that the backend received */
    size_t forwarded_count;
};

/* Runs `parameters` in each write mode. `check_result` validates each result, and `is_same_result`
 * compares the unsplit and the split result. Also fails if the backend receives a malformed
 * request, a path leaves its root, or a connection is left with no deadline. */
void client_session_compare_modes(struct client_session parameters,
                                  void (*check_result)(const struct client_session *),
                                  bool (*is_same_result)(const struct client_session *,
                                                         const struct client_session *));

/* Whether `forwarded` equals `sent`, apart from the changes that a proxy may make. */
bool forwarding_is_equivalent(const struct message *sent, const struct message *forwarded);
