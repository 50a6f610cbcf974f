#include "codec/compression.h"

#include "base/list.h"
#include "base/macros.h"

#include <brotli/decode.h>
#include <brotli/encode.h>
#include <setjmp.h>
#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

/* Each level compresses tens of megabytes a second, so the first client can wait for a bundle. The
 * levels above gain a few percent at many times the cost, which is what sidecars are for. */
static constexpr int BROTLI_LEVEL = 5;
static constexpr int ZSTD_LEVEL = 9;
static constexpr int GZIP_LEVEL = 6;
static constexpr int GZIP_WINDOW = 16 + MAX_WBITS; /* 16 selects the gzip wrapper */
static constexpr int ZSTD_WINDOW_LIMIT = 23;       /* browsers reject more (RFC 9659) */

static void advance_flow(struct flow *flow, size_t consumed, size_t produced)
{
    flow->input += consumed;
    flow->input_left -= consumed;
    flow->output += produced;
    flow->output_left -= produced;
}

/* Brotli's encoder calls exit() when an allocation fails, so its allocator jumps out instead. Its
 * state is then unknown, but all of it is in `blocks`. */
struct brotli_encoder {
    BrotliEncoderState *state;
    struct list blocks;
    jmp_buf error_jump; /* for a step; while `state` is being made, failure is reported */
};

struct brotli_block {
    alignas(max_align_t) struct list link;
};

static void *on_brotli_allocate(void *context, size_t size)
{
    struct brotli_encoder *encoder = context;
    struct brotli_block *block = malloc(sizeof *block + size);
    if (!block && encoder->state)
        longjmp(encoder->error_jump, 1);
    if (!block)
        return nullptr;
    list_append(&encoder->blocks, &block->link);
    return block + 1;
}

static void on_brotli_free(void *, void *memory)
{
    if (!memory)
        return;
    struct brotli_block *block = (struct brotli_block *)memory - 1;
    list_remove(&block->link);
    free(block);
}

static void destroy_brotli_encoder(void *stream)
{
    struct brotli_encoder *encoder = stream;
    list_for_each_safe (struct brotli_block, block, &encoder->blocks, link)
        free(block);
    free(encoder);
}

static void *create_brotli_encoder(size_t plain_size)
{
    struct brotli_encoder *encoder = calloc(1, sizeof *encoder);
    if (!encoder)
        return nullptr;
    list_init(&encoder->blocks);
    encoder->state = BrotliEncoderCreateInstance(on_brotli_allocate, on_brotli_free, encoder);
    if (!encoder->state) {
        destroy_brotli_encoder(encoder);
        return nullptr;
    }
    BrotliEncoderSetParameter(encoder->state, BROTLI_PARAM_QUALITY, BROTLI_LEVEL);
    BrotliEncoderSetParameter(encoder->state, BROTLI_PARAM_SIZE_HINT, plain_size);
    return encoder;
}

static enum flow_result encode_brotli(void *stream, struct flow *flow)
{
    struct brotli_encoder *encoder = stream;
    if (setjmp(encoder->error_jump))
        return FLOW_FAILED;
    BrotliEncoderOperation operation =
        flow->is_last ? BROTLI_OPERATION_FINISH : BROTLI_OPERATION_PROCESS;
    if (!BrotliEncoderCompressStream(encoder->state, operation, &flow->input_left, &flow->input,
                                     &flow->output_left, &flow->output, nullptr))
        return FLOW_FAILED;
    return BrotliEncoderIsFinished(encoder->state) ? FLOW_ENDED : FLOW_MORE;
}

static void *create_brotli_decoder(size_t)
{
    return BrotliDecoderCreateInstance(nullptr, nullptr, nullptr);
}

static enum flow_result decode_brotli(void *stream, struct flow *flow)
{
    BrotliDecoderResult result = BrotliDecoderDecompressStream(
        stream, &flow->input_left, &flow->input, &flow->output_left, &flow->output, nullptr);
    if (result == BROTLI_DECODER_RESULT_ERROR)
        return FLOW_FAILED;
    return result == BROTLI_DECODER_RESULT_SUCCESS ? FLOW_ENDED : FLOW_MORE;
}

static void destroy_brotli_decoder(void *stream)
{
    BrotliDecoderDestroyInstance(stream);
}

static void *create_zstd_encoder(size_t plain_size)
{
    ZSTD_CCtx *stream = ZSTD_createCCtx();
    if (stream) {
        ZSTD_CCtx_setParameter(stream, ZSTD_c_compressionLevel, ZSTD_LEVEL);
        ZSTD_CCtx_setPledgedSrcSize(stream, plain_size);
    }
    return stream;
}

