/* Scans a store to sum its file sizes and find its oldest files. Pool threads only. */
#pragma once

#include "files/file_stat.h"
#include "store/store.h"

struct eviction_candidate {
    struct timespec modified;
    struct timespec sort_key; /* an estimate of when the file was written */
    uint64_t size, allocated_bytes;
    char *path; /* relative to the store, with no leading slash */
};

enum usage_scan_purpose {
    SCAN_FOR_MAX_SIZE,
    SCAN_FOR_FULL_DISK, /* a file with another hard link is no candidate, as it frees no space */
};

struct usage_scan {
    uint64_t total_bytes;
    uint64_t allocated_bytes, file_count;  /* of the files that may be candidates */
    struct eviction_candidate *candidates; /* the oldest first */
    size_t count;
};

/* Lists the oldest files, up to a total size of `candidate_bytes`. Paths that no request could
 * write are skipped. Returns 0 or an errno value: ECANCELED for SCAN_FOR_MAX_SIZE if the worker is
 * draining. */
[[nodiscard]] int usage_scan_run(struct usage_scan *scan, const struct store *store,
                                 uint64_t candidate_bytes, enum usage_scan_purpose purpose);

void usage_scan_free(struct usage_scan *scan);
