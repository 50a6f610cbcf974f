/* statx cannot tell an append from an overwrite that also extends the file, so content decides.
 *
 * The baseline pass hashes each byte no later than the reader gets it. If the file grows, the
 * verify pass hashes each byte again, after the reader has it and the baseline pass has ended.
 * Equal hashes show that the reader's bytes were all in the file at the same moment.
 *
 * The baseline pass normally hashes the reader's own buffers, which costs no I/O, and skips the
 * blocks that another reader of the version has hashed. For a file that is being written it runs
 * ahead, so that an overwrite of unread bytes is detected too. The fingerprint detects most
 * overwrites at once, rather than at the end of the transfer. */
#include "files/append_guard.h"

#include "base/macros.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

static constexpr size_t SAMPLE_SIZE = 4 * KIB;
static constexpr size_t READ_SIZE = 128 * KIB;
static constexpr size_t SLICE_SIZE = 4 * MIB;
/* The maximum that append_guard_plan_ahead adds to a pass, so that the reader makes progress. */
static constexpr size_t STEP_SIZE = 64 * MIB;
static constexpr uint64_t GROWTH_TIMEOUT_MS = 20;

int append_baseline_set_fingerprint(struct append_baseline *baseline, int descriptor, uint64_t size)
{
    char samples[2 * SAMPLE_SIZE];
    size_t length = MIN(size, SAMPLE_SIZE);
    int error = file_stat_read_range(descriptor, samples, length, (off_t)(size - length));
    if (!error)
        error = file_stat_read_range(descriptor, samples + length, length, 0);
    if (!error)
        baseline->fingerprint = XXH3_64bits(samples, 2 * length);
    baseline->has_fingerprint = !error;
    return error;
}

void append_baseline_create_block_hashes(struct append_baseline *baseline, uint64_t size)
{
    if (!baseline->block_hashes)
        baseline->block_hashes =
            calloc(size / APPEND_BLOCK_SIZE + 1, sizeof *baseline->block_hashes);
}

void append_guard_init(struct append_guard *guard, const struct file_stat *metadata,
                       const char *path, struct append_baseline baseline,
                       const struct range *ranges, uint64_t length)
{
    *guard = (struct append_guard){.baseline = baseline,
                                   .is_recently_modified = !file_stat_is_settled(metadata),
                                   .path = path,
                                   .ranges = ranges,
                                   .length = length,
                                   .original_size = metadata->size,
                                   .metadata = *metadata};
}

/* The part of the file from `position` to the end of its segment. */
static struct range locate_position(const struct append_guard *guard, uint64_t position)
{
    const struct range *range = guard->ranges;
    for (; position >= range->length; range++)
        position -= range->length;
    uint64_t offset = range->start + position;
    return (struct range){
        offset, MIN(range->length - position, APPEND_BLOCK_SIZE - offset % APPEND_BLOCK_SIZE)};
}

/* Returns the shared hash of the baseline pass's current segment, of which `rest` is not hashed
 * yet, or nullptr unless the segment is a whole block. */
static _Atomic uint64_t *find_block_hash(const struct append_guard *guard, struct range rest)
{
    uint64_t end = rest.start + rest.length;
    bool is_whole_block = rest.start % APPEND_BLOCK_SIZE == guard->baseline_pass.segment_length &&
                          (end % APPEND_BLOCK_SIZE == 0 || end == guard->original_size);
    return is_whole_block && guard->baseline.block_hashes
               ? &guard->baseline.block_hashes[rest.start / APPEND_BLOCK_SIZE]
               : nullptr;
}

static void finish_segment(struct append_pass *pass, uint64_t segment_hash)
{
    pass->hash = XXH3_64bits_withSeed(&segment_hash, sizeof segment_hash, pass->hash);
    pass->segment_length = 0;
}

static bool has_baseline(const struct append_guard *guard)
{
    return guard->baseline_pass.position == guard->length;
}

static void skip_known_blocks(struct append_guard *guard)
{
    while (!has_baseline(guard)) {
        struct range rest = locate_position(guard, guard->baseline_pass.position);
        _Atomic uint64_t *block_hash = find_block_hash(guard, rest);
        if (!block_hash || !*block_hash)
            return;
        guard->baseline_pass.position += rest.length;
        finish_segment(&guard->baseline_pass, *block_hash);
    }
}

/* Adds `bytes`, up to the end of the current segment. Unless `has_grown` is set, the metadata must
 * have been checked since they were read. */
static int update_hash(struct append_guard *guard, struct append_pass *pass, struct str bytes)
{
    if (!pass->state && !(pass->state = XXH3_createState()))
        return ENOMEM;
    if (pass->segment_length == 0)
        XXH3_64bits_reset(pass->state);
    struct range rest = locate_position(guard, pass->position);
    _Atomic uint64_t *block_hash = guard->has_grown ? nullptr : find_block_hash(guard, rest);
    bytes = str_prefix(bytes, rest.length);
    XXH3_64bits_update(pass->state, bytes.data, bytes.length);
    pass->position += bytes.length;
    pass->segment_length += bytes.length;
    if (bytes.length < rest.length)
        return 0;
    uint64_t segment_hash = XXH3_64bits_digest(pass->state);
    if (block_hash)
        *block_hash = segment_hash;
    finish_segment(pass, segment_hash);
    return pass->position == guard->length && pass->hash != guard->baseline_pass.hash ? ESTALE : 0;
}

