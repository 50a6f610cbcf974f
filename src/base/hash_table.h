/* An intrusive hash table keyed by bytes; a zeroed one is empty. The caller owns items and keys.
 * The hash is seeded randomly in each process, since clients choose many of the keys. */
#pragma once

#include "base/str.h"

struct hash_table_link {
    struct hash_table_link *next;
    uint64_t hash;
    struct str key;
};

struct hash_table {
    struct hash_table_link **buckets;
    size_t bucket_count, count;
};

struct hash_table_link *hash_table_find(const struct hash_table *table, struct str key);

/* `key` must outlive the item's membership and must not be in the table. Returns false if
 * allocation fails. */
[[nodiscard]] bool hash_table_insert(struct hash_table *table, struct hash_table_link *link,
                                     struct str key);

void hash_table_remove(struct hash_table *table, struct hash_table_link *link);

/* Frees the buckets only. */
void hash_table_free(struct hash_table *table);
