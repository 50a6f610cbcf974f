#include "files/cache_entry.h"

#include "base/log.h"
#include "files/charset.h"
#include "files/media_type.h"
#include "files/protected_files.h"
#include "files/resolve.h"
#include "message/date.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static constexpr int MAX_LOAD_ATTEMPTS = 4;

/* Collects the parts of an entry, whose allocation size depends on its headers. */
struct entry_builder {
    struct document_root *root;
    struct str path;
    enum load_mode load_mode;
    time_t start_time; /* from before the path was resolved */
    struct resolution resolved;
    struct file_stat metadata;
    struct append_baseline baseline;
    struct header items[REPRESENTATION_MAX_HEADERS];
    size_t count;
    char etag[ETAG_LENGTH], date[DATE_LENGTH], type[MEDIA_TYPE_SIZE];
    struct cache_entry *file;
};

static struct cache_entry *allocate_entry(const struct entry_builder *builder,
                                          enum cache_entry_kind kind, size_t extra_size)
{
    bool exists = kind == FILE_REGULAR || kind == FILE_DIRECTORY;
    struct str real_path =
        exists ? (struct str){builder->resolved.path, builder->resolved.length} : STR("");
    size_t size =
        sizeof(struct cache_entry) + builder->path.length + 1 + extra_size + real_path.length + 1;
    struct cache_entry *file = malloc(size);
    if (!file)
        return nullptr;
    char *real_path_buffer = (char *)file + size - real_path.length - 1;
    *file = (struct cache_entry){
        .root = builder->root,
        .metadata = builder->metadata,
        .baseline = builder->baseline,
        .real_path = real_path_buffer,
        .descriptor = -1,
        .cost = size,
        .reference_count = 1,
        .kind = kind,
        .is_settled = kind == FILE_MISSING || (exists && file_stat_is_settled(&builder->metadata)),
        .link.key = {file->storage, builder->path.length},
    };
    *str_copy_to(file->storage, builder->path) = '\0';
    *str_copy_to(real_path_buffer, real_path) = '\0';
    return file;
}

static void add_header(struct entry_builder *builder, struct str name, struct str value)
{
    builder->items[builder->count++] = (struct header){name, value};
}

static void prepare_headers(struct representation *representation, const struct header *items,
                            size_t count, char *buffer)
{
    memcpy(representation->items, items, count * sizeof *items);
    representation->headers = headers_prepare(representation->items, count, buffer);
}

/* Computes the ETag, and stores the content in `body` if the size and the load mode allow it. */
static int read_content(struct entry_builder *builder, struct cached_body *body,
                        char *inline_buffer)
{
    const struct file_stat *metadata = &builder->metadata;
    *body = (struct cached_body){.length = metadata->size};
    if (metadata->size > ETAG_CONTENT_LIMIT)
        return etag_from_descriptor(builder->etag, metadata, builder->resolved.descriptor);
    if (metadata->size < MEMFD_BODY_MIN_SIZE)
        body->data = inline_buffer;
    else if (builder->load_mode == LOAD_CONTENT)
        memfd_body_create(body, metadata->size);
    char *temporary_buffer = body->data ? nullptr : malloc(metadata->size);
    char *content = body->data ? body->data : temporary_buffer;
    if (!content)
        return ENOMEM;
    int error = append_guard_read_file(builder->resolved.descriptor, metadata,
                                       builder->resolved.path, builder->baseline, content);
    if (!error)
        etag_from_stat(builder->etag, metadata, content);
    free(temporary_buffer);
    if (error)
        memfd_body_free(body);
    return error;
}

static bool has_gzip_magic(int descriptor)
{
    char magic[2];
    return file_stat_read_range(descriptor, magic, sizeof magic, 0) == 0 &&
           str_equal((struct str){magic, sizeof magic}, STR("\x1f\x8b"));
}

/* Removes the default charset parameter, which media_type_find added, if the content is not UTF-8.
 */
static int check_charset(struct entry_builder *builder, const struct cached_body *body)
{
    struct str *type = &builder->items[REPRESENTATION_TYPE_INDEX].value;
    if (type->data != builder->type)
        return 0;
    char buffer[CHARSET_SAMPLE_SIZE];
    struct str sample = {body->data ? body->data : buffer, MIN(body->length, sizeof buffer)};
    int error = body->data
                    ? 0
                    : file_stat_read_range(builder->resolved.descriptor, buffer, sample.length, 0);
    if (!error && !charset_is_utf8(sample, media_type_is_html(*type)))
        *type = str_cut(&(struct str){type->data, type->length}, ';');
    return error;
}

/* A symlink swap or a directory rename changes what the path names, but not the ctime of either
 * file, so it counts as a change of the file. */
