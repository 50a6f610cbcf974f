/* A file that is overwritten during a download must not arrive as an apparently complete mix of two
 * versions. The file is therefore checked after each read, and a failed check resets the
 * connection.
 *
 * sendfile alone would defeat that: it queues references to pages, so a later write still changes
 * the data in the socket buffers. The tail of a response is therefore always copied, and is larger
 * than those buffers: by the last check, the client has read every referenced page.
 *
 * A slow client must not pin a read buffer, since the file can be read again. Its buffer is
 * truncated to a short prefix, whose transmission signals that the client can receive more. */
#include "files/file_stream.h"

#include "base/log.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

/* By default, Linux buffers up to 4 MiB in the sending socket and 32 MiB in the receiving one. */
static constexpr size_t COPIED_TAIL_SIZE = 40 * MIB;
static constexpr size_t SENDFILE_SIZE = 8 * MIB;
static constexpr size_t MINIMUM_READ_SIZE = 16 * KIB;
static constexpr size_t MAXIMUM_READ_SIZE = 256 * KIB;
/* A buffer is truncated to PREFIX_SIZE after STALL_TIMEOUT_MS, or earlier, oldest first, while the
 * worker's buffers exceed BUFFER_BUDGET in total. */
static constexpr size_t PREFIX_SIZE = KIB;
static constexpr uint64_t STALL_TIMEOUT_MS = 100;
static constexpr size_t BUFFER_BUDGET = 4 * MIB;

/* Fetches get the unused part of BUFFER_BUDGET, but at least this much, so that slow clients cannot
 * force small reads on fast ones. */
static constexpr size_t MIN_FETCH_BUDGET = 512 * KIB;

static struct deadline_queue *stall_deadlines;
static size_t buffered_bytes, reserved_bytes, fetch_count;

static void set_state(struct file_stream *stream, enum file_stream_state state)
{
    constexpr unsigned send_or_close = 1 << FILE_STREAM_SENDING | 1 << FILE_STREAM_CLOSED;
    [[maybe_unused]] static constexpr unsigned successors[] = {
        [FILE_STREAM_CREATED] = 1 << FILE_STREAM_FETCHING | send_or_close,
        [FILE_STREAM_FETCHING] = 1 << FILE_STREAM_FETCHED,
        [FILE_STREAM_FETCHED] = send_or_close,
        [FILE_STREAM_SENDING] = 1 << FILE_STREAM_FETCHING | send_or_close,
        [FILE_STREAM_CLOSED] = 0,
    };
    assert(successors[stream->state] & 1 << state);
    stream->state = state;
}

static void set_counted_size(struct file_stream *stream, size_t size)
{
    buffered_bytes += size - stream->counted_size;
    stream->counted_size = size;
}

static void free_buffer(struct file_stream *stream)
{
    set_counted_size(stream, 0);
    free(stream->buffer);
    stream->buffer = nullptr;
    stream->buffer_size = 0;
}

static void rewind_stream(struct file_stream *stream, size_t length)
{
    stream->part = stream->buffered_part;
    stream->part->range.start -= length;
    stream->part->range.length += length;
    stream->remaining_bytes += length;
}

static void on_stall(struct deadline *deadline)
{
    struct file_stream *stream = CONTAINER_OF(deadline, struct file_stream, stall_deadline);
    struct str unsent = exchange_get_unsent(stream->exchange);
    struct str prefix = str_prefix(unsent, PREFIX_SIZE);
    char *copy = prefix.length ? malloc(prefix.length) : nullptr;
    if (prefix.length && !copy)
        return;
    if (copy) {
        memcpy(copy, prefix.data, prefix.length);
        exchange_shorten_unsent(stream->exchange, (struct str){copy, prefix.length});
    }
    if (unsent.length > prefix.length) {
        rewind_stream(stream, unsent.length - prefix.length);
        stream->read_size = MAX(stream->read_size / 4, MINIMUM_READ_SIZE / 2);
    }
    free_buffer(stream);
    stream->buffer = copy;
    stream->buffer_size = prefix.length;
}

static void enforce_buffer_budget(void)
{
    for (struct list *link;
         buffered_bytes > BUFFER_BUDGET && (link = list_shift(&stall_deadlines->waiting));)
        on_stall(CONTAINER_OF(link, struct deadline, link));
}

/* Whether the client may join the response with other bytes of the same version. */
static bool is_resumed_download(const struct file_stream *stream)
{
    const struct request *request = &stream->exchange->request;
    return stream->length < stream->file->metadata.size &&
           (request_get_header(request, HEADER_IF_RANGE).data ||
            request_get_header(request, HEADER_IF_MATCH).data ||
            request_get_header(request, HEADER_IF_UNMODIFIED_SINCE).data);
}

