#include "auth/auth_store.h"

#include "auth/auth_file_parser.h"
#include "base/arena.h"

#include <stdlib.h>
#include <xxhash.h>

struct account {
    struct hash_table_link by_user, by_digest;
    struct account_line line;              /* views of the table's copy of the file */
    struct digest_value credential_digest; /* empty until the password has been verified */
};

/* One version of the file. */
struct account_table {
    struct arena arena;
    struct account *items;
    size_t count;
    struct hash_table users, digests;
};

struct auth_store {
    struct hash_table_link link; /* the key is the bytes of the `resource` pointer */
    unsigned references;
    const struct secret_kind *kind;
    const struct shared_resource *resource;
    uint64_t version; /* of `resource`, when `table` was built */
    bool readable;
    struct account_table table;
};

static struct hash_table open_stores;
static char salt[16];

static account_line_fn *get_line_parser(const struct secret_kind *kind)
{
    return kind == &token_file_kind ? auth_file_parse_token : auth_file_parse_password;
}

static struct account *find_user(const struct account_table *table, struct str user)
{
    struct hash_table_link *link = hash_table_find(&table->users, user);
    return link ? CONTAINER_OF(link, struct account, by_user) : nullptr;
}

static bool set_credential_digest(struct account_table *table, struct account *account,
                                  const struct digest_value *credential_digest)
{
    if (hash_table_find(&table->digests, digest_get_bytes(credential_digest)))
        return true;
    if (account->credential_digest.size)
        hash_table_remove(&table->digests, &account->by_digest);
    account->credential_digest = *credential_digest;
    if (!hash_table_insert(&table->digests, &account->by_digest,
                           digest_get_bytes(&account->credential_digest)))
        account->credential_digest.size = 0;
    return account->credential_digest.size;
}

static bool add_account(struct account_table *table, struct account_line line,
                        struct error_message *error_message)
{
    if (find_user(table, line.user))
        return error_message_set(error_message, "an earlier line has the same user");
    struct account *account = &table->items[table->count];
    *account = (struct account){.line = line};
    if (line.user.length && !hash_table_insert(&table->users, &account->by_user, line.user)) {
        table->arena.failed = true; /* so that the table is rebuilt */
        return error_message_set(error_message, "out of memory");
    }
    table->count++;
    return true;
}

static size_t count_lines(struct str remainder)
{
    size_t count = 0;
    unsigned line_number = 0;
    for (struct str text; auth_file_read_line(&remainder, &text, &line_number);)
        count++;
    return count;
}

/* Skips invalid lines. Returns the number of the first, or 0. */
static unsigned parse_accounts(struct account_table *table, account_line_fn *parse,
                               struct str content, struct error_message *error_message)
{
    unsigned line_number = 0, first_invalid_line = 0;
    struct str remainder = arena_copy(&table->arena, content), text;
    table->items = arena_allocate(&table->arena, count_lines(remainder) * sizeof *table->items);
    while (table->items && auth_file_read_line(&remainder, &text, &line_number)) {
        struct error_message ignored_error,
            *line_error = first_invalid_line ? &ignored_error : error_message;
        struct account_line line;
        if (!(parse(text, &line, line_error) && add_account(table, line, line_error)) &&
            !first_invalid_line)
            first_invalid_line = line_number;
    }
    return first_invalid_line;
}

static void free_table(struct account_table *table)
{
    hash_table_free(&table->users);
    hash_table_free(&table->digests);
    arena_free(&table->arena);
}

static bool check_file(const struct secret *file, const struct str contents[],
                       struct error_message *error_message)
{
    struct account_table table = {};
    unsigned invalid_line =
        parse_accounts(&table, get_line_parser(file->kind), contents[0], error_message);
    free_table(&table);
    return !invalid_line || error_message_set(error_message, "%s:%u: %s", file->paths[0].data,
                                              invalid_line, error_message->text);
}

const struct secret_kind password_file_kind = {"passwords", .is_line_based = true,
                                               .check = check_file};
const struct secret_kind token_file_kind = {"tokens", .is_line_based = true, .check = check_file};

/* A token's digest is computed directly. A user whose hash is unchanged stays cached; otherwise
 * each edit of the file would make every client repeat its password check at once. */
