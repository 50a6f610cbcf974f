/* The thread pool's part of a PUT. Each function is a `work` callback for the operation's job. */
#pragma once

#include "base/double_buffer.h"
#include "store/digest_verification.h"
#include "store/staging.h"
#include "store/write_operation.h"

/* The progress of the staged file. After ENOSPC or EDQUOT, a job is retried from its current state.
 */
enum transaction_state {
    TRANSACTION_WRITING,
    TRANSACTION_VERIFIED, /* the digests match; the last slice may be unwritten */
    TRANSACTION_FLUSHED,
    TRANSACTION_PUBLISHED, /* cannot be retried */
    TRANSACTION_DATA_LOST, /* writeback failed; cannot be retried */
};

struct upload_transaction {
    struct write_operation operation;
    struct double_buffer body;
    struct digest_verification verification;
    struct staged_file staged;
    uint64_t replaced_size; /* at the last check */
    uint64_t slice_offset;  /* of the working slice in the file */
    uint64_t replayed_size; /* bytes of the file that the late digests have hashed */
    uint64_t evicted_bytes; /* for a full disk; counted only if the length is unknown */
    enum transaction_state state;

    /* For the response. */
    bool is_replacement;
    struct digest_value sha256;
    char etag[ETAG_LENGTH];
};

/* Runs the checks that need no body. The commit repeats them under the lock. */
bool upload_jobs_precheck(struct job *job);

/* Writes the working slice of `body`. Another job hashes it. */
bool upload_jobs_write(struct job *job);

/* Hashes and writes the last slice; verifies, syncs and commits the file; closes the descriptors.
 */
bool upload_jobs_commit(struct job *job);

/* Removes an unpublished file, and closes the descriptors. */
bool upload_jobs_clean_up(struct job *job);