static void start_guard(struct file_stream *stream, const struct range *ranges)
{
    struct cache_entry *file = stream->file;
    append_baseline_create_block_hashes(&file->baseline, file->metadata.size);
    append_guard_init(&stream->guard, &file->metadata, file->real_path, file->baseline, ranges,
                      stream->length);
    bool may_grow = background_hash_schedule(&stream->background_hash, file, ranges[0]);
    stream->guard.is_strict = !may_grow || is_resumed_download(stream);
}

struct file_stream *file_stream_create(struct exchange *exchange, struct cache_entry *file,
                                       const struct cached_body *body, struct body_part *parts,
                                       size_t count)
{
    struct file_stream *stream = arena_allocate(&exchange->arena, sizeof *stream);
    struct range *ranges = arena_allocate(&exchange->arena, count * sizeof *ranges);
    if (!stall_deadlines)
        stall_deadlines = deadline_queue_get_shared(STALL_TIMEOUT_MS, on_stall);
    if (!stream || !ranges || !stall_deadlines)
        return nullptr;
    *stream =
        (struct file_stream){.exchange = exchange,
                             .file = file,
                             .body = body,
                             .part = parts,
                             .end = parts + count,
                             .descriptor = -1,
                             /* A fragment behind a part's text cannot be truncated. */
                             .read_size = parts->text.length ? PREFIX_SIZE : MAXIMUM_READ_SIZE};
    for (size_t index = 0; index < count; index++) {
        ranges[index] = parts[index].range;
        stream->length += ranges[index].length;
    }
    stream->remaining_bytes = stream->length;
    if (!body->data)
        start_guard(stream, ranges);
    return stream;
}

uint64_t file_stream_get_length(const struct file_stream *stream)
{
    uint64_t length = stream->remaining_bytes;
    for (const struct body_part *part = stream->part; part < stream->end; part++)
        length += part->text.length;
    return length;
}

static int read_fragment(struct file_stream *stream)
{
    struct range range = stream->part->range;
    if (stream->remaining_bytes > COPIED_TAIL_SIZE && exchange_is_zero_copy(stream->exchange)) {
        uint64_t length =
            MIN(MIN(range.length, stream->remaining_bytes - COPIED_TAIL_SIZE), SENDFILE_SIZE);
        stream->has_used_sendfile = true;
        stream->fragment = chunk_from_file(stream->descriptor, (off_t)range.start, length,
                                           stream->file->root->work_queue);
        return 0;
    }
    size_t length = MIN(range.length, stream->read_size);
    if (!stream->buffer && !(stream->buffer = malloc(stream->buffer_size = length)))
        return ENOMEM;
    stream->fragment = chunk_from_memory((struct str){stream->buffer, length});
    return file_stat_read_range(stream->descriptor, stream->buffer, length, (off_t)range.start);
}

static int check_fragment(struct file_stream *stream)
{
    struct chunk *fragment = &stream->fragment;
    uint64_t position = stream->length - stream->remaining_bytes;
    struct str bytes = {fragment->data, fragment->data ? fragment->length : 0};
    int error = append_guard_check(&stream->guard, stream->descriptor, position, bytes);
    /* The fragment after the final verification must be too short to be truncated and read again.
     */
    if (stream->guard.has_grown && fragment->length == stream->remaining_bytes &&
        fragment->length > PREFIX_SIZE)
        fragment->length -= PREFIX_SIZE;
    append_guard_plan_required(&stream->guard, position + fragment->length);
    return error;
}

/* Hashing ahead precedes the read, so that the job has no large buffer between its slices. */
static bool run_fetch(struct job *job)
{
    struct file_stream *stream = CONTAINER_OF(job, struct file_stream, job);
    if (stream->descriptor < 0 &&
        !(stream->error = cache_entry_open(stream->file, &stream->descriptor)))
        file_stat_wait_for_writer(stream->descriptor, &stream->file->metadata);
    if (stream->error)
        return false;
    if (append_guard_has_work(&stream->guard))
        stream->error = append_guard_hash_slice(&stream->guard, stream->descriptor);
    else if (!(stream->error = read_fragment(stream)))
        stream->error = check_fragment(stream);
    return !stream->error &&
           (stream->fragment.length == 0 || append_guard_has_work(&stream->guard));
}

static void finish_fetch(struct job *job)
{
    struct file_stream *stream = CONTAINER_OF(job, struct file_stream, job);
    set_state(stream, FILE_STREAM_FETCHED);
    reserved_bytes -= stream->reserved_size;
    fetch_count--;
}

