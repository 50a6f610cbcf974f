/* `service = sha256`. */
#include "base/double_buffer.h"
#include "codec/digest.h"
#include "event/work_queue.h"
#include "tcp/session.h"

#include <stdlib.h>

struct hash_session {
    struct session session;
    struct digest digest;
    struct double_buffer input;
    struct job job;
    struct waiter waiter;
    bool failed, ended;
};

static void free_session(struct hash_session *hash_session)
{
    digest_free(&hash_session->digest);
    double_buffer_free(&hash_session->input);
    free(hash_session);
}

static void end_session(struct hash_session *hash_session, enum metric_TCP_OUTCOMES_variant outcome)
{
    session_end(&hash_session->session, outcome);
    hash_session->ended = true;
    if (job_leave(&hash_session->waiter))
        free_session(hash_session);
}

static bool hash_slice(struct job *job)
{
    struct hash_session *hash_session = CONTAINER_OF(job, struct hash_session, job);
    digest_update(&hash_session->digest, buffer_get_view(&hash_session->input.working));
    return false;
}

static void on_hashed(struct waiter *waiter, struct job *job)
{
    struct hash_session *hash_session = CONTAINER_OF(waiter, struct hash_session, waiter);
    if (hash_session->ended) {
        free_session(hash_session);
        return;
    }
    hash_session->failed = !job_is_completed(job);
    hash_session->input.busy = false;
    connection_schedule(hash_session->session.client);
}

static bool consume_input(struct hash_session *hash_session)
{
    static const struct job_kind kind = {.work = hash_slice};
    struct connection *client = hash_session->session.client;
    if (!double_buffer_add(&hash_session->input, client->input, connection_has_input_ended(client)))
        return false;
    if (client->input.length)
        session_count_bytes(&hash_session->session, METRIC_TCP_BYTES_received,
                            client->input.length);
    connection_consume(client, client->input.length);
    if (double_buffer_swap(&hash_session->input)) {
        if (!work_queue_submit(work_queue_get_compute(), &hash_session->job, &kind))
            return false;
        job_join(&hash_session->job, &hash_session->waiter);
    }
    client->owner_usage.bytes = double_buffer_get_memory(&hash_session->input);
    return true;
}

static void send_digest(struct hash_session *hash_session)
{
    struct digest_value value = digest_finish(&hash_session->digest);
    char line[2 * DIGEST_MAXIMUM_SIZE + 1];
    size_t length = str_format_hex(line, value.bytes, value.size).length;
    line[length++] = '\n';
    connection_write(hash_session->session.client, (struct str){line, length});
    session_count_bytes(&hash_session->session, METRIC_TCP_BYTES_sent, length);
    end_session(hash_session, METRIC_TCP_OUTCOMES_closed);
}

static void on_ready(struct connection *client)
{
    struct hash_session *hash_session = client->owner;
    enum metric_TCP_OUTCOMES_variant outcome;

    if (session_should_end(&hash_session->session, &outcome))
        end_session(hash_session, outcome);
    else if (hash_session->failed || !consume_input(hash_session))
        end_session(hash_session, METRIC_TCP_OUTCOMES_busy);
    else if (double_buffer_is_finished(&hash_session->input))
        send_digest(hash_session);
    else
        client->read_size =
            double_buffer_has_capacity(&hash_session->input) ? CONNECTION_BULK_READ : 0;
}

static void on_start(struct connection *client)
{
    struct hash_session *hash_session = client->owner;
    hash_session->failed = !digest_start(&hash_session->digest, DIGEST_SHA256);
    hash_session->waiter.on_done = on_hashed;
    client->on_ready = on_ready;
    on_ready(client);
}

const struct session_kind sha256_kind = {sizeof(struct hash_session), on_start};
