/* Lets a reader of an open file tolerate appends, but not an overwrite of the ranges that it reads.
 * The functions that take a descriptor block, so they run on the thread pool. They return 0 or an
 * errno value, which is ESTALE if the ranges may have been overwritten. */
#pragma once

#include "files/file_stat.h"
#include "message/range.h"

static constexpr uint64_t APPEND_BLOCK_SIZE = 1024 * 1024;

/* Hashes of one version's content, which later content is compared with. */
struct append_baseline {
    uint64_t fingerprint; /* of the first and last 4 KiB of the file */
    bool has_fingerprint;
    /* Optional: the hash of each block, or 0 while it is unknown. Every guard of the version uses
     * and extends it. The owner frees it. */
    _Atomic uint64_t *block_hashes;
};

/* A hash of the ranges, up to `position`. Positions count bytes of the concatenated ranges. The
 * ranges are split into segments at the file's block boundaries, and each is hashed separately. */
struct append_pass {
    struct XXH3_state_s *state; /* of the current segment */
    uint64_t segment_length;    /* the bytes in `state` */
    uint64_t hash;              /* of the hashes of the previous segments */
    uint64_t position, target;
};

struct append_guard {
    struct append_baseline baseline;
    bool has_grown; /* set it beforehand to verify the content even if statx shows no change */
    /* Growth is ESTALE unless all ranges were hashed before it. Otherwise an overwrite of bytes
     * that were not hashed yet can pass as an append, and the reader gets a prefix of the new
     * content. */
    bool is_strict;

    /* Private. */
    bool is_recently_modified;
    const char *path;
    const struct range *ranges;
    uint64_t length, original_size;
    struct file_stat metadata; /* at the last check */
    struct append_pass baseline_pass, verify_pass;
};

/* Sets the fingerprint of `baseline` from the first `size` bytes of the file. */
[[nodiscard]] int append_baseline_set_fingerprint(struct append_baseline *baseline, int descriptor,
                                                  uint64_t size);

/* Allocates `block_hashes` for a file of `size` bytes, unless it exists or memory is short. */
void append_baseline_create_block_hashes(struct append_baseline *baseline, uint64_t size);

/* The lengths of `ranges` add up to `length`. `ranges` and `path` must outlive the guard. */
void append_guard_init(struct append_guard *guard, const struct file_stat *metadata,
                       const char *path, struct append_baseline baseline,
                       const struct range *ranges, uint64_t length);

/* Call it after each read, with the `bytes` that were read at `position`, if there are any. */
[[nodiscard]] int append_guard_check(struct append_guard *guard, int descriptor, uint64_t position,
                                     struct str bytes);

/* These two plan hashing, and do no I/O. The first is for before a read: no later write can affect
 * the reader's copy of the bytes below `consumed_end`. The second is for after append_guard_check:
 * the bytes below `read_end` may be used once there is no more work. */
void append_guard_plan_ahead(struct append_guard *guard, uint64_t consumed_end);
void append_guard_plan_required(struct append_guard *guard, uint64_t read_end);

bool append_guard_has_work(const struct append_guard *guard);

/* Does one slice of the planned hashing. */
[[nodiscard]] int append_guard_hash_slice(struct append_guard *guard, int descriptor);

void append_guard_free(struct append_guard *guard);

/* file_stat_read, but it also succeeds after an append if `baseline` has a fingerprint. */
[[nodiscard]] int append_guard_read_file(int descriptor, const struct file_stat *metadata,
                                         const char *path, struct append_baseline baseline,
                                         char *content);
