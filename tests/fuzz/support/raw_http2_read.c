#include "raw_http2.h"

#include <nghttp2/nghttp2.h>

static constexpr size_t FRAME_HEADER_SIZE = 9;
/* A few bytes of HPACK can reference a large header repeatedly. */
static constexpr size_t HEADER_MEMORY_LIMIT = 16 * MIB;

struct frame {
    uint8_t type, flags;
    uint32_t id;
    struct str payload;
};

struct reader {
    struct streams streams;
    nghttp2_hd_inflater *inflater;
    struct buffer block, *bodies;
    size_t header_memory;
    bool block_ends_stream;
};

static uint32_t read_integer(const char *bytes, unsigned size)
{
    uint32_t number = 0;
    while (size--)
        number = number << 8 | (uint8_t)*bytes++;
    return number;
}

/* A truncated frame has a partial payload, and neither END_STREAM nor END_HEADERS. */
static bool parse_frame(struct str *bytes, struct frame *frame)
{
    if (bytes->length < FRAME_HEADER_SIZE)
        return false;
    size_t length = read_integer(bytes->data, 3);
    *frame =
        (struct frame){bytes->data[3], bytes->data[4], read_integer(bytes->data + 5, 4) & INT32_MAX,
                       str_prefix(str_skip(*bytes, FRAME_HEADER_SIZE), length)};
    *bytes = str_skip(*bytes, FRAME_HEADER_SIZE + frame->payload.length);
    if (frame->payload.length < length)
        frame->flags &= ~(NGHTTP2_FLAG_END_STREAM | NGHTTP2_FLAG_END_HEADERS);
    if (frame->type <= NGHTTP2_HEADERS && frame->flags & NGHTTP2_FLAG_PADDED &&
        frame->payload.length) {
        size_t padding = MIN((uint8_t)frame->payload.data[0], length - 1);
        frame->payload = str_prefix(str_skip(frame->payload, 1), length - 1 - padding);
    }
    if (frame->type == NGHTTP2_HEADERS && frame->flags & NGHTTP2_FLAG_PRIORITY)
        frame->payload = str_skip(frame->payload, MIN(5, frame->payload.length));
    return true;
}

const struct stream *raw_http2_find_stream(const struct streams *streams, uint32_t id)
{
    static const struct stream none;
    for (size_t index = streams->count; index--;)
        if (streams->items[index].id == id)
            return &streams->items[index];
    return &none;
}

static void add_header(struct message *message, const nghttp2_nv *header)
{
    struct str name = arena_copy(&fuzz_arena, (struct str){(char *)header->name, header->namelen});
    struct str value =
        arena_copy(&fuzz_arena, (struct str){(char *)header->value, header->valuelen});
    uint64_t status;
    if (str_equal(name, STR(":method")))
        message->method = value;
    else if (str_equal(name, STR(":path")))
        message->target = value;
    else if (str_equal(name, STR(":status")) && str_parse_number(value, &status))
        message->status = (int)status;
    else if (!str_starts_with(name, STR(":")))
        headers_add(&message->headers, &fuzz_arena, name, value);
}

static struct message inflate_header_block(struct reader *reader, struct str block)
{
    struct message message = {};
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv header;
        ssize_t consumed = nghttp2_hd_inflate_hd2(reader->inflater, &header, &flags,
                                                  (const uint8_t *)block.data, block.length, true);
        if (consumed < 0 || reader->header_memory > HEADER_MEMORY_LIMIT) {
            reader->streams.is_well_formed = false;
            return message;
        }
        block = str_skip(block, consumed);
        if (flags & NGHTTP2_HD_INFLATE_EMIT) {
            reader->header_memory += header.namelen + header.valuelen;
            add_header(&message, &header);
        }
    }
    nghttp2_hd_inflate_end_headers(reader->inflater);
    message.has_headers = message.status == 0 || message.status >= 200;
    return message;
}

static void process_header_block(struct reader *reader, struct message *message,
                                 const struct frame *frame)
{
    if (frame->type == NGHTTP2_HEADERS)
        reader->block_ends_stream = frame->flags & NGHTTP2_FLAG_END_STREAM;
    buffer_append(&reader->block, frame->payload);
    if (!(frame->flags & NGHTTP2_FLAG_END_HEADERS))
        return;
    struct message decoded = inflate_header_block(reader, fuzz_move_to_arena(&reader->block));
    if (!message->has_headers)
        *message = decoded;
    if (reader->block_ends_stream)
        message->state = MESSAGE_COMPLETE;
}

static void process_frame(struct reader *reader, const struct frame *frame)
{
    struct streams *streams = &reader->streams;
    if (raw_http2_find_stream(streams, frame->id)->id == 0)
        streams->items[streams->count++].id = frame->id;
    size_t index = raw_http2_find_stream(streams, frame->id) - streams->items;
    struct stream *stream = &streams->items[index];
    if (frame->type == NGHTTP2_HEADERS || frame->type == NGHTTP2_CONTINUATION) {
        process_header_block(reader, &stream->message, frame);
    } else if (frame->type == NGHTTP2_RST_STREAM) {
        stream->is_reset = true;
        streams->is_error_free &= str_equal(frame->payload, STR("\0\0\0\0")) &&
                                  stream->message.status &&
                                  stream->message.state == MESSAGE_COMPLETE;
    } else if (frame->type == NGHTTP2_DATA && stream->message.has_headers &&
               stream->message.state == MESSAGE_INCOMPLETE) {
        buffer_append(&reader->bodies[index], frame->payload);
        if (frame->flags & NGHTTP2_FLAG_END_STREAM)
            stream->message.state = MESSAGE_COMPLETE;
    }
}

struct streams raw_http2_parse_streams(struct str bytes)
{
    size_t frame_count = 0;
    struct frame frame;
    for (struct str rest = bytes; parse_frame(&rest, &frame);)
        frame_count++;
    struct reader reader = {
        .streams = {arena_allocate_zeroed(&fuzz_arena, frame_count * sizeof(struct stream)), 0,
                    true, true},
        .bodies = arena_allocate_zeroed(&fuzz_arena, frame_count * sizeof(struct buffer))};
    nghttp2_hd_inflate_new(&reader.inflater);
    while (reader.streams.is_well_formed && parse_frame(&bytes, &frame)) {
        reader.streams.is_error_free &= frame.type != NGHTTP2_GOAWAY;
        if (frame.id)
            process_frame(&reader, &frame);
    }
    for (size_t index = 0; index < reader.streams.count; index++)
        reader.streams.items[index].message.body = fuzz_move_to_arena(&reader.bodies[index]);
    buffer_free(&reader.block);
    nghttp2_hd_inflate_del(reader.inflater);
    return reader.streams;
}
