/* The input is what an HTTP/1.1 client sends, to a worker with every kind of route. */
#include "support/client_session.h"

static bool has_http2_preface(struct str input)
{
    return str_starts_with(input, STR("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"));
}

static void check_trailers(const struct headers *sent, const struct headers *forwarded)
{
    size_t matched_count = 0;
    for (size_t index = 0; index < sent->count; index++) {
        struct header trailer = sent->items[index];
        bool is_forwarded = matched_count < forwarded->count &&
                            str_equal(trailer.name, forwarded->items[matched_count].name) &&
                            str_equal(trailer.value, forwarded->items[matched_count].value);
        REQUIRE(is_forwarded ||
                    !str_list_has(STR("Content-Digest, Repr-Digest, Digest"), trailer.name),
                "no digest trailer is dropped");
        REQUIRE(!is_forwarded || !str_list_has(STR("Authorization, Cookie, Host, X-Forwarded-For"),
                                               trailer.name),
                "no forbidden trailer is forwarded");
        matched_count += is_forwarded;
    }
    REQUIRE(matched_count == forwarded->count, "the backend receives only the client's trailers");
}

static void check_result(const struct client_session *session)
{
    struct str input = session->input, output = session->output;
    size_t forwarded_index = 0;
    for (bool is_keep_alive = true; output.length;) {
        REQUIRE(is_keep_alive && input.length, "each response has a request");
        struct message request = message_read_request(&input);
        struct message response = message_read_response(&output, request.method);
        REQUIRE(response.state == MESSAGE_COMPLETE || request.state != MESSAGE_COMPLETE,
                "a complete request has a complete response");
        REQUIRE(response.state != MESSAGE_MALFORMED, "each response is well formed");
        REQUIRE(request.has_headers || response.status >= 400,
                "malformed request headers are rejected");
        REQUIRE(response.status != 501 || !request.has_headers ||
                    str_equal(request.method, STR("CONNECT")),
                "CONNECT is the only method that is not implemented");
        if (headers_find(&response.headers, STR("X-Backend")).data) {
            REQUIRE(forwarded_index < session->forwarded_count &&
                        forwarding_is_equivalent(&request, &session->forwarded[forwarded_index]),
                    "the backend receives each request unchanged");
            check_trailers(&request.trailers, &session->forwarded[forwarded_index++].trailers);
            REQUIRE(str_equal(response.body, response.status == 101 ? input : request.body) ||
                        str_equal(request.method, STR("HEAD")),
                    "the client receives the backend's response");
        }
        is_keep_alive =
            request.state == MESSAGE_COMPLETE &&
            !str_equal(headers_find(&response.headers, STR("Connection")), STR("close"));
        REQUIRE(output.length || !is_keep_alive || response.status == 101 ||
                    !message_read_request(&input).has_headers,
                "each request has a response");
    }
    REQUIRE(forwarded_index == session->forwarded_count,
            "the backend receives only the client's requests");
}

static bool is_same_result(const struct client_session *unsplit, const struct client_session *split)
{
    struct str input = unsplit->input, outputs[] = {unsplit->output, split->output};
    while (outputs[0].length || outputs[1].length) {
        struct message request = message_read_request(&input);
        struct message first = message_read_response(&outputs[0], request.method);
        struct message second = message_read_response(&outputs[1], request.method);
        if (!message_is_same_response(&first, &second)) {
            fuzz_add_note("target", request.target);
            fuzz_add_note("body, unsplit", first.body);
            fuzz_add_note("body, split", second.body);
            return false;
        }
    }
    return true;
}

FUZZER(http1, input)
{
    if (!has_http2_preface(input))
        client_session_compare_modes((struct client_session){.input = input}, check_result,
                                     is_same_result);
}