/* An equal share alone is no bound: the nth fetch of a burst gets 1/n of the budget, and those
 * shares add up to a multiple of it. */
static size_t get_max_read_size(void)
{
    size_t budget = BUFFER_BUDGET - MIN(buffered_bytes, BUFFER_BUDGET - MIN_FETCH_BUDGET);
    size_t size = MIN(BUFFER_BUDGET / (fetch_count + 1), budget - MIN(reserved_bytes, budget));
    return MAX(size - size % MINIMUM_READ_SIZE, MINIMUM_READ_SIZE);
}

void file_stream_fetch(struct file_stream *stream, exchange_job_done_fn *on_done, void *context)
{
    static const struct job_kind kind = {.work = run_fetch, .finish = finish_fetch};
    stream->read_size = MIN(stream->read_size, get_max_read_size());
    uint64_t position = stream->length - stream->remaining_bytes;
    append_guard_plan_ahead(&stream->guard, position - MIN(position, COPIED_TAIL_SIZE));
    if (stream->buffer_size < MIN(stream->part->range.length, stream->read_size) ||
        !stream->counted_size || buffered_bytes > BUFFER_BUDGET / 2)
        free_buffer(stream);
    stream->exchange->handler_usage = (struct resource_usage){PREFIX_SIZE, .descriptors = 1};
    if (exchange_submit_job(stream->exchange, stream->file->root->work_queue, &stream->job, &kind,
                            on_done, context)) {
        set_state(stream, FILE_STREAM_FETCHING);
        stream->reserved_size = stream->buffer ? 0 : stream->read_size;
        reserved_bytes += stream->reserved_size;
        fetch_count++;
    }
}

static void on_fetched(struct exchange *exchange, void *context, struct job *)
{
    struct file_stream *stream = context;
    if (!stream->error) {
        file_stream_send_next(stream);
        return;
    }
    log_warning("cannot finish sending %s: %s", stream->file->real_path,
                stream->error == ESTALE ? "the file was overwritten" : strerror(stream->error));
    exchange_fail(exchange, 500, nullptr);
}

static void send_fragment(struct file_stream *stream, struct chunk fragment)
{
    set_state(stream, FILE_STREAM_SENDING);
    stream->part += stream->part->range.length == 0;
    exchange_send(stream->exchange, fragment, stream->part == stream->end);
}

static void send_buffer(struct file_stream *stream, struct chunk fragment)
{
    stream->buffered_part = stream->part;
    set_counted_size(stream, stream->buffer_size);
    deadline_arm(stall_deadlines, &stream->stall_deadline);
    send_fragment(stream, fragment);
    enforce_buffer_budget();
}

void file_stream_send_next(struct file_stream *stream)
{
    struct body_part *part = stream->part;
    deadline_cancel(&stream->stall_deadline);
    if (part->text.length) {
        struct str text = part->text;
        part->text.length = 0;
        if (stream->fragment.length == 0)
            free_buffer(stream);
        send_fragment(stream, chunk_from_memory(text));
        return;
    }
    struct chunk fragment = stream->fragment;
    if (fragment.length == 0 && stream->body->data && !stream->has_used_sendfile &&
        !stream->guard.has_grown)
        fragment = cached_body_get_chunk(stream->body, part->range.start, part->range.length);
    if (fragment.length == 0) {
        stream->read_size = MIN(2 * stream->read_size, MAXIMUM_READ_SIZE);
        file_stream_fetch(stream, on_fetched, stream);
        return;
    }
    stream->fragment.length = 0;
    stream->remaining_bytes -= fragment.length;
    part->range.start += fragment.length;
    part->range.length -= fragment.length;
    if (fragment.data && fragment.data == stream->buffer) {
        send_buffer(stream, fragment);
    } else {
        free_buffer(stream);
        send_fragment(stream, fragment);
    }
}

/* Later downloads of the same version then need no reads for it. */
static void share_fingerprint(const struct file_stream *stream)
{
    if (!stream->error && stream->guard.baseline.block_hashes)
        stream->file->baseline = stream->guard.baseline;
}

void file_stream_close(struct file_stream *stream)
{
    set_state(stream, FILE_STREAM_CLOSED);
    if (stream->descriptor >= 0) {
        share_fingerprint(stream);
        work_queue_close_descriptor(stream->file->root->work_queue, stream->descriptor);
    }
    deadline_cancel(&stream->stall_deadline);
    free_buffer(stream);
    background_hash_stop(&stream->background_hash);
    append_guard_free(&stream->guard);
}
