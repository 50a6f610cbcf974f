#include "files/memfd_body.h"

#include "event/work_queue.h"

#include <fcntl.h>
#include <linux/mman.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Every body is an extent of one sparse memfd, so together they cost one descriptor. An extent is
 * never reused, and freeing it drops whole pages, including huge pages, without clearing them: a
 * socket that still references a page sends the correct bytes. */
static constexpr size_t EXTENT_ALIGNMENT = 2 * MIB;

static int memfd = -1;
static bool is_shut_down;
static _Atomic off_t next_offset = EXTENT_ALIGNMENT;

struct free_job {
    struct job job;
    struct cached_body body;
};

void memfd_body_init(void)
{
    memfd = memfd_create("reactord cache", MFD_CLOEXEC);
}

void memfd_body_shut_down(void)
{
    is_shut_down = true;
}

static off_t get_extent_size(size_t length)
{
    return roundup((off_t)length, EXTENT_ALIGNMENT);
}

/* Huge pages require a mapping that is aligned to their size. */
static char *map_aligned(off_t offset, size_t length)
{
    size_t span = length + EXTENT_ALIGNMENT, used = roundup(length, (size_t)getpagesize());
    char *area = mmap(nullptr, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED)
        return nullptr;
    size_t padding = -(uintptr_t)area % EXTENT_ALIGNMENT;
    char *data =
        mmap(area + padding, used, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memfd, offset);
    if (data == MAP_FAILED) {
        munmap(area, span);
        return nullptr;
    }
    munmap(area, padding);
    munmap(data + used, EXTENT_ALIGNMENT - padding);
    return data;
}

/* sendfile has a cost for each page, so with small pages it is a third slower than from the page
 * cache. MADV_COLLAPSE may fail, which is harmless. It collapses only ranges that have an allocated
 * page and are inside the file. */
static void prefer_huge_pages(char *data, off_t offset, size_t length)
{
    size_t aligned_length = length - length % EXTENT_ALIGNMENT;
    for (size_t end = EXTENT_ALIGNMENT; end <= aligned_length; end += EXTENT_ALIGNMENT)
        fallocate(memfd, 0, offset + (off_t)end - 1, 1);
    if (aligned_length)
        madvise(data, aligned_length, MADV_COLLAPSE);
}

bool memfd_body_create(struct cached_body *body, size_t length)
{
    off_t offset = atomic_fetch_add(&next_offset, get_extent_size(length));
    *body = (struct cached_body){map_aligned(offset, length), length, offset};
    if (body->data)
        prefer_huge_pages(body->data, offset, length);
    if (!body->data || fallocate(memfd, 0, offset, (off_t)length) != 0) {
        memfd_body_free(body);
        return false;
    }
    madvise(body->data, length, MADV_POPULATE_WRITE);
    return true;
}

void memfd_body_free(struct cached_body *body)
{
    if (!body->offset)
        return;
    if (body->data)
        munmap(body->data, body->length);
    fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, body->offset,
              get_extent_size(body->length));
    *body = (struct cached_body){.length = body->length};
}

static bool run_free_job(struct job *job)
{
    memfd_body_free(&CONTAINER_OF(job, struct free_job, job)->body);
    return false;
}

static void release_free_job(struct job *job)
{
    free(CONTAINER_OF(job, struct free_job, job));
}

void memfd_body_free_async(struct cached_body *body)
{
    static const struct job_kind kind = {.work = run_free_job, .release = release_free_job};
    struct free_job *free_job = body->offset && !is_shut_down ? malloc(sizeof *free_job) : nullptr;
    if (!free_job) {
        memfd_body_free(body);
        return;
    }
    *free_job = (struct free_job){.job.background = true, .body = *body};
    work_queue_submit(work_queue_get_compute(), &free_job->job, &kind);
}

struct chunk cached_body_get_chunk(const struct cached_body *body, size_t start, size_t length)
{
    struct str bytes = {body->data + start, length};
    if (body->offset && length >= MEMFD_BODY_MIN_SIZE)
        return chunk_from_memfd(bytes, memfd, body->offset + (off_t)start);
    return chunk_from_memory(bytes);
}
