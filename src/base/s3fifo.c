#include "base/s3fifo.h"

#include <assert.h>
#include <stdlib.h>

static constexpr uint64_t SMALL_QUEUE_DIVISOR = 10;
static constexpr size_t MIN_GHOST_CAPACITY = 64;

struct s3fifo_ghost {
    uint32_t fingerprint;
    uint32_t sequence; /* `ghost_sequence` at its eviction */
};

void s3fifo_init(struct s3fifo *policy)
{
    *policy = (struct s3fifo){};
    list_init(&policy->small.nodes);
    list_init(&policy->main.nodes);
}

void s3fifo_clear_history(struct s3fifo *policy)
{
    free(policy->ghosts);
    policy->ghosts = nullptr;
    policy->ghost_capacity = 0;
}

static struct s3fifo_ghost *get_ghost(const struct s3fifo *policy, uint32_t fingerprint)
{
    return &policy->ghosts[fingerprint & (policy->ghost_capacity - 1)];
}

/* A collision, a resize or a failed allocation loses ghosts, which only lowers the hit ratio. */
static void add_ghost(struct s3fifo *policy, uint32_t fingerprint)
{
    if (policy->ghost_capacity <= 2 * policy->count) {
        size_t capacity = MIN_GHOST_CAPACITY;
        while (capacity <= 2 * policy->count)
            capacity *= 2;
        s3fifo_clear_history(policy);
        if (!(policy->ghosts = calloc(capacity, sizeof *policy->ghosts)))
            return;
        policy->ghost_capacity = capacity;
    }
    *get_ghost(policy, fingerprint) = (struct s3fifo_ghost){fingerprint, ++policy->ghost_sequence};
}

static bool has_ghost(const struct s3fifo *policy, uint32_t fingerprint)
{
    if (!policy->ghosts)
        return false;
    const struct s3fifo_ghost *ghost = get_ghost(policy, fingerprint);
    return ghost->fingerprint == fingerprint &&
           policy->ghost_sequence - ghost->sequence <= policy->count;
}

static struct s3fifo_queue *get_queue(struct s3fifo *policy, const struct s3fifo_node *node)
{
    return node->is_in_main_queue ? &policy->main : &policy->small;
}

static void append_node(struct s3fifo *policy, struct s3fifo_node *node)
{
    struct s3fifo_queue *queue = get_queue(policy, node);
    list_append(&queue->nodes, &node->link);
    queue->size += node->size;
    policy->count++;
}

/* Until the cache is full, the overflow of the small queue fills the main queue. Otherwise a loop
 * over more keys than fit would never get an entry there, and would have no hits. */
void s3fifo_insert(struct s3fifo *policy, struct s3fifo_node *node, uint64_t hash, uint64_t size,
                   uint64_t capacity)
{
    assert(!list_is_linked(&node->link));
    bool is_filling = policy->small.size >= capacity / SMALL_QUEUE_DIVISOR &&
                      s3fifo_get_size(policy) + size <= capacity;
    *node = (struct s3fifo_node){.size = size, .fingerprint = (uint32_t)hash};
    node->is_in_main_queue = is_filling || has_ghost(policy, node->fingerprint);
    append_node(policy, node);
}

void s3fifo_grow(struct s3fifo *policy, struct s3fifo_node *node, uint64_t size)
{
    assert(list_is_linked(&node->link));
    node->size += size;
    get_queue(policy, node)->size += size;
}

void s3fifo_remove(struct s3fifo *policy, struct s3fifo_node *node)
{
    if (!list_is_linked(&node->link))
        return;
    list_remove(&node->link);
    get_queue(policy, node)->size -= node->size;
    policy->count--;
}

static struct s3fifo_queue *select_queue(struct s3fifo *policy)
{
    bool is_small_full = policy->small.size > s3fifo_get_size(policy) / SMALL_QUEUE_DIVISOR;
    return is_small_full || list_is_empty(&policy->main.nodes) ? &policy->small : &policy->main;
}

struct s3fifo_node *s3fifo_evict(struct s3fifo *policy)
{
    while (policy->count > 0) {
        struct s3fifo_node *node =
            CONTAINER_OF(select_queue(policy)->nodes.next, struct s3fifo_node, link);
        s3fifo_remove(policy, node);
        if (node->frequency == 0) {
            if (!node->is_in_main_queue)
                add_ghost(policy, node->fingerprint);
            return node;
        }
        node->frequency = node->is_in_main_queue ? node->frequency - 1 : 0;
        node->is_in_main_queue = true;
        append_node(policy, node);
    }
    return nullptr;
}