static struct validators get_date_validators(const struct entry_builder *builder)
{
    struct file_stat metadata = builder->metadata;
    struct str directory = {builder->resolved.path,
                            strrchr(builder->resolved.path, '/') - builder->resolved.path};
    metadata.changed.tv_sec = file_stat_get_path_change_time(
        directory, builder->resolved.root_length,
        MAX(metadata.changed.tv_sec, builder->resolved.minimum_date));
    return file_stat_get_validators(&metadata, builder->start_time);
}

/* A shared date is replaced by an earlier one, which never matches. Without the header, wget would
 * use the time of its download, which could. */
static void add_last_modified(struct entry_builder *builder, struct validators validators)
{
    time_t date = MIN(validators.modified, builder->start_time - 1);
    if (date)
        add_header(builder, STR("Last-Modified"), date_format(builder->date, date));
}

static int load_regular_file(struct entry_builder *builder)
{
    const struct document_root_options *options = &builder->root->options;
    struct str type = media_type_find(builder->path, &options->media_types, builder->type);
    bool is_gzipped = options->compress && media_type_implies_gzip(type, builder->path) &&
                      has_gzip_magic(builder->resolved.descriptor);
    bool is_compressible = options->compress && !is_gzipped && media_type_is_compressible(type);
    struct validators validators = get_date_validators(builder);
    builder->count = 0;
    add_header(builder, STR("Content-Type"), type);
    add_header(builder, STR("ETag"), (struct str){builder->etag, ETAG_LENGTH});
    add_last_modified(builder, validators);
    if (is_compressible)
        add_header(builder, STR("Vary"), STR("Accept-Encoding"));
    if (is_gzipped)
        add_header(builder, STR("Content-Encoding"), codecs[CODING_GZIP].name);
    add_header(builder, STR("Accept-Ranges"), STR("bytes"));
    add_header(builder, STR("Cache-Control"), DEFAULT_CACHE_CONTROL);
    size_t headers_size = headers_measure_prepared(builder->items, builder->count);
    size_t inline_size = builder->metadata.size < MEMFD_BODY_MIN_SIZE ? builder->metadata.size : 0;
    struct cache_entry *file = allocate_entry(builder, FILE_REGULAR, headers_size + inline_size);
    if (!file)
        return ENOMEM;
    char *lines = file->storage + builder->path.length + 1;
    file->needs_writeback =
        !file_stat_flush_mappings(builder->resolved.descriptor, &builder->metadata, &(uint64_t){});
    file->is_settled &= !file->needs_writeback && !validators.shares_date;
    int error = read_content(builder, &file->plain.body, lines + headers_size);
    if (!error)
        error = check_charset(builder, &file->plain.body);
    if (error) {
        free(file);
        return error;
    }
    prepare_headers(&file->plain, builder->items, builder->count, lines);
    file->cost += file->plain.body.offset ? file->plain.body.length : 0;
    file->date = validators.modified;
    file->shares_date = validators.shares_date;
    file->is_compressible = is_compressible;
    file->is_gzipped = is_gzipped;
    file->is_html = media_type_is_html(type);
    if (builder->load_mode == LOAD_DESCRIPTOR && !file->plain.body.data)
        file->descriptor = fcntl(builder->resolved.descriptor, F_DUPFD_CLOEXEC, 0);
    builder->file = file;
    return 0;
}

static int load_open_file(struct entry_builder *builder, struct watcher *watcher)
{
    struct resolution *resolved = &builder->resolved;
    int error = file_stat_from_descriptor(resolved->descriptor, &builder->metadata);
    if (error)
        return error;
    if (S_ISREG(builder->metadata.mode)) {
        error = protected_files_check(&builder->metadata, resolved->path);
        builder->baseline = (struct append_baseline){};
        if (!error &&
            (builder->load_mode == LOAD_DESCRIPTOR || !file_stat_is_settled(&builder->metadata)))
            error = append_baseline_set_fingerprint(&builder->baseline, resolved->descriptor,
                                                    builder->metadata.size);
        return error ? error : load_regular_file(builder);
    }
    if (!S_ISDIR(builder->metadata.mode))
        return EXDEV;
    builder->file = allocate_entry(builder, FILE_DIRECTORY, 0);
    resolved->path[resolved->length] = '/';
    watcher_add_path(watcher, (struct str){resolved->path, resolved->length + 1}, true);
    return 0;
}

