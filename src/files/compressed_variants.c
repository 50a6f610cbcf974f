#include "files/compressed_variants.h"

#include "files/protected_files.h"
#include "files/resolve.h"
#include "message/qvalue.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static constexpr size_t SLICE_SIZE = 256 * KIB;
/* Below this size, the saving is no larger than the Content-Encoding header. */
static constexpr size_t COMPRESS_MIN_SIZE = 200;
/* How much larger than its source a sidecar may be. */
static constexpr size_t SIDECAR_MAX_EXCESS_BYTES = 4 * KIB;
static constexpr int MIN_HITS_WHILE_EVICTING = 3;
/* The approximate size of an encoder's state, which counts against cache_size. */
static constexpr size_t ENCODER_OVERHEAD_BYTES = 128 * KIB;

/* Reads on the root's work queue, and then runs on the compute queue. */
struct variant_job {
    struct job read_job, compute_job;
    struct timed_wait timed_wait;
    struct cache_entry *file;
    enum coding coding;
    uint64_t reserved_bytes;

    /* Owned by the pool thread until the jobs finish. */
    const char *plain;
    char *plain_copy, *sidecar, *output;
    size_t sidecar_size;
    const struct transform *transform;
    void *stream;
    size_t consumed, produced;
    struct representation *result;
};

static void read_sidecar(struct variant_job *variant, const struct resolution *resolved)
{
    struct file_stat metadata;
    if (file_stat_from_descriptor(resolved->descriptor, &metadata) != 0 ||
        !S_ISREG(metadata.mode) ||
        metadata.size > variant->file->metadata.size + SIDECAR_MAX_EXCESS_BYTES ||
        protected_files_check(&metadata, resolved->path) != 0)
        return;
    variant->sidecar = malloc(metadata.size + 1);
    if (variant->sidecar && file_stat_read(resolved->descriptor, &metadata, variant->sidecar) == 0)
        variant->sidecar_size = metadata.size;
}

/* A sidecar needs no inotify watch: the verified copy is valid for as long as its source is. */
static bool read_inputs(struct job *job)
{
    struct variant_job *variant = CONTAINER_OF(job, struct variant_job, read_job);
    const struct cache_entry *file = variant->file;
    char path[PATH_MAX + sizeof ".zst"];
    struct resolution resolved;
    snprintf(path, sizeof path, "%s%s", cache_entry_get_path(file).data,
             codecs[variant->coding].suffix.data);
    if (resolve_path(file->root, str_from(path), nullptr, false, &resolved) == 0) {
        read_sidecar(variant, &resolved);
        close(resolved.descriptor);
    }
    if (!variant->plain && (variant->plain_copy = malloc(file->metadata.size)) &&
        cache_entry_read(file, variant->plain_copy) == 0)
        variant->plain = variant->plain_copy;
    return false;
}

static void end_stream(struct variant_job *variant)
{
    if (variant->stream)
        variant->transform->destroy(variant->stream);
    free(variant->output);
    variant->stream = variant->output = nullptr;
    variant->consumed = variant->produced = 0;
}

/* Transforms one slice of `input`, writing at `offset` of an output buffer of `size` bytes. */
static enum flow_result transform_slice(struct variant_job *variant,
                                        const struct transform *transform, struct str input,
                                        size_t offset, size_t size)
{
    if (!variant->stream) {
        variant->transform = transform;
        variant->stream = transform->create(variant->file->metadata.size);
        variant->output = malloc(size);
    }
    if (!variant->stream || !variant->output)
        return FLOW_FAILED;
    input = str_skip(input, variant->consumed);
    size_t input_size = MIN(input.length, SLICE_SIZE);
    struct flow flow = {(const uint8_t *)input.data, (uint8_t *)variant->output + offset,
                        input_size, size - offset, input_size == input.length};
    enum flow_result result = transform->step(variant->stream, &flow);
    size_t consumed = input_size - flow.input_left, produced = size - offset - flow.output_left;
    variant->consumed += consumed;
    variant->produced += produced;
    return result == FLOW_MORE && consumed == 0 && produced == 0 ? FLOW_FAILED : result;
}

static enum flow_result verify_sidecar(struct variant_job *variant)
{
    struct str sidecar = {variant->sidecar, variant->sidecar_size};
    size_t size = variant->file->metadata.size, start = variant->produced;
    enum flow_result result =
        transform_slice(variant, &codecs[variant->coding].decoder, sidecar, 0, SLICE_SIZE);
    if (result == FLOW_FAILED || variant->produced > size ||
        memcmp(variant->output, variant->plain + start, variant->produced - start) != 0)
        return FLOW_FAILED;
    if (result == FLOW_MORE)
        return result;
    if (variant->produced < size || variant->consumed < sidecar.length)
        return FLOW_FAILED;
    variant->result = cache_entry_create_representation(variant->file, variant->coding, sidecar);
    return result;
}

/* The output buffer is 1/32 smaller than the input, so incompressible content fails. */
static enum flow_result compress_plain(struct variant_job *variant)
{
    struct str plain = {variant->plain, variant->file->metadata.size};
    if (plain.length < COMPRESS_MIN_SIZE)
        return FLOW_FAILED;
    enum flow_result result = transform_slice(variant, &codecs[variant->coding].encoder, plain,
                                              variant->produced, plain.length - plain.length / 32);
    if (result == FLOW_ENDED)
        variant->result = cache_entry_create_representation(
            variant->file, variant->coding, (struct str){variant->output, variant->produced});
    return result;
}

