#include "http/file_sender.h"

#include "net/connection.h"

#include <errno.h>
#include <sys/sendfile.h>
#include <unistd.h>

static constexpr size_t READ_SLICE_SIZE = 128 * KIB;
static constexpr size_t SENDFILE_SLICE_SIZE = 4 * MIB;

static bool transfer_slice(struct job *job)
{
    struct file_sender *sender = CONTAINER_OF(job, struct file_sender, job);
    const struct chunk *source = &sender->remainder;
    size_t limit =
        MIN(source->length, sender->uses_sendfile ? SENDFILE_SLICE_SIZE : READ_SLICE_SIZE);
    while (sender->byte_count < limit && !sender->error) {
        off_t offset = source->offset + (off_t)sender->byte_count;
        size_t size = limit - sender->byte_count;
        ssize_t count =
            sender->uses_sendfile
                ? sendfile(sender->socket, source->descriptor, &offset, size)
                : pread(source->descriptor, sender->buffer + sender->byte_count, size, offset);
        if (count > 0)
            sender->byte_count += count;
        else if (count == 0 || errno != EINTR)
            sender->error = count == 0 ? ENODATA : errno;
    }
    return false;
}

static bool is_socket_error(int error)
{
    return error == EAGAIN || error == EPIPE || error == ECONNRESET || error == ETIMEDOUT;
}

static void return_socket(struct job *job)
{
    struct file_sender *sender = CONTAINER_OF(job, struct file_sender, job);
    if (!sender->connection)
        return;
    int socket_error = is_socket_error(sender->error) ? sender->error : 0;
    connection_return_from_pool(sender->connection, sender->byte_count, socket_error);
    sender->connection = nullptr;
    if (socket_error)
        sender->error = 0;
}

static void on_job_done(struct waiter *waiter, struct job *job)
{
    struct file_sender *sender = CONTAINER_OF(waiter, struct file_sender, waiter);
    sender->is_busy |= !job_is_completed(job);
    if (sender->uses_sendfile || !sender->error)
        chunk_advance(&sender->remainder, sender->byte_count);
    if (!sender->uses_sendfile)
        sender->slice = (struct str){sender->buffer, sender->byte_count};
    sender->on_done(sender);
}

static void report_busy(struct file_sender *sender)
{
    sender->is_busy = true;
    sender->on_done(sender);
}

static void on_job_stall(struct waiter *waiter)
{
    report_busy(CONTAINER_OF(waiter, struct file_sender, waiter));
}

static void submit_job(struct file_sender *sender)
{
    static const struct job_kind kind = {.work = transfer_slice, .finish = return_socket};
    sender->byte_count = 0;
    if (work_queue_submit(sender->remainder.work_queue, &sender->job, &kind)) {
        job_join(&sender->job, &sender->waiter);
        return;
    }
    return_socket(&sender->job);
    report_busy(sender);
}

struct file_sender *file_sender_create(struct arena *arena, bool uses_sendfile,
                                       file_sender_done_fn *on_done, void *context)
{
    struct file_sender *sender =
        arena_allocate(arena, sizeof *sender + (uses_sendfile ? 0 : READ_SLICE_SIZE));
    if (sender)
        *sender =
            (struct file_sender){.context = context,
                                 .uses_sendfile = uses_sendfile,
                                 .on_done = on_done,
                                 .waiter = {.on_done = on_job_done, .on_stall = on_job_stall}};
    return sender;
}

void file_sender_read(struct file_sender *sender)
{
    submit_job(sender);
}

void file_sender_send(struct file_sender *sender, struct connection *connection)
{
    int socket = connection_hand_to_pool(connection);
    if (socket < 0)
        return;
    sender->socket = socket;
    sender->connection = connection;
    submit_job(sender);
}

bool file_sender_is_sending(const struct file_sender *sender)
{
    return sender->uses_sendfile && job_is_running(&sender->job);
}

bool file_sender_cancel(struct file_sender *sender, file_sender_done_fn *on_cancelled)
{
    sender->on_done = on_cancelled;
    sender->waiter.on_stall = nullptr;
    return job_leave(&sender->waiter);
}
