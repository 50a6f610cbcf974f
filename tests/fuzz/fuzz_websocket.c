/* The input is one direction of a WebSocket. Its first byte is the size of each read. */
#include "support/grammar.h"
#include "upstream/frame_tracker.h"

/* RFC 6455, section 5.2: whether `stream` consists of complete frames, none of them a Close frame.
 */
static bool has_only_complete_frames(struct str stream)
{
    while (stream.length >= 2) {
        const uint8_t *frame = (const uint8_t *)stream.data;
        uint64_t length = frame[1] % 128;
        size_t length_end = length < 126 ? 2 : length == 126 ? 4 : 10;
        size_t header_size = length_end + (frame[1] >= 128 ? 4 : 0);
        if (frame[0] % 16 == 8 || stream.length < header_size)
            return false;
        for (size_t index = 2; index < length_end; index++)
            length = (index == 2 ? 0 : length * 256) + frame[index];
        if (length > stream.length - header_size)
            return false;
        stream = str_skip(stream, header_size + length);
    }
    return stream.length == 0;
}

FUZZER(websocket, input)
{
    if (input.length == 0)
        return;
    size_t read_size = 1 + (uint8_t)input.data[0];
    struct str stream = str_skip(input, 1);
    struct frame_tracker tracker = {};
    for (struct str rest = stream; rest.length; rest = str_skip(rest, MIN(read_size, rest.length)))
        frame_tracker_advance(&tracker, str_prefix(rest, read_size));
    REQUIRE(frame_tracker_can_close(&tracker) == has_only_complete_frames(stream),
            "a Close frame is allowed exactly at a frame boundary");
}
