#include "auth/auth_basic.h"

#include <crypt.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static constexpr size_t CREDENTIALS_LIMIT =
    1024; /* in base64; libcrypt accepts passwords of up to 511 bytes */
static constexpr size_t CHECKS_PER_CLIENT = 4;
static constexpr size_t CHECK_LIMIT = 1024;
static constexpr uint64_t PENALTY_MS = 2000;
static constexpr int PENALTY_NICE_INCREMENT = 10;

struct candidate {
    struct auth_store *store;
    bool user_exists, matched;
    char hash[CRYPT_OUTPUT_SIZE];
};

struct password_check {
    struct job job;
    struct list link;
    uint64_t client;
    struct digest_value credential_digest;
    struct candidate candidates[AUTH_ATTEMPT_STORE_COUNT];
    bool passed, has_hash_error;
    const char *password;
    char user[CREDENTIALS_LIMIT]; /* the password follows */
};

static struct list pending_checks = LIST_INITIALIZER(pending_checks);
static struct work_queue normal_queue, penalty_queue;
/* Indexed by client key. A collision only lowers another client's priority. */
static uint64_t penalty_expiries_ms[1024];

void auth_basic_init(void)
{
    if (normal_queue.limit)
        return;
    work_queue_open(&normal_queue, STR("passwords"));
    work_queue_limit_threads(&normal_queue, MAX(work_queue_get_compute()->limit / 2, 1));
    work_queue_open(&penalty_queue, STR("passwords after a wrong one"));
    work_queue_limit_threads(&penalty_queue, 1);
}

static uint64_t *get_penalty_expiry(uint64_t client)
{
    return &penalty_expiries_ms[client % COUNT_OF(penalty_expiries_ms)];
}

/* yescrypt allocates megabytes, which can fail. ERANGE means that the password is too long. */
static bool verify_password(struct password_check *check, const char *hash)
{
    struct crypt_data data = {};
    const char *result = crypt_rn(check->password, hash, &data, sizeof data);
    check->has_hash_error |= !result && errno != ERANGE;
    bool is_equal = result && CRYPTO_memcmp(result, hash, strlen(hash) + 1) == 0;
    explicit_bzero(&data, sizeof data);
    return is_equal;
}

static void verify_candidates(struct password_check *check)
{
    for (size_t index = 0; index < AUTH_ATTEMPT_STORE_COUNT && !check->passed; index++) {
        struct candidate *candidate = &check->candidates[index];
        candidate->matched = *candidate->hash && verify_password(check, candidate->hash);
        check->passed = candidate->matched &= candidate->user_exists;
    }
}

static void *verify_at_low_priority(void *check)
{
    setpriority(PRIO_PROCESS, gettid(),
                getpriority(PRIO_PROCESS, gettid()) + PENALTY_NICE_INCREMENT);
    verify_candidates(check);
    return nullptr;
}

/* An unprivileged thread cannot raise its priority again, so a penalized check runs on a temporary
 * thread. */
static bool run_check(struct job *job)
{
    struct password_check *check = CONTAINER_OF(job, struct password_check, job);
    pthread_t thread;
    if (job->work_queue == &penalty_queue &&
        pthread_create(&thread, nullptr, verify_at_low_priority, check) == 0)
        pthread_join(thread, nullptr);
    else
        verify_candidates(check);
    return false;
}

static void on_check_finished(struct job *job)
{
    struct password_check *check = CONTAINER_OF(job, struct password_check, job);
    list_remove(&check->link);
    if (job_is_completed(job) && !check->passed && !check->has_hash_error)
        *get_penalty_expiry(check->client) = uv_now(uv_default_loop()) + PENALTY_MS;
    for (struct candidate *candidate = check->candidates;
         candidate < check->candidates + AUTH_ATTEMPT_STORE_COUNT; candidate++)
        if (candidate->matched)
            auth_store_cache_credentials(candidate->store, str_from(check->user),
                                         str_from(candidate->hash), &check->credential_digest);
}

static void free_check(struct password_check *check)
{
    explicit_bzero(check->user, sizeof check->user);
    free(check);
}

static void on_check_released(struct job *job)
{
    free_check(CONTAINER_OF(job, struct password_check, job));
}

/* RFC 7617. The decoder counts the padding as bytes, which are zero. */
static bool decode_credentials(struct password_check *check, struct str text)
{
    if (text.length > CREDENTIALS_LIMIT)
        return false;
    int size = EVP_DecodeBlock((uint8_t *)check->user, (const uint8_t *)text.data, text.length);
    size -= str_ends_with(text, STR("=")) + str_ends_with(text, STR("=="));
    char *colon = strchr(check->user, ':');
    if (!colon || (int)strlen(check->user) != size)
        return false;
    *colon = '\0';
    check->password = colon + 1;
    return true;
}

/* Returns the pending check of the same client that `check` must wait for, or nullptr. */
static struct password_check *find_predecessor(const struct password_check *check,
                                               size_t *check_count)
{
    size_t client_check_count = 0;
    struct password_check *oldest = nullptr;
    list_for_each (struct password_check, other, &pending_checks, link) {
        ++*check_count;
        if (other->client != check->client)
            continue;
        if (strcmp(other->user, check->user) == 0)
            return other;
        if (client_check_count++ == 0)
            oldest = other;
    }
    return client_check_count >= CHECKS_PER_CLIENT ? oldest : nullptr;
}

static bool submit_check(struct password_check *check, const struct auth_attempt *attempt)
{
    static const struct job_kind kind = {run_check, on_check_finished, on_check_released};
    check->credential_digest = attempt->credential_digest;
    for (size_t index = 0; index < AUTH_ATTEMPT_STORE_COUNT; index++) {
        struct candidate *candidate = &check->candidates[index];
        if ((candidate->store = attempt->stores[index]))
            str_copy_to(candidate->hash,
                        auth_store_get_hash(candidate->store, str_from(check->user),
                                            &candidate->user_exists));
    }
    bool is_penalized = uv_now(uv_default_loop()) < *get_penalty_expiry(check->client);
    if (!work_queue_submit(is_penalized ? &penalty_queue : &normal_queue, &check->job, &kind))
        return false;
    list_append(&pending_checks, &check->link);
    return true;
}

struct job *auth_basic_start_check(const struct auth_attempt *attempt, int *status)
{
    struct password_check *check = calloc(1, sizeof *check), *predecessor = nullptr;
    size_t check_count = 0;
    *status = 503;
    if (!check)
        return nullptr;
    check->client = attempt->client;
    if (!decode_credentials(check, attempt->credentials))
        *status = 401;
    else if (!(predecessor = find_predecessor(check, &check_count)) && check_count < CHECK_LIMIT &&
             submit_check(check, attempt))
        return &check->job;
    free_check(check);
    return predecessor ? &predecessor->job : nullptr;
}

int auth_basic_get_failure_status(const struct auth_attempt *attempt, struct job *job)
{
    const struct password_check *check = CONTAINER_OF(job, struct password_check, job);
    for (size_t index = 0; index < AUTH_ATTEMPT_STORE_COUNT; index++)
        if (check->candidates[index].store != attempt->stores[index])
            return 0;
    if (check->passed || !str_equal(digest_get_bytes(&check->credential_digest),
                                    digest_get_bytes(&attempt->credential_digest)))
        return 0;
    return check->has_hash_error ? 503 : 401;
}
