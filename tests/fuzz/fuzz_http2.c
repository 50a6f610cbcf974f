/* The input is a script of what an HTTP/2 client sends: see support/raw_http2.h. */
#include "support/client_session.h"
#include "support/raw_http2.h"

static struct streams requests;

static bool has_declared_length(const struct message *message)
{
    uint64_t length;
    return !str_parse_number(headers_find(&message->headers, STR("Content-Length")), &length) ||
           message->body.length == length;
}

/* For the backend, a request is complete after Content-Length bytes, whatever follows. */
static struct message truncate_to_content_length(struct message request)
{
    uint64_t length;
    if (str_parse_number(headers_find(&request.headers, STR("Content-Length")), &length)) {
        request.body = str_prefix(request.body, length);
        request.state = request.body.length == length ? MESSAGE_COMPLETE : MESSAGE_INCOMPLETE;
    }
    return request;
}

static void check_forwarded(const struct client_session *session)
{
    bool *matched = arena_allocate_zeroed(&fuzz_arena, requests.count);
    for (size_t forwarded_index = 0; forwarded_index < session->forwarded_count;
         forwarded_index++) {
        size_t index = 0;
        for (; index < requests.count; index++) {
            struct message request = truncate_to_content_length(requests.items[index].message);
            if (!matched[index] &&
                forwarding_is_equivalent(&request, &session->forwarded[forwarded_index]))
                break;
        }
        REQUIRE(index < requests.count,
                "the backend receives each request unchanged, and no other");
        matched[index] = true;
    }
}

static void check_response(const struct message *request, const struct message *response)
{
    REQUIRE(request->has_headers, "each response has a request");
    bool is_head = str_equal(request->method, STR("HEAD"));
    REQUIRE(!is_head || response->body.length == 0, "the response to HEAD has no body");
    if (is_head || response->state != MESSAGE_COMPLETE)
        return;
    REQUIRE(has_declared_length(response), "the body length equals Content-Length");
    REQUIRE(!headers_find(&response->headers, STR("X-Backend")).data ||
                str_equal(response->body, truncate_to_content_length(*request).body),
            "each stream receives the backend's response to its own request");
}

/* A stream whose ID is not the highest so far counts as closed, and is ignored. */
static void check_all_responded(const struct streams *responses)
{
    uint32_t highest_id = 0;
    for (size_t index = 0; index < requests.count; index++) {
        const struct stream *stream = &requests.items[index];
        const struct stream *response = raw_http2_find_stream(responses, stream->id);
        if (stream->id > highest_id && stream->message.state == MESSAGE_COMPLETE &&
            !stream->is_reset)
            REQUIRE(response->message.has_headers || response->is_reset,
                    "each request has a response");
        highest_id = MAX(highest_id, stream->id);
    }
}

static void check_result(const struct client_session *session)
{
    struct streams responses = raw_http2_parse_streams(session->output);
    REQUIRE(responses.is_well_formed, "each response is well formed");
    if (!requests.is_well_formed)
        return;
    check_forwarded(session);
    if (requests.is_error_free && session->stayed_open)
        check_all_responded(&responses);
    for (size_t index = 0; index < responses.count; index++)
        if (responses.items[index].message.has_headers)
            check_response(&raw_http2_find_stream(&requests, responses.items[index].id)->message,
                           &responses.items[index].message);
}

/* Whether the response depends on earlier requests, through a store or a rate limit. */
static bool is_stateful(const struct message *request)
{
    struct str path = message_resolve_path(request->target);
    return str_starts_with(path, STR("/store")) || str_starts_with(path, STR("/shared"));
}

/* Streams are concurrent, so two stateful requests may race. A stream reset or a connection close
 * may also race with a response. */
static bool is_same_result(const struct client_session *unsplit, const struct client_session *split)
{
    struct streams unsplit_streams = raw_http2_parse_streams(unsplit->output),
                   split_streams = raw_http2_parse_streams(split->output);
    bool is_error_free = requests.is_error_free && unsplit_streams.is_error_free &&
                         split_streams.is_error_free && unsplit->stayed_open && split->stayed_open;
    size_t stateful_count = 0;
    for (size_t index = 0; index < requests.count; index++)
        stateful_count += is_stateful(&requests.items[index].message);
    for (size_t index = 0; index < requests.count; index++) {
        const struct stream *stream = &requests.items[index];
        const struct message *first = &raw_http2_find_stream(&unsplit_streams, stream->id)->message;
        const struct message *second = &raw_http2_find_stream(&split_streams, stream->id)->message;
        if (stateful_count > 1 && is_stateful(&stream->message))
            continue;
        if (first->state == MESSAGE_COMPLETE && second->state == MESSAGE_COMPLETE
                ? !message_is_same_response(first, second)
                : is_error_free && first->status != second->status) {
            fuzz_add_note("stream", arena_printf(&fuzz_arena, "%u: %d unsplit, %d split",
                                                 stream->id, first->status, second->status));
            return false;
        }
    }
    return true;
}

FUZZER(http2, script)
{
    struct str input = raw_http2_build_frames(script);
    requests = raw_http2_parse_streams(str_skip(input, RAW_HTTP2_PREFACE.length));
    client_session_compare_modes((struct client_session){.input = input}, check_result,
                                 is_same_result);
}
