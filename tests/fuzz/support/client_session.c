#include "client_session.h"

#include "harness.h"
#include "net/connection.h"
#include "site.h"

#include <poll.h>
#include <unistd.h>

static constexpr size_t BACKEND_CONNECTION_LIMIT = 256;
static constexpr size_t OUTPUT_LIMIT = 2 * MIB;
/* The maximum number of timeouts that expire in sequence before a connection closes. */
static constexpr int CONSECUTIVE_TIMEOUT_LIMIT = 6;

/* The fuzzer's end of a socket. */
struct peer {
    int descriptor; /* -1 once closed */
    bool is_read_paused, is_tunnel;
    struct buffer received, unsent;
};

static struct peer peers[1 + BACKEND_CONNECTION_LIMIT], *const client = peers;
static struct peer *scripted_peer; /* the backend connection that sends `script` */
static size_t peer_count;
static struct client_session *session;
static struct buffer forwarded;

static void close_peer(struct peer *peer)
{
    if (peer->descriptor >= 0)
        close(peer->descriptor);
    peer->descriptor = -1;
}

static void queue_response(struct peer *backend, const struct message *request)
{
    buffer_append(&forwarded, (struct str){(const char *)request, sizeof *request});
    if (session->script.data && !scripted_peer) {
        scripted_peer = backend;
        return;
    }
    backend->is_tunnel = headers_find(&request->headers, STR("Upgrade")).data != nullptr;
    buffer_printf(&backend->unsent, "HTTP/1.1 %s\r\nX-Backend: 1\r\nContent-Length: %zu\r\n\r\n",
                  backend->is_tunnel ? "101 Go\r\nUpgrade: websocket" : "200 OK",
                  request->body.length);
    if (!str_equal(request->method, STR("HEAD")))
        buffer_append(&backend->unsent, request->body);
}

static void process_backend_input(struct peer *backend)
{
    struct str rest = arena_copy(&fuzz_arena, buffer_get_view(&backend->received));
    if (backend == scripted_peer && headers_find(&session->forwarded->headers, STR("Upgrade")).data)
        return;
    if (backend->is_tunnel) {
        buffer_append(&backend->unsent, rest);
    } else {
        struct message request = message_read_request(&rest);
        if (request.state == MESSAGE_MALFORMED)
            fuzz_add_note("forwarded", buffer_get_view(&backend->received));
        REQUIRE(request.state != MESSAGE_MALFORMED, "the forwarded request is well formed");
        if (request.state == MESSAGE_INCOMPLETE)
            return;
        REQUIRE(rest.length == 0, "nothing follows a request before its response");
        queue_response(backend, &request);
        session->forwarded = (struct message *)forwarded.data;
    }
    backend->received.length = 0;
}

static void read_from_peer(struct peer *peer)
{
    static char bytes[256 * KIB];
    ssize_t count = read(peer->descriptor, bytes, sizeof bytes);
    buffer_append(&peer->received, (struct str){bytes, MAX(count, 0)});
    session->is_truncated |= peer->received.length > OUTPUT_LIMIT;
    if (count <= 0 || peer->received.length > OUTPUT_LIMIT)
        close_peer(peer);
    else if (peer != client)
        process_backend_input(peer);
}

static void write_to_peer(struct peer *peer)
{
    ssize_t count = write(peer->descriptor, peer->unsent.data, peer->unsent.length);
    buffer_consume(&peer->unsent, count < 0 ? peer->unsent.length : (size_t)count);
}

static void free_peer(struct peer *peer)
{
    close_peer(peer);
    buffer_free(&peer->received);
    buffer_free(&peer->unsent);
}

static void accept_backend_connection(void)
{
    struct peer *backend = peers + 1;
    while (backend < peers + peer_count && (backend->descriptor >= 0 || backend == scripted_peer))
        backend++;
    REQUIRE(backend < peers + COUNT_OF(peers),
            "one client uses a bounded number of backend connections");
    if (backend < peers + peer_count)
        free_peer(backend);
    else
        peer_count++;
    *backend = (struct peer){
        .descriptor = accept4(harness_get_backend_listener(), nullptr, nullptr, SOCK_NONBLOCK)};
}

/* Transfers data on each ready socket. Returns false if no socket was ready. */
static bool poll_peers(void)
{
    struct pollfd polls[COUNT_OF(peers) + 1];
    size_t count = peer_count;
    for (size_t index = 0; index < count; index++)
        polls[index] = (struct pollfd){.fd = peers[index].descriptor,
                                       .events = (peers[index].is_read_paused ? 0 : POLLIN) |
                                                 (peers[index].unsent.length ? POLLOUT : 0)};
    polls[count] = (struct pollfd){.fd = harness_get_backend_listener(), .events = POLLIN};
    if (poll(polls, count + 1, 0) == 0)
        return false;
    for (size_t index = 0; index < count; index++) {
        if (polls[index].revents & POLLOUT)
            write_to_peer(&peers[index]);
        if (polls[index].revents & ~POLLOUT)
            read_from_peer(&peers[index]);
    }
    if (polls[count].revents)
        accept_backend_connection();
    return true;
}

