/* Files that workers may be unable to read: keys, certificates, tokens and passwords. The
 * supervisor reads them, polls them each second, and sends their contents to workers as shared
 * resources. */
#pragma once

#include "base/buffer.h"
#include "base/error_message.h"
#include "base/shared_resource.h"

static constexpr size_t SECRET_MAX_FILES = 3;
static constexpr int SECRET_MAX_FILE_SIZE = 64 * MIB;

struct secret;

struct secret_kind {
    const char *name; /* for log messages: "certificate" */
    /* If the files become invalid, workers continue to use the last valid contents. */
    bool retains_last_valid;
    /* Each line is independent: workers receive an invalid file too, and skip its invalid lines. */
    bool is_line_based;
    /* Runs in the supervisor and in `check`, with one text for each path. The error names the
     * file. */
    bool (*check)(const struct secret *, const struct str contents[], struct error_message *);
};

/* Files that are validated together, such as a certificate and its key. */
struct secret {
    const struct secret_kind *kind;
    struct str paths[SECRET_MAX_FILES]; /* unused elements are null */
    unsigned line;                      /* of the ini file */
};

/* In a worker, for any secret that process/secrets.c lists. Returns nullptr only if an allocation
 * fails. Store the result, and parse it again when its `version` changes. */
struct shared_resource *secret_get_resource(const struct secret *secret);

/* Returns false while the files are unreadable or invalid. Each text is NUL-terminated. */
bool secret_split_contents(struct str bytes, struct str contents[SECRET_MAX_FILES]);

/* For the supervisor: these build the shared resource's name, and its bytes one file at a time. */
void secret_append_name(struct buffer *name, const struct secret *secret);
void secret_append_content(struct buffer *bytes, struct str content);
