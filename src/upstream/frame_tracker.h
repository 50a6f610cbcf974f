/* Finds the frame boundaries in one direction of a WebSocket (RFC 6455, section 5.2), so that a
 * Close frame can be inserted. It validates nothing. */
#pragma once

#include "base/str.h"

/* Zeroed, it is at the start of a stream. */
struct frame_tracker {
    uint64_t payload_remaining;
    uint8_t header[14], header_length;
    bool has_seen_close;
};

void frame_tracker_advance(struct frame_tracker *tracker, struct str bytes);

/* Whether the stream is between two frames, and has had no Close frame. */
static inline bool frame_tracker_can_close(const struct frame_tracker *tracker)
{
    return !tracker->payload_remaining && !tracker->header_length && !tracker->has_seen_close;
}
