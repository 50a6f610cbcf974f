/* HTTP/2 for the fuzzers: frames from a script, and messages from frames. Results are in
 * `fuzz_arena`.
 *
 * A script has a frame on each line: a letter for its type, a stream, letters for flags, a space,
 * and the payload. The stream is a number, `+` for a new one, or omitted for the previous stream.
 * The flags are `e` (END_STREAM or ACK), `h` (END_HEADERS), `p` (PADDED) and `r` (PRIORITY).
 *
 *   H+eh :method GET|:path /   HEADERS, or with C a CONTINUATION; a lone number is an HPACK index
 *   D text                     DATA
 *   S0 4 65535                 SETTINGS, as pairs
 *   W0 100                     32-bit numbers, as for R (reset), I (ping), G (goaway), P (priority)
 *                              and U (push)
 *   2e bytes                   a hex digit is a type, whose payload is sent verbatim
 *
 * Any other line is sent verbatim. */
#pragma once

#include "message.h"

struct stream {
    uint32_t id;
    struct message message;
    bool is_reset;
};

struct streams {
    struct stream *items; /* in order of their first frames */
    size_t count;
    bool is_error_free; /* there was no GOAWAY, and no reset for an error */
    bool is_well_formed;
};

#define RAW_HTTP2_PREFACE STR("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")

/* Returns the preface, an empty SETTINGS frame, and the frames of `script`. */
struct str raw_http2_build_frames(struct str script);

/* Parses the `bytes` that one peer sent, which must not include the preface. */
struct streams raw_http2_parse_streams(struct str bytes);

/* Returns an empty stream if none has `id`. */
const struct stream *raw_http2_find_stream(const struct streams *streams, uint32_t id);