static bool run_compute_job(struct job *job)
{
    struct variant_job *variant = CONTAINER_OF(job, struct variant_job, compute_job);
    bool is_verifying = variant->sidecar_size > 0;
    enum flow_result result = is_verifying ? verify_sidecar(variant) : compress_plain(variant);
    if (result == FLOW_MORE)
        return true;
    end_stream(variant);
    variant->sidecar_size = 0;
    return is_verifying && result == FLOW_FAILED;
}

static void finish_variant(struct variant_job *variant)
{
    struct cache_entry *file = variant->file;
    struct representation *result = variant->result;
    file->variant_jobs[variant->coding] = nullptr;
    file->encoded[variant->coding] = result;
    cache_unreserve(variant->reserved_bytes);
    if (result)
        cache_charge(file, sizeof *result + result->headers.lines.length + result->body.length);
    else
        file->failed_codings |= 1 << variant->coding;
    timed_wait_finish(&variant->timed_wait);
    cache_entry_release(file);
    free(variant->plain_copy);
    free(variant->sidecar);
    free(variant);
}

static void on_computed(struct job *job)
{
    finish_variant(CONTAINER_OF(job, struct variant_job, compute_job));
}

static void on_read(struct job *job)
{
    static const struct job_kind kind = {.work = run_compute_job, .release = on_computed};
    struct variant_job *variant = CONTAINER_OF(job, struct variant_job, read_job);
    if (variant->plain)
        work_queue_submit(work_queue_get_compute(), &variant->compute_job, &kind);
    else
        finish_variant(variant);
}

static void start_variant(struct cache_entry *file, enum coding coding)
{
    static const struct job_kind kind = {.work = read_inputs, .release = on_read};
    uint64_t size = file->metadata.size;
    if (!file->is_cached || size == 0 || !cache_allows_body_size(size) ||
        (cache_is_evicting() && file->hit_count < MIN_HITS_WHILE_EVICTING))
        return;
    /* The output or the sidecar, its copy in the result, and the input if it is only on disk. */
    uint64_t reserved_bytes = (file->plain.body.data ? 2 : 3) * size + ENCODER_OVERHEAD_BYTES;
    struct variant_job *variant = malloc(sizeof *variant);
    if (!variant || !cache_reserve(reserved_bytes)) {
        free(variant);
        return;
    }
    *variant = (struct variant_job){.read_job.background = true,
                                    .compute_job.background = true,
                                    .file = cache_entry_retain(file),
                                    .coding = coding,
                                    .reserved_bytes = reserved_bytes,
                                    .plain = file->plain.body.data};
    file->variant_jobs[coding] = variant;
    timed_wait_start(&variant->timed_wait);
    work_queue_submit(file->root->work_queue, &variant->read_job, &kind);
}

/* A coding with a lower qvalue than identity gets the weight 0. */
static void parse_weights(struct str accept_header, int weights[CODING_COUNT])
{
    int wildcard_weight = 0, identity_weight = -1;
    for (size_t coding = 0; coding < CODING_COUNT; coding++)
        weights[coding] = -1;
    struct str name;
    for (unsigned weight; qvalue_next(&accept_header, &name, &weight);) {
        for (size_t coding = 0; coding < CODING_COUNT; coding++)
            if (str_equal_nocase(name, codecs[coding].name))
                weights[coding] = (int)weight;
        if (str_equal_nocase(name, STR("x-gzip")))
            weights[CODING_GZIP] = (int)weight;
        else if (str_equal_nocase(name, STR("identity")))
            identity_weight = (int)weight;
        else if (str_equal(name, STR("*")))
            wildcard_weight = (int)weight;
    }
    for (size_t coding = 0; coding < CODING_COUNT; coding++) {
        int weight = weights[coding] < 0 ? wildcard_weight : weights[coding];
        weights[coding] =
            weight < (identity_weight < 0 ? wildcard_weight : identity_weight) ? 0 : weight;
    }
}

/* Returns CODING_COUNT if no acceptable coding remains. */
static enum coding pop_best_coding(const struct cache_entry *file, int weights[CODING_COUNT])
{
    enum coding best = CODING_COUNT;
    for (enum coding coding = 0; coding < CODING_COUNT; coding++)
        if (weights[coding] > (best == CODING_COUNT ? 0 : weights[best]) &&
            !(file->failed_codings & 1 << coding))
            best = coding;
    if (best != CODING_COUNT)
        weights[best] = 0;
    return best;
}

const struct representation *compressed_variants_select(struct cache_entry *file,
                                                        struct str accept_header,
                                                        struct timed_wait **pending)
{
    int weights[CODING_COUNT];
    parse_weights(accept_header, weights);
    enum coding best = pop_best_coding(file, weights);
    if (best != CODING_COUNT && !file->encoded[best]) {
        if (!file->variant_jobs[best])
            start_variant(file, best);
        if (file->variant_jobs[best])
            *pending = &file->variant_jobs[best]->timed_wait;
    }
    while (best != CODING_COUNT && !file->encoded[best])
        best = pop_best_coding(file, weights);
    return best == CODING_COUNT ? &file->plain : file->encoded[best];
}

bool compressed_variants_may_apply(const struct cache_entry *file, struct str accept_header)
{
    if (!file->is_compressible || !cache_allows_body_size(file->metadata.size))
        return false;
    int weights[CODING_COUNT];
    parse_weights(accept_header, weights);
    for (size_t coding = 0; coding < CODING_COUNT; coding++)
        if (weights[coding] > 0)
            return true;
    return false;
}
