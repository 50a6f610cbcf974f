/* The result of loading one path below a document root: a regular file with its serialised headers
 * and optionally its content, a directory, or a negative entry. A file system change causes a new
 * entry to be loaded. */
#pragma once

#include "base/s3fifo.h"
#include "codec/compression.h"
#include "files/append_guard.h"
#include "files/document_root.h"
#include "files/file_stat.h"
#include "files/inotify_watch.h"
#include "files/memfd_body.h"
#include "message/headers.h"

enum cache_entry_kind {
    FILE_REGULAR,
    FILE_DIRECTORY, /* invalidated by any inotify event for one of its entries */
    FILE_MISSING,
    FILE_HIDDEN,      /* a dotfile, protected file, escaping symlink, FIFO or device */
    FILE_FORBIDDEN,   /* EACCES or EPERM */
    FILE_UNAVAILABLE, /* out of memory or descriptors, or the file changed during every attempt */
    FILE_IO_ERROR,
};

/* What a load retains of a file that is too large to be stored inline. */
enum load_mode {
    LOAD_METADATA,
    LOAD_CONTENT, /* only if it is read for the ETag */
    LOAD_DESCRIPTOR,
};

/* Every representation has these two headers. */
static constexpr int REPRESENTATION_TYPE_INDEX = 0;
static constexpr int REPRESENTATION_ETAG_INDEX = 1;
static constexpr int REPRESENTATION_MAX_HEADERS = 6;

#define DEFAULT_CACHE_CONTROL STR("no-cache")

/* A file's content in one content coding, and the corresponding headers. The last header is
 * Cache-Control, with the value DEFAULT_CACHE_CONTROL. */
struct representation {
    struct header items[REPRESENTATION_MAX_HEADERS];
    struct prepared_headers headers;
    struct cached_body body;
};

/* The members that a cache hit reads come last, next to the path, headers and content, because CPU
 * cache misses dominate in a large cache. While the entry is referenced, pool threads may read
 * `root`, `metadata`, `real_path`, `date`, `descriptor`, the path and the headers of `plain`. All
 * other members belong to the loop thread. */
struct cache_entry {
    struct document_root *root;
    struct file_stat metadata;
    const char *real_path; /* absolute, with no symlink in it */
    time_t date;           /* with `shares_date`: see file_stat_get_validators */
    int descriptor;        /* -1 unless loaded with LOAD_DESCRIPTOR */
    struct watcher *watcher;
    struct list active_link;
    size_t cost;
    uint64_t validation_epoch; /* when its last load or revalidation was submitted */
    uint64_t streamed_bytes;   /* requested while the content was not in memory */
    struct append_baseline baseline;
    struct revalidation *revalidation;
    struct variant_job *variant_jobs[CODING_COUNT]; /* in progress */
    struct promotion *promotion;                    /* in progress */

    struct representation plain;
    struct representation *encoded[CODING_COUNT];
    struct s3fifo_node eviction_node;
    uint64_t validated_at_ms; /* when its last load or revalidation was submitted */
    unsigned reference_count;
    enum cache_entry_kind kind;
    uint8_t hit_count;      /* saturates at 255 */
    uint8_t failed_codings; /* a bit for each coding that yielded no variant */
    bool is_cached, is_watched, is_settled, shares_date, is_compressible, is_gzipped, is_html;
    bool is_used_since_sweep, is_active, needs_writeback;
    struct hash_table_link link; /* its key is the path below the root, and ends in a NUL */
    char storage[];
};

/* Pool thread. Returns nullptr if allocation fails. */
[[nodiscard]] struct cache_entry *cache_entry_load(struct document_root *root, struct str path,
                                                   struct watcher *watcher,
                                                   enum load_mode load_mode);

/* Pool thread: opens the version that `file` describes. Returns 0 or an errno value, which is
 * ESTALE if the file was modified or removed. A retained descriptor is not checked: read it with an
 * append_guard. */
[[nodiscard]] int cache_entry_open(const struct cache_entry *file, int *descriptor);

/* Pool thread: reads that version into `buffer`. Returns the same values as cache_entry_open. */
[[nodiscard]] int cache_entry_read(const struct cache_entry *file, char *buffer);

/* Pool thread: creates a representation of `file` with a copy of `bytes`. Returns nullptr if
 * allocation fails. */
[[nodiscard]] struct representation *
cache_entry_create_representation(const struct cache_entry *file, enum coding coding,
                                  struct str bytes);

/* Only for the cache: see cache_entry_release. */
void cache_entry_free(struct cache_entry *file);

static inline struct str cache_entry_get_path(const struct cache_entry *file)
{
    return file->link.key;
}

static inline struct str representation_get_etag(const struct representation *representation)
{
    return representation->items[REPRESENTATION_ETAG_INDEX].value;
}