static enum cache_entry_kind classify_error(int error)
{
    if (error_is_resource_exhaustion(error) || error == EAGAIN || error == ESTALE)
        return FILE_UNAVAILABLE;
    if (!error_is_path_error(error))
        return FILE_IO_ERROR;
    if (error == EACCES || error == EPERM)
        return FILE_FORBIDDEN;
    return error == ENOENT || error == ENOTDIR || error == ENAMETOOLONG ? FILE_MISSING
                                                                        : FILE_HIDDEN;
}

/* An unreadable protected file must get 404, since 403 would reveal that it exists. */
static bool is_protected_path(const char *path)
{
    struct file_stat metadata;
    return file_stat_from_path(AT_FDCWD, path, &metadata) == 0 &&
           protected_files_check(&metadata, path) != 0;
}

struct cache_entry *cache_entry_load(struct document_root *root, struct str path,
                                     struct watcher *watcher, enum load_mode load_mode)
{
    struct entry_builder builder = {
        .root = root, .path = path, .load_mode = load_mode, .start_time = time(nullptr)};
    int error = ESTALE;
    for (int attempt = 0; attempt < MAX_LOAD_ATTEMPTS && error == ESTALE; attempt++) {
        error = resolve_path(root, path, watcher, attempt > 0, &builder.resolved);
        if (!error) {
            error = load_open_file(&builder, watcher);
            close(builder.resolved.descriptor);
        }
    }
    /* NOLINTBEGIN(clang-analyzer-core.StackAddressEscape): allocate_entry copies `builder`. */
    if (!error)
        return builder.file;
    enum cache_entry_kind kind = classify_error(error);
    if (kind == FILE_FORBIDDEN && is_protected_path(builder.resolved.path))
        kind = FILE_HIDDEN;
    if (kind >= FILE_UNAVAILABLE)
        log_error("cannot read %s%.*s: %s", root->options.path.data, STR_PRINTED(path),
                  error == ESTALE ? "the file changed during every attempt" : strerror(error));
    return allocate_entry(&builder, kind, 0);
    /* NOLINTEND(clang-analyzer-core.StackAddressEscape) */
}

int cache_entry_open(const struct cache_entry *file, int *descriptor)
{
    if (file->descriptor >= 0)
        return (*descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0)) < 0 ? errno : 0;
    struct file_stat metadata;
    if ((*descriptor = resolve_reopen(file->real_path)) < 0)
        return classify_error(errno) <= FILE_FORBIDDEN ? ESTALE : errno;
    int error = file_stat_from_descriptor(*descriptor, &metadata);
    if (!error && file_stat_equal(&metadata, &file->metadata))
        return 0;
    close(*descriptor);
    *descriptor = -1;
    return error ? error : ESTALE;
}

int cache_entry_read(const struct cache_entry *file, char *buffer)
{
    int descriptor = -1;
    int error = cache_entry_open(file, &descriptor);
    if (error)
        return error;
    error = file_stat_read(descriptor, &file->metadata, buffer);
    close(descriptor);
    return error;
}

struct representation *cache_entry_create_representation(const struct cache_entry *file,
                                                         enum coding coding, struct str bytes)
{
    struct header items[REPRESENTATION_MAX_HEADERS];
    char etag[ETAG_LENGTH];
    /* Content-Encoding replaces Accept-Ranges, which precedes Cache-Control: ranges apply only to
     * the identity coding. */
    size_t count = file->plain.headers.count;
    memcpy(items, file->plain.items, count * sizeof *items);
    items[count - 2] = (struct header){STR("Content-Encoding"), codecs[coding].name};
    items[REPRESENTATION_ETAG_INDEX].value = etag_from_bytes(etag, bytes);
    size_t headers_size = headers_measure_prepared(items, count);
    bool is_inline = bytes.length < MEMFD_BODY_MIN_SIZE;
    struct representation *representation =
        malloc(sizeof *representation + headers_size + (is_inline ? bytes.length : 0));
    if (!representation ||
        (!is_inline && !memfd_body_create(&representation->body, bytes.length))) {
        free(representation);
        return nullptr;
    }
    if (is_inline)
        representation->body = (struct cached_body){
            .data = (char *)(representation + 1) + headers_size, .length = bytes.length};
    str_copy_to(representation->body.data, bytes);
    prepare_headers(representation, items, count, (char *)(representation + 1));
    return representation;
}

void cache_entry_free(struct cache_entry *file)
{
    for (size_t coding = 0; coding < CODING_COUNT; coding++) {
        if (file->encoded[coding])
            memfd_body_free_async(&file->encoded[coding]->body);
        free(file->encoded[coding]);
    }
    memfd_body_free_async(&file->plain.body);
    if (file->descriptor >= 0)
        work_queue_close_descriptor(file->root->work_queue, file->descriptor);
    free((void *)file->baseline.block_hashes);
    free(file);
}
