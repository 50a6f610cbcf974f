#include "files/writeback.h"

#include "files/file_stat.h"
#include "files/resolve.h"
#include "net/connection.h"

#include <unistd.h>

static struct {
    struct job job;
    bool is_submitted;
    uint64_t offset;
    char path[PATH_MAX];
} writeback = {.job.background = true};

static bool flush_slice(struct job *)
{
    int descriptor = resolve_reopen(writeback.path);
    if (descriptor < 0)
        return false;
    struct file_stat metadata;
    bool has_more = file_stat_from_descriptor(descriptor, &metadata) == 0 &&
                    !file_stat_flush_mappings(descriptor, &metadata, &writeback.offset);
    close(descriptor);
    return has_more && !connections_are_draining();
}

static void on_done(struct job *)
{
    writeback.is_submitted = false;
}

void writeback_start(struct work_queue *work_queue, const char *path)
{
    static const struct job_kind kind = {.work = flush_slice, .release = on_done};
    if (writeback.is_submitted)
        return;
    writeback.is_submitted = true;
    writeback.offset = 0;
    *str_copy_to(writeback.path, str_from(path)) = '\0';
    work_queue_submit(work_queue, &writeback.job, &kind);
}
