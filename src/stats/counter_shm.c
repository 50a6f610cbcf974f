#include "stats/counter_shm.h"

#include "base/shared_resource.h"

#include <sys/mman.h>
#include <time.h>

/* Only pages that were claimed use memory. */
static constexpr size_t PAGE_COUNT = 16384;
static constexpr size_t PAGE_WORDS = 2047;

struct record_header {
    uint32_t key_length;
    uint16_t type, width;
};

/* Each record is a header, its values and its key, in whole words. */
struct page {
    _Atomic uint64_t used;
    struct counter words[PAGE_WORDS];
};

/* A change to this layout needs a new name for the shared resource. */
static struct shared_counters {
    _Atomic uint32_t changes, pages_touched;
    uint64_t creation_time, peak_counter_count;
    _Atomic pid_t owners[PAGE_COUNT];
    alignas(4 * KIB) struct page pages[PAGE_COUNT];
} *shared;

bool counter_shm_map(void)
{
    if (!(shared = shared_resource_map(STR("counters 1"), sizeof *shared)))
        return false;
    madvise(shared, sizeof *shared, MADV_DONTDUMP); /* a core dump would fill in every page */
    if (!shared->creation_time)
        shared->creation_time = time(nullptr);
    return true;
}

static size_t get_touched_page_count(void)
{
    size_t count = shared ? shared->pages_touched : 0;
    return MIN(count, PAGE_COUNT);
}

static struct page *claim_page(pid_t owner)
{
    for (uint32_t index = 0; shared && index < PAGE_COUNT; index++) {
        _Atomic pid_t *slot = &shared->owners[index];
        if (*slot || !atomic_compare_exchange_strong(slot, &(pid_t){}, owner))
            continue;
        for (uint32_t touched = shared->pages_touched; touched <= index;)
            atomic_compare_exchange_weak(&shared->pages_touched, &touched, index + 1);
        return &shared->pages[index];
    }
    return nullptr;
}

static size_t get_word_count(struct record_header header)
{
    return 1 + header.width + howmany((uint64_t)header.key_length, sizeof(struct counter));
}

static struct record get_record_at(struct counter *start, struct record_header header)
{
    struct str key = {(char *)(start + 1 + header.width), header.key_length};
    return (struct record){key, header.type, header.width, start + 1};
}

bool counter_shm_append(struct counter_shm_writer *writer, struct record *record)
{
    struct record_header header = {record->key.length, record->type, record->width};
    uint64_t used = writer->page ? writer->page->used : 0;
    if (!writer->page || used > PAGE_WORDS - get_word_count(header)) {
        used = 0;
        if (!(writer->page = claim_page(writer->owner)))
            return false;
    }
    struct counter *start = &writer->page->words[used];
    struct record copy = get_record_at(start, header);
    memcpy((void *)start, &header, sizeof header);
    for (size_t index = 0; index < copy.width; index++)
        counter_set(&copy.values[index], record->values ? counter_get(&record->values[index]) : 0);
    str_copy_to((char *)copy.key.data, record->key);
    writer->page->used = used + get_word_count(header);
    *record = copy;
    return true;
}

static bool is_valid_header(struct record_header header)
{
    return header.key_length >= sizeof(uint64_t) && header.key_length <= COUNTER_SHM_KEY_LIMIT &&
           header.width <= METRIC_WIDTH_LIMIT;
}

static void visit_page(struct page *page, void (*visit)(const struct record *, void *),
                       void *context)
{
    uint64_t used = page->used;
    for (size_t offset = 0; offset < used && used <= PAGE_WORDS;) {
        struct counter *start = &page->words[offset];
        struct record_header header;
        memcpy(&header, &(uint64_t){counter_get(start)}, sizeof header);
        offset += get_word_count(header);
        if (!is_valid_header(header) || offset > used)
            return;
        struct record record = get_record_at(start, header);
        visit(&record, context);
    }
}

void counter_shm_visit(pid_t owner, void (*visit)(const struct record *, void *), void *context)
{
    for (size_t index = 0; index < get_touched_page_count(); index++)
        if (owner == COUNTER_SHM_ALL_PROCESSES || shared->owners[index] == owner)
            visit_page(&shared->pages[index], visit, context);
}

void counter_shm_begin_change(void)
{
    shared->changes |= 1;
    atomic_thread_fence(memory_order_release);
}

void counter_shm_release(pid_t owner)
{
    for (size_t index = 0; index < get_touched_page_count(); index++)
        if (shared->owners[index] == owner) {
            shared->pages[index].used = 0;
            shared->owners[index] = 0;
        }
}

void counter_shm_end_change(void)
{
    shared->changes++;
}

uint32_t counter_shm_get_sequence(void)
{
    atomic_thread_fence(memory_order_acquire);
    return shared->changes;
}

size_t counter_shm_update_peak_count(size_t count)
{
    return shared->peak_counter_count = MAX(shared->peak_counter_count, count);
}

uint64_t counter_shm_get_creation_time(void)
{
    return shared->creation_time;
}