static enum flow_result encode_zstd(void *stream, struct flow *flow)
{
    ZSTD_inBuffer input = {flow->input, flow->input_left, 0};
    ZSTD_outBuffer output = {flow->output, flow->output_left, 0};
    size_t left =
        ZSTD_compressStream2(stream, &output, &input, flow->is_last ? ZSTD_e_end : ZSTD_e_continue);
    advance_flow(flow, input.pos, output.pos);
    if (ZSTD_isError(left))
        return FLOW_FAILED;
    return flow->is_last && left == 0 ? FLOW_ENDED : FLOW_MORE;
}

static void destroy_zstd_encoder(void *stream)
{
    ZSTD_freeCCtx(stream);
}

static void *create_zstd_decoder(size_t)
{
    ZSTD_DCtx *stream = ZSTD_createDCtx();
    if (stream)
        ZSTD_DCtx_setParameter(stream, ZSTD_d_windowLogMax, ZSTD_WINDOW_LIMIT);
    return stream;
}

static enum flow_result decode_zstd(void *stream, struct flow *flow)
{
    ZSTD_inBuffer input = {flow->input, flow->input_left, 0};
    ZSTD_outBuffer output = {flow->output, flow->output_left, 0};
    size_t left = ZSTD_decompressStream(stream, &output, &input);
    advance_flow(flow, input.pos, output.pos);
    if (ZSTD_isError(left))
        return FLOW_FAILED;
    return left == 0 ? FLOW_ENDED : FLOW_MORE;
}

static void destroy_zstd_decoder(void *stream)
{
    ZSTD_freeDCtx(stream);
}

static enum flow_result step_zlib(z_stream *stream, struct flow *flow, int (*step)(z_stream *, int))
{
    stream->next_in = flow->input;
    stream->avail_in = MIN(flow->input_left, UINT_MAX);
    stream->next_out = flow->output;
    stream->avail_out = MIN(flow->output_left, UINT_MAX);
    int result = step(stream, flow->is_last ? Z_FINISH : Z_NO_FLUSH);
    advance_flow(flow, stream->next_in - flow->input, stream->next_out - flow->output);
    if (result == Z_STREAM_END)
        return FLOW_ENDED;
    return result == Z_OK || result == Z_BUF_ERROR ? FLOW_MORE : FLOW_FAILED;
}

static void *create_gzip_encoder(size_t)
{
    z_stream *stream = calloc(1, sizeof *stream);
    if (stream &&
        deflateInit2(stream, GZIP_LEVEL, Z_DEFLATED, GZIP_WINDOW, 8, Z_DEFAULT_STRATEGY) == Z_OK)
        return stream;
    free(stream);
    return nullptr;
}

static enum flow_result encode_gzip(void *stream, struct flow *flow)
{
    return step_zlib(stream, flow, deflate);
}

static void destroy_gzip_encoder(void *stream)
{
    deflateEnd(stream);
    free(stream);
}

static void *create_gzip_decoder(size_t)
{
    z_stream *stream = calloc(1, sizeof *stream);
    if (stream && inflateInit2(stream, GZIP_WINDOW) == Z_OK)
        return stream;
    free(stream);
    return nullptr;
}

static enum flow_result decode_gzip(void *stream, struct flow *flow)
{
    return step_zlib(stream, flow, inflate);
}

static void destroy_gzip_decoder(void *stream)
{
    inflateEnd(stream);
    free(stream);
}

const struct codec codecs[CODING_COUNT] = {
    [CODING_BROTLI] = {STR_INITIALIZER("br"),
                       STR_INITIALIZER(".br"),
                       {create_brotli_encoder, encode_brotli, destroy_brotli_encoder},
                       {create_brotli_decoder, decode_brotli, destroy_brotli_decoder}},
    [CODING_ZSTD] = {STR_INITIALIZER("zstd"),
                     STR_INITIALIZER(".zst"),
                     {create_zstd_encoder, encode_zstd, destroy_zstd_encoder},
                     {create_zstd_decoder, decode_zstd, destroy_zstd_decoder}},
    [CODING_GZIP] = {STR_INITIALIZER("gzip"),
                     STR_INITIALIZER(".gz"),
                     {create_gzip_encoder, encode_gzip, destroy_gzip_encoder},
                     {create_gzip_decoder, decode_gzip, destroy_gzip_decoder}},
};
