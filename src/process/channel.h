/* Messages between the supervisor and one worker, over a SOCK_SEQPACKET socket pair. */
#pragma once

#include "base/buffer.h"

#include <limits.h>

/* The version of these messages and of the upgrade state. Raise it when either changes: a worker
 * exits if its supervisor has another version. */
#define CHANNEL_PROTOCOL "reactord protocol 2"
#define CHANNEL_PROTOCOL_VARIABLE "REACTORD_PROTOCOL"

static constexpr int CHANNEL_DESCRIPTOR = 3; /* a worker's end */
static constexpr int CHANNEL_MISMATCH_STATUS =
    78; /* the exit status for a version mismatch; it must never change */
static constexpr size_t CHANNEL_MAX_TEXT_SIZE = 4 * PATH_MAX;

/* Each comment lists the members of struct message that the type uses. */
enum message_type : uint32_t {
    /* To a worker. */
    MESSAGE_IDENTITY,            /* text: from identity_encode */
    MESSAGE_RESOURCE_BYTES,      /* text: the name; descriptor: a memfd, or none for null bytes */
    MESSAGE_RESOURCE_DESCRIPTOR, /* text: the name; descriptor */
    MESSAGE_START,               /* worker_number; text: the config's path; descriptor: its text */
    MESSAGE_ACCEPT,              /* listener, slot, descriptor */
    MESSAGE_RELEASE,             /* listener, slot */
    MESSAGE_STOPPING,
    MESSAGE_DRAIN,
    MESSAGE_DEADLINE, /* timeout_ms, for a worker that drains with no deadline */
    MESSAGE_ABORT,
    MESSAGE_PING,
    /* From a worker. */
    MESSAGE_READY,
    MESSAGE_FAILED, /* text: the reason */
    MESSAGE_RETIRE,
    MESSAGE_PONG, /* activity */
};

struct message {
    enum message_type type;
    uint32_t listener;
    union {
        uint32_t slot, worker_number, timeout_ms, activity;
    };
    struct str text;
};

/* `descriptor` may be -1. The caller retains ownership of it. */
bool channel_send(int channel, struct message message, int descriptor);

/* Returns 0 or an errno value, which is EPIPE once the peer has closed. The text is NUL-terminated
 * and valid until the next call. If `descriptor` is nullptr, no descriptor is accepted. */
[[nodiscard]] int channel_receive(int channel, struct message *message, int *descriptor, int flags);

/* Returns a memfd that contains `bytes`, for data too large for a message, or -1 on failure. */
[[nodiscard]] int channel_create_memfd(struct str bytes);

/* Reads and closes `memfd`. On success `bytes` is not null, even if it is empty. */
[[nodiscard]] bool channel_read_memfd(int memfd, struct buffer *bytes);
