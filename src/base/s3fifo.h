/* The S3-FIFO cache eviction policy, for entries of any size. It only orders entries: the caller
 * indexes and frees them, and decides when to evict. Not thread-safe.
 *
 * A new entry joins the small queue, which has a tenth of the bytes. On leaving that queue it moves
 * to the main queue if it had a hit. Otherwise it is evicted, and its hash joins the ghost queue,
 * from which a later insertion goes directly to the main queue. A scan therefore replaces only the
 * small queue. The main queue reinserts an entry once for each hit, up to three times. */
#pragma once

#include "base/list.h"

#include <stdint.h>

static constexpr uint8_t S3FIFO_MAX_FREQUENCY = 3;

/* Embed it, zeroed, in each entry. */
struct s3fifo_node {
    struct list link;
    uint64_t size;
    uint32_t fingerprint;
    uint8_t frequency;
    bool is_in_main_queue;
};

struct s3fifo_queue {
    struct list nodes; /* oldest first */
    uint64_t size;
};

struct s3fifo {
    struct s3fifo_queue small, main;
    size_t count;

    /* The ghost queue: a direct-mapped table of the last `count` evictions from `small`. */
    struct s3fifo_ghost *ghosts;
    size_t ghost_capacity;
    uint32_t ghost_sequence;
};

void s3fifo_init(struct s3fifo *policy);

/* Empties the ghost queue and frees its memory. The policy remains usable. */
void s3fifo_clear_history(struct s3fifo *policy);

/* `hash` is a well-mixed hash of the entry's key. `capacity` is the cache's current limit, in the
 * unit of `size`. The insertion may exceed it: the caller then evicts. */
void s3fifo_insert(struct s3fifo *policy, struct s3fifo_node *node, uint64_t hash, uint64_t size,
                   uint64_t capacity);

/* Adds `size` to the size of an inserted entry. */
void s3fifo_grow(struct s3fifo *policy, struct s3fifo_node *node, uint64_t size);

/* Has no effect on a node that is not inserted, such as an evicted one. */
void s3fifo_remove(struct s3fifo *policy, struct s3fifo_node *node);

/* Removes and returns the next victim, or returns nullptr if the policy has no entries. */
[[nodiscard]] struct s3fifo_node *s3fifo_evict(struct s3fifo *policy);

static inline void s3fifo_record_hit(struct s3fifo_node *node)
{
    node->frequency += node->frequency < S3FIFO_MAX_FREQUENCY;
}

static inline uint64_t s3fifo_get_size(const struct s3fifo *policy)
{
    return policy->small.size + policy->main.size;
}