static void run_until_idle(void)
{
    for (bool is_busy = true; is_busy;) {
        is_busy = poll_peers();
        is_busy |= harness_run_next_job();
        is_busy |= harness_run_loop_once();
        is_busy = is_busy || poll_peers() || harness_run_next_job();
    }
}

static void run_random_steps(void)
{
    for (size_t step_count = fuzz_get_random(8); step_count; step_count--) {
        poll_peers();
        if (fuzz_get_random(2))
            harness_run_next_job();
        if (fuzz_get_random(32) == 0)
            harness_advance_clock();
        harness_run_loop_once();
    }
}

/* Splits `text` at a few random offsets, or sends a run of it byte by byte. */
static void send_fragments(struct peer *peer, struct str text)
{
    size_t single_byte_count = fuzz_get_random(8) ? 0 : 48,
           split_count = single_byte_count ? 1 : 1 + fuzz_get_random(4);
    for (size_t index = 0; text.length && peer->descriptor >= 0; index++) {
        size_t length = session->write_mode == WRITE_MODE_UNSPLIT ? text.length
                        : index < split_count                     ? 1 + fuzz_get_random(text.length)
                        : index < split_count + single_byte_count ? 1
                                                                  : text.length;
        buffer_append(&peer->unsent, str_prefix(text, length));
        text = str_skip(text, length);
        if (session->write_mode == WRITE_MODE_CHAOTIC)
            run_random_steps();
        else
            run_until_idle();
    }
}

/* The backend connection stays open after a complete response, so that it can be reused. */
static void send_scripted_response(void)
{
    run_until_idle();
    if (!scripted_peer)
        return;
    send_fragments(scripted_peer, session->script);
    struct str script = session->script,
               extended = arena_printf(&fuzz_arena, "%.*s.", STR_PRINTED(script));
    struct message response = message_read_response(&extended, session->forwarded->method);
    if (response.state != MESSAGE_COMPLETE || extended.length == 0)
        shutdown(scripted_peer->descriptor, SHUT_WR);
    run_until_idle();
}

static void open_client(void)
{
    *client = (struct peer){.descriptor = harness_connect()};
    client->is_read_paused = session->write_mode == WRITE_MODE_CHAOTIC && fuzz_get_random(2);
    buffer_printf(&client->unsent, "PROXY TCP4 %s 10.0.0.2 1 2\r\n",
                  session->is_trusted ? "10.0.0.1" : "192.0.2.1");
}

static struct str close_client(void)
{
    if (session->write_mode != WRITE_MODE_CHAOTIC) {
        shutdown(client->descriptor, SHUT_WR);
        run_until_idle();
    } else if (fuzz_get_random(2)) {
        close_peer(client);
    }
    struct str output = arena_copy(&fuzz_arena, buffer_get_view(&client->received));
    for (int round = 0; run_until_idle(), connections_get_count(); round++) {
        REQUIRE(round < CONSECUTIVE_TIMEOUT_LIMIT, "every wait has a deadline");
        harness_advance_clock();
    }
    free_peer(client);
    return output;
}

static void run_session(struct client_session *parameters)
{
    session = parameters;
    scripted_peer = nullptr;
    peer_count = 1;
    open_client();
    send_fragments(client, session->input);
    if (session->script.data)
        send_scripted_response();
    session->stayed_open = client->descriptor >= 0;
    session->output = close_client();
    if (session->next_input.data) {
        open_client();
        send_fragments(client, session->next_input);
        session->next_output = close_client();
    }
    while (peer_count > 1)
        free_peer(&peers[--peer_count]);
    site_check_and_reset();
    harness_advance_clock();
    run_until_idle();
    session->forwarded_count = forwarded.length / sizeof *session->forwarded;
    session->forwarded = (struct message *)fuzz_move_to_arena(&forwarded).data;
}

static struct client_session run_and_check(enum write_mode write_mode,
                                           struct client_session parameters,
                                           void (*check_result)(const struct client_session *))
{
    parameters.write_mode = write_mode;
    run_session(&parameters);
    fuzz_add_note(write_mode == WRITE_MODE_UNSPLIT ? "output, unsplit" : "output, split",
                  parameters.output);
    if (!parameters.is_truncated)
        check_result(&parameters);
    return parameters;
}

void client_session_compare_modes(struct client_session parameters,
                                  void (*check_result)(const struct client_session *),
                                  bool (*is_same_result)(const struct client_session *,
                                                         const struct client_session *))
{
    harness_start();
    fuzz_add_note("input", parameters.input);
    parameters.is_trusted = fuzz_get_random(2);
    if (fuzz_get_random(4) == 0) {
        struct client_session chaotic = parameters;
        chaotic.write_mode = WRITE_MODE_CHAOTIC;
        if (fuzz_get_random(2))
            site_invalidate_cache();
        run_session(&chaotic);
    }
    /* A file is compressed only after its first request, so the first responses may differ. */
    struct client_session unsplit = run_and_check(WRITE_MODE_UNSPLIT, parameters, check_result),
                          split = run_and_check(WRITE_MODE_SPLIT, parameters, check_result);
    REQUIRE(unsplit.is_truncated || split.is_truncated || is_same_result(&unsplit, &split) ||
                (unsplit = run_and_check(WRITE_MODE_UNSPLIT, parameters, check_result),
                 is_same_result(&unsplit, &split)),
            "any split of the input gives the same result");
}
