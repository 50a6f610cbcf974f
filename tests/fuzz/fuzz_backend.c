/* The input is a backend's response to a forwarded request. */
#include "support/client_session.h"
#include "support/grammar.h"
#include "support/raw_http2.h"

#define NEXT_REQUEST "POST /app HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nmine"

static const struct client {
    struct str method, request;
    bool uses_http2;
} clients[] = {
    {STR_INITIALIZER("GET"), STR_INITIALIZER("GET /app HTTP/1.1\r\nHost: a\r\n\r\n"), false},
    {STR_INITIALIZER("GET"), STR_INITIALIZER("GET /app HTTP/1.0\r\n\r\n"), false},
    {STR_INITIALIZER("HEAD"), STR_INITIALIZER("HEAD /app HTTP/1.1\r\nHost: a\r\n\r\n"), false},
    {STR_INITIALIZER("POST"), STR_INITIALIZER(NEXT_REQUEST), false},
    {STR_INITIALIZER("GET"),
     STR_INITIALIZER("GET /app HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\n"
                     "Upgrade: websocket\r\n\r\n"),
     false},
    {STR_INITIALIZER("GET"),
     STR_INITIALIZER("S0 4 999999\nW0 999999\nH+eh 2|6|:authority a|:path /app"), true},
};

static const struct client *client;

static struct message read_output(const struct client_session *session)
{
    if (client->uses_http2) {
        struct streams streams = raw_http2_parse_streams(session->output);
        return raw_http2_find_stream(&streams, 1)->message;
    }
    struct str output = session->output;
    struct message response = message_read_response(&output, client->method);
    REQUIRE(response.state != MESSAGE_MALFORMED && output.length == 0,
            "the client receives one response");
    return response;
}

static bool is_proxy_error(const struct message *response)
{
    return response->status == 502 && (str_equal(client->method, STR("HEAD")) ||
                                       str_equal(response->body, STR("502 Bad Gateway\n")));
}

static void check_headers(const struct message *sent, const struct message *received)
{
    const struct str proxy_headers =
        STR("Connection, Content-Length, Date, Server, Trailer, Transfer-Encoding, Upgrade");
    size_t next = 0;
    for (size_t index = 0; index < received->headers.count; index++) {
        struct header header = received->headers.items[index];
        if (str_list_has(proxy_headers, header.name))
            continue;
        while (next < sent->headers.count &&
               !(str_equal_nocase(sent->headers.items[next].name, header.name) &&
                 str_equal(sent->headers.items[next].value, header.value)))
            next++;
        REQUIRE(next++ < sent->headers.count, "the client receives only the backend's headers");
    }
}

/* An HTTP/1.0 client detects truncation by a TCP reset, which a Unix socket does not have. */
static void check_response(const struct message *sent, const struct message *received)
{
    REQUIRE(sent->has_headers && sent->status == received->status,
            "malformed response headers are not forwarded");
    check_headers(sent, received);
    REQUIRE(str_starts_with(sent->body, received->body), "the client receives the backend's body");
    if (received->state == MESSAGE_COMPLETE && received->status != 205 && client != &clients[1])
        REQUIRE(sent->state == MESSAGE_COMPLETE && sent->body.length == received->body.length,
                "a truncated response never appears complete");
}

/* Whether the proxy must accept the response, even with LF line ends and obs-folds. */
static bool is_simple_response(const struct message *sent, struct str script)
{
    struct str length = headers_join(&sent->headers, &fuzz_arena, STR("Content-Length"), STR(","));
    return sent->state == MESSAGE_COMPLETE && script.length < KIB &&
           grammar_matches("([0-9]{1,9})(,\\2)*", length, nullptr) &&
           !headers_find(&sent->headers, STR("Transfer-Encoding")).data &&
           str_starts_with(script, STR("HTTP/")) &&
           grammar_matches("HTTP/1\\.1 +[2-9][0-9]{2} [a-z ]*\r?\n"
                           "([a-z-]+ ?: [!-~]+\r?\n( [a-z]+\r?\n)?)*\r?\n.*",
                           script, nullptr);
}

static void check_result(const struct client_session *session)
{
    struct str script = session->script, next_output = session->next_output;
    struct message sent = message_read_backend_response(&script, client->method),
                   received = read_output(session);
    REQUIRE(received.has_headers, "the client receives a response");
    REQUIRE(!is_simple_response(&sent, session->script) ||
                (received.status == sent.status && received.state == MESSAGE_COMPLETE),
            "a simple response is forwarded");
    /* The request is retried if the backend closes without sending a byte. */
    if (!is_proxy_error(&received) && session->script.length)
        check_response(&sent, &received);
    REQUIRE(str_equal(message_read_response(&next_output, STR("POST")).body, STR("mine")),
            "the next client receives its own response");
}

/* The forwarded length of a truncated response may vary. */
static bool is_same_result(const struct client_session *unsplit, const struct client_session *split)
{
    struct message first = read_output(unsplit), second = read_output(split);
    if (first.state == MESSAGE_INCOMPLETE || client == &clients[1])
        first.body = second.body;
    return message_is_same_response(&first, &second);
}

FUZZER(backend, script)
{
    client = &clients[fuzz_get_random(COUNT_OF(clients))];
    struct str request =
        client->uses_http2 ? raw_http2_build_frames(client->request) : client->request;
    fuzz_add_note("script", script);
    client_session_compare_modes((struct client_session){.input = request,
                                                         .script = script,
                                                         .next_input = STR(NEXT_REQUEST)},
                                 check_result, is_same_result);
}