static bool init_credential_digest(struct account_table *table, struct account *account,
                                   const struct account_table *old_table)
{
    struct digest_value credential_digest;
    if (!account->line.user.length)
        return auth_store_digest_credentials(account->line.secret, &credential_digest) &&
               set_credential_digest(table, account, &credential_digest);
    const struct account *old_account = find_user(old_table, account->line.user);
    if (old_account && old_account->credential_digest.size &&
        str_equal(old_account->line.secret, account->line.secret))
        return set_credential_digest(table, account, &old_account->credential_digest);
    return true;
}

bool auth_store_refresh(struct auth_store *store)
{
    if (store->version == store->resource->version)
        return store->readable;
    struct account_table table = {};
    struct str contents[SECRET_MAX_FILES];
    struct error_message logged_by_supervisor;
    store->readable = secret_split_contents(store->resource->bytes, contents);
    if (store->readable)
        parse_accounts(&table, get_line_parser(store->kind), contents[0], &logged_by_supervisor);
    bool complete = !table.arena.failed;
    for (size_t index = 0; index < table.count; index++)
        complete &= init_credential_digest(&table, &table.items[index], &store->table);
    free_table(&store->table);
    store->table = table;
    store->version = complete ? store->resource->version : 0;
    return store->readable && complete;
}

static struct str make_resource_key(const struct shared_resource *const *resource)
{
    return (struct str){(const char *)resource, sizeof(struct shared_resource *)};
}

struct auth_store *auth_store_open(const struct secret *file, struct error_message *error_message)
{
    const struct shared_resource *resource = secret_get_resource(file);
    struct hash_table_link *link = hash_table_find(&open_stores, make_resource_key(&resource));
    if (link) {
        struct auth_store *store = CONTAINER_OF(link, struct auth_store, link);
        store->references++;
        return store;
    }
    if (!digests_init(error_message))
        return nullptr;
    if (open_stores.count == 0)
        arc4random_buf(salt, sizeof salt);
    struct auth_store *store = resource ? malloc(sizeof *store) : nullptr;
    if (store)
        *store = (struct auth_store){.references = 1, .kind = file->kind, .resource = resource};
    if (!store ||
        !hash_table_insert(&open_stores, &store->link, make_resource_key(&store->resource))) {
        free(store);
        error_message_set(error_message, "out of memory");
        return nullptr;
    }
    auth_store_refresh(store);
    return store;
}

void auth_store_close(struct auth_store *store)
{
    if (!store || --store->references > 0)
        return;
    hash_table_remove(&open_stores, &store->link);
    if (open_stores.count == 0)
        hash_table_free(&open_stores);
    free_table(&store->table);
    free(store);
}

bool auth_store_digest_credentials(struct str credentials, struct digest_value *credential_digest)
{
    struct digest digest;
    bool started = digest_start(&digest, DIGEST_SHA256);
    if (started) {
        digest_update(&digest, (struct str){salt, sizeof salt});
        digest_update(&digest, credentials);
        *credential_digest = digest_finish(&digest);
    }
    digest_free(&digest);
    return started;
}

struct str auth_store_find_user(const struct auth_store *store,
                                const struct digest_value *credential_digest)
{
    struct hash_table_link *link =
        hash_table_find(&store->table.digests, digest_get_bytes(credential_digest));
    return link ? CONTAINER_OF(link, struct account, by_digest)->line.user : (struct str){};
}

/* The seed is common to all workers and unknown to clients. */
struct str auth_store_get_hash(const struct auth_store *store, struct str user, bool *exists)
{
    const struct account_table *table = &store->table;
    const struct account *account = find_user(table, user);
    *exists = account != nullptr;
    if (table->count == 0)
        return (struct str){};
    struct str secret = table->items[0].line.secret;
    uint64_t seed = XXH3_64bits(secret.data, secret.length);
    size_t decoy_index = XXH3_64bits_withSeed(user.data, user.length, seed) % table->count;
    return (account ? account : &table->items[decoy_index])->line.secret;
}

void auth_store_cache_credentials(struct auth_store *store, struct str user, struct str hash,
                                  const struct digest_value *credential_digest)
{
    struct account *account = find_user(&store->table, user);
    if (account && str_equal(account->line.secret, hash))
        set_credential_digest(&store->table, account, credential_digest);
}
