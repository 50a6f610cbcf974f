#include "tcp/session_counter.h"

#include "base/shared_resource.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

/* A change to the layout needs a new name. */
#define RESOURCE_NAME STR("tcp sessions 1")

/* All counters of a section are in one bucket. Only pages that are used take memory. */
static constexpr size_t BUCKET_COUNT = 256;
static constexpr uint32_t SLOT_COUNT = 4096;

struct session_counter {
    _Atomic uint64_t key; /* the hash of the section's name */
    _Atomic pid_t owner;  /* 0 if the slot is free, in which case `count` is 0 */
    _Atomic uint32_t count;
};

static struct counter_table {
    _Atomic uint32_t used_counts[BUCKET_COUNT]; /* the high-water mark of each bucket */
    struct session_counter slots[BUCKET_COUNT][SLOT_COUNT];
} *table;

bool session_counters_map(struct error_message *error_message)
{
    if (table)
        return true;
    if (!(table = shared_resource_map(RESOURCE_NAME, sizeof *table)))
        return error_message_set(error_message, "cannot map the [tcp] session counters: %s",
                                 strerror(errno));
    madvise(table, sizeof *table, MADV_DONTDUMP); /* a core dump would allocate every page */
    return true;
}

/* The value is clamped because workers can write it, and the supervisor reads it. */
static uint32_t get_used_count(size_t bucket)
{
    uint32_t count = table->used_counts[bucket];
    return MIN(count, SLOT_COUNT);
}

/* The high-water mark is raised first, so that the supervisor finds every slot that has an owner.
 */
struct session_counter *session_counter_open(struct str name, struct error_message *error_message)
{
    if (!session_counters_map(error_message))
        return nullptr;
    uint64_t key = XXH3_64bits(name.data, name.length);
    size_t bucket = key % BUCKET_COUNT;
    pid_t process = getpid();
    for (uint32_t index = 0; index < SLOT_COUNT; index++) {
        struct session_counter *slot = &table->slots[bucket][index];
        atomic_compare_exchange_strong(&table->used_counts[bucket], &(uint32_t){index}, index + 1);
        if (atomic_compare_exchange_strong(&slot->owner, &(pid_t){}, process)) {
            slot->key = key;
            return slot;
        }
    }
    error_message_set(error_message,
                      "cannot open a session counter for [tcp %.*s]: all %u are in use",
                      STR_PRINTED(name), SLOT_COUNT);
    return nullptr;
}

/* Each worker increments its count before it reads the others, so two that race for the last
 * session may both reject, but never both accept. */
bool session_counter_acquire(struct session_counter *counter, uint64_t limit)
{
    counter->count++;
    if (limit == 0)
        return true;
    uint64_t key = counter->key, total = 0;
    size_t bucket = key % BUCKET_COUNT;
    for (uint32_t index = 0, used_count = get_used_count(bucket); index < used_count; index++)
        if (table->slots[bucket][index].key == key)
            total += table->slots[bucket][index].count;
    if (total > limit)
        session_counter_release(counter);
    return total <= limit;
}

void session_counter_release(struct session_counter *counter)
{
    counter->count--;
}

/* After an upgrade, the supervisor may have the resource without having mapped it. */
void session_counters_clear_worker(pid_t worker)
{
    if (!shared_resource_find(RESOURCE_NAME) || !session_counters_map(&(struct error_message){}))
        return;
    for (size_t bucket = 0; bucket < BUCKET_COUNT; bucket++)
        for (uint32_t index = 0; index < get_used_count(bucket); index++) {
            struct session_counter *slot = &table->slots[bucket][index];
            if (slot->owner == worker) {
                slot->count = 0;
                slot->owner = 0;
            }
        }
}
