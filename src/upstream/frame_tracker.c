#include "upstream/frame_tracker.h"

#include "base/macros.h"

static constexpr size_t BASE_HEADER_SIZE = 2;
static constexpr size_t MASK_SIZE = 4;
static constexpr uint8_t OPCODE_CLOSE = 8;

/* If `header` is complete, moves on to the payload. */
static void parse_header(struct frame_tracker *tracker)
{
    const uint8_t *header = tracker->header;
    uint8_t short_length = header[1] & 0x7f;
    size_t extension_size = short_length == 127 ? 8 : short_length == 126 ? 2 : 0;
    size_t mask_size = header[1] & 0x80 ? MASK_SIZE : 0;
    if (tracker->header_length < BASE_HEADER_SIZE + extension_size + mask_size)
        return;
    uint64_t length = extension_size ? 0 : short_length;
    for (size_t index = 0; index < extension_size; index++)
        length = length << 8 | header[BASE_HEADER_SIZE + index];
    tracker->payload_remaining = length;
    tracker->has_seen_close |= (header[0] & 0x0f) == OPCODE_CLOSE;
    tracker->header_length = 0;
}

void frame_tracker_advance(struct frame_tracker *tracker, struct str bytes)
{
    while (bytes.length) {
        size_t count = MIN(tracker->payload_remaining, bytes.length);
        tracker->payload_remaining -= count;
        if (count == 0) {
            tracker->header[tracker->header_length++] = bytes.data[count++];
            parse_header(tracker);
        }
        bytes = str_skip(bytes, count);
    }
}