/* An append updates the mtime before the size, so for a moment it looks like an overwrite. */
static int wait_for_growth(struct append_guard *guard, int descriptor, uint64_t previous_size)
{
    for (uint64_t waited_ms = 0; guard->metadata.size == previous_size; waited_ms++) {
        if (waited_ms == GROWTH_TIMEOUT_MS)
            return ESTALE;
        if (waited_ms)
            usleep(1000);
        file_stat_wait_for_writer(descriptor, &guard->metadata);
        int error = file_stat_from_descriptor(descriptor, &guard->metadata);
        if (error)
            return error;
    }
    return 0;
}

static int check_metadata(struct append_guard *guard, int descriptor)
{
    uint64_t previous_size = guard->metadata.size;
    int error = file_stat_refresh(descriptor, &guard->metadata, guard->path);
    if (error != ESTALE)
        return error;
    if (guard->is_strict && !has_baseline(guard))
        return ESTALE;
    bool is_decided_by_hash = guard->has_grown && has_baseline(guard);
    if (!is_decided_by_hash && (error = wait_for_growth(guard, descriptor, previous_size)))
        return error;
    if (guard->metadata.size < previous_size)
        return ESTALE;
    guard->has_grown = true;
    struct append_baseline current = {};
    error = append_baseline_set_fingerprint(&current, descriptor, guard->original_size);
    return error || current.fingerprint == guard->baseline.fingerprint ? error : ESTALE;
}

/* A fingerprint is valid only if the file is still the original version after it was read. */
static int create_fingerprint(struct append_guard *guard, int descriptor)
{
    int error = append_baseline_set_fingerprint(&guard->baseline, descriptor, guard->original_size);
    return error ? error : file_stat_refresh(descriptor, &guard->metadata, guard->path);
}

int append_guard_check(struct append_guard *guard, int descriptor, uint64_t position,
                       struct str bytes)
{
    struct append_pass *pass = &guard->baseline_pass;
    skip_known_blocks(guard);
    int error = guard->baseline.has_fingerprint ? check_metadata(guard, descriptor)
                                                : create_fingerprint(guard, descriptor);
    while (!error && position <= pass->position && pass->position < position + bytes.length)
        error = update_hash(guard, pass, str_skip(bytes, pass->position - position));
    return error;
}

void append_guard_plan_ahead(struct append_guard *guard, uint64_t consumed_end)
{
    struct append_pass *baseline = &guard->baseline_pass, *verify = &guard->verify_pass;
    if (guard->is_recently_modified || guard->has_grown)
        baseline->target = MIN(baseline->position + STEP_SIZE, guard->length);
    if (guard->has_grown && has_baseline(guard))
        verify->target = MIN(verify->position + STEP_SIZE, consumed_end);
}

void append_guard_plan_required(struct append_guard *guard, uint64_t read_end)
{
    guard->baseline_pass.target = MAX(guard->baseline_pass.target, read_end);
    if (guard->has_grown && read_end == guard->length)
        guard->verify_pass.target = read_end;
}

static bool is_behind(const struct append_pass *pass)
{
    return pass->position < pass->target;
}

bool append_guard_has_work(const struct append_guard *guard)
{
    return is_behind(&guard->baseline_pass) || is_behind(&guard->verify_pass);
}

int append_guard_hash_slice(struct append_guard *guard, int descriptor)
{
    skip_known_blocks(guard);
    struct append_pass *pass =
        is_behind(&guard->baseline_pass) ? &guard->baseline_pass : &guard->verify_pass;
    uint64_t end = MIN(pass->target, pass->position + SLICE_SIZE);
    char *buffer = malloc(READ_SIZE);
    int error = buffer ? 0 : ENOMEM;
    while (!error && pass->position < end) {
        struct range range = locate_position(guard, pass->position);
        size_t length = MIN(MIN(range.length, end - pass->position), READ_SIZE);
        error = file_stat_read_range(descriptor, buffer, length, (off_t)range.start);
        struct str bytes = {buffer, length};
        if (!error)
            error = guard->has_grown ? update_hash(guard, pass, bytes)
                                     : append_guard_check(guard, descriptor, pass->position, bytes);
    }
    free(buffer);
    return error ? error : append_guard_check(guard, descriptor, 0, (struct str){});
}

void append_guard_free(struct append_guard *guard)
{
    XXH3_freeState(guard->baseline_pass.state);
    XXH3_freeState(guard->verify_pass.state);
}

int append_guard_read_file(int descriptor, const struct file_stat *metadata, const char *path,
                           struct append_baseline baseline, char *content)
{
    if (!baseline.has_fingerprint)
        return file_stat_read(descriptor, metadata, content);
    struct range range = {0, metadata->size};
    struct append_guard guard;
    append_guard_init(&guard, metadata, path, baseline, &range, range.length);
    file_stat_wait_for_writer(descriptor, metadata);
    int error = file_stat_read_range(descriptor, content, range.length, 0);
    if (!error)
        error = append_guard_check(&guard, descriptor, 0, (struct str){content, range.length});
    append_guard_plan_required(&guard, range.length);
    while (!error && append_guard_has_work(&guard))
        error = append_guard_hash_slice(&guard, descriptor);
    append_guard_free(&guard);
    return error;
}
