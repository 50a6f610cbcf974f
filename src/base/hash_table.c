#include "base/hash_table.h"

#include <stdlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t seed;

[[gnu::constructor]] static void choose_seed(void)
{
    arc4random_buf(&seed, sizeof seed);
}

static struct hash_table_link **get_bucket(const struct hash_table *table, uint64_t hash)
{
    return &table->buckets[hash & (table->bucket_count - 1)];
}

static void add_to_bucket(struct hash_table *table, struct hash_table_link *link)
{
    struct hash_table_link **bucket = get_bucket(table, link->hash);
    link->next = *bucket;
    *bucket = link;
}

/* Failure only leaves the chains longer. */
static void grow_table(struct hash_table *table)
{
    struct hash_table larger = {.count = table->count};
    larger.bucket_count = table->bucket_count ? 2 * table->bucket_count : 16;
    larger.buckets = calloc(larger.bucket_count, sizeof(struct hash_table_link *));
    if (!larger.buckets)
        return;
    for (size_t index = 0; index < table->bucket_count; index++)
        for (struct hash_table_link *link = table->buckets[index], *next; link; link = next) {
            next = link->next;
            add_to_bucket(&larger, link);
        }
    free(table->buckets);
    *table = larger;
}

struct hash_table_link *hash_table_find(const struct hash_table *table, struct str key)
{
    if (table->count == 0)
        return nullptr;
    uint64_t hash = XXH3_64bits_withSeed(key.data, key.length, seed);
    struct hash_table_link *link = *get_bucket(table, hash);
    while (link && !(link->hash == hash && str_equal(link->key, key)))
        link = link->next;
    return link;
}

bool hash_table_insert(struct hash_table *table, struct hash_table_link *link, struct str key)
{
    if (table->count >= table->bucket_count)
        grow_table(table);
    if (!table->buckets)
        return false;
    link->key = key;
    link->hash = XXH3_64bits_withSeed(key.data, key.length, seed);
    add_to_bucket(table, link);
    table->count++;
    return true;
}

void hash_table_remove(struct hash_table *table, struct hash_table_link *link)
{
    struct hash_table_link **slot = get_bucket(table, link->hash);
    while (*slot != link)
        slot = &(*slot)->next;
    *slot = link->next;
    table->count--;
}

void hash_table_free(struct hash_table *table)
{
    free(table->buckets);
    *table = (struct hash_table){};
}
