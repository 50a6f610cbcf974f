/* Input is processed before a connection error is reported, so an early response is delivered even
 * if the backend then resets the connection. */
#include "upstream/http1_client.h"

#include "base/error_message.h"
#include "message/chunked.h"
#include "message/http1_parser.h"

#include <errno.h>

static constexpr unsigned INTERIM_RESPONSE_LIMIT = 16;

/* The literal text of a request's header section, and its Content-Length. */
static constexpr size_t FIXED_TEXT_SIZE = 128;

struct http1_client {
    int64_t request_body_length;
    enum upstream_mode mode;
    bool has_response_bytes;
    bool has_nonconforming_headers; /* final or interim */
    unsigned interim_count;
    struct http1_parser parser;
    struct indexed_headers headers;
};

static struct connection *get_connection(const struct upstream_request *request)
{
    return request->connection->connection;
}

static void init_parser(struct upstream_request *request, enum http1_parser_kind kind)
{
    struct http1_client *client = request->protocol_state;
    memset(&client->headers, 0, offsetof(struct indexed_headers, known));
    http1_parser_init(&client->parser, kind, request->arena, &client->headers);
}

static void report_failure(struct upstream_request *request, const char *reason)
{
    const struct http1_client *client = request->protocol_state;
    int error = get_connection(request)->error;
    enum upstream_failure failure =
        client->has_response_bytes ? UPSTREAM_FAILURE_BAD_RESPONSE : UPSTREAM_FAILURE_NO_RESPONSE;
    if (request->arena->failed || error_is_resource_exhaustion(error))
        failure = UPSTREAM_FAILURE_NO_MEMORY;
    else if (error == ECANCELED)
        failure = UPSTREAM_FAILURE_CANCELED;
    upstream_request_on_failure(request, failure, reason);
}

static void report_malformed(struct upstream_request *request, const char *reason)
{
    struct str text = arena_printf(request->arena, "malformed response: %s", reason);
    report_failure(request, text.data ? text.data : reason);
}

static bool is_requested_upgrade(const struct http1_client *client)
{
    return client->mode == UPSTREAM_MODE_WEBSOCKET &&
           str_equal_nocase(headers_get(&client->headers, HEADER_UPGRADE), STR("websocket"));
}

static void report_response(struct upstream_request *request)
{
    struct http1_client *client = request->protocol_state;
    int status = client->parser.status;
    client->has_nonconforming_headers |= client->parser.is_lenient;
    if (status < 100)
        report_malformed(request, "the status is below 100");
    else if (status == 101 && !is_requested_upgrade(client))
        upstream_request_fail(request, 502, "101 response for a protocol that was not requested");
    else if (status < 200 && status != 101 && ++client->interim_count > INTERIM_RESPONSE_LIMIT)
        report_failure(request, "more than 16 interim responses");
    else
        upstream_request_on_response(
            request,
            &(struct upstream_response){status, client->parser.body_length, &client->headers});
}

static void read_headers(struct upstream_request *request, struct connection *connection)
{
    struct http1_client *client = request->protocol_state;
    while (connection->input.length) {
        client->has_response_bytes = true;
        enum http1_parser_result result =
            http1_parser_read_headers(&client->parser, &connection->input);
        if (result == PARSER_MORE)
            break;
        if (result == PARSER_ERROR)
            report_malformed(request, client->parser.error);
        else
            report_response(request);
        if (connection->owner != request || request->state != UPSTREAM_AWAITING_HEADERS)
            return;
        init_parser(request, client->parser.kind);
    }
    if (connection->error)
        report_failure(request, connection_describe_error(connection));
    else if (connection_has_input_ended(connection))
        report_failure(request, "connection closed before the response headers were complete");
}

/* Appends the other buffered chunks to `fragment`, so that many small chunks need only one dispatch
 * and one write. The result is valid until the next call. */
static enum http1_parser_result join_chunks(struct http1_parser *parser,
                                            struct connection *connection, struct str *fragment)
{
    static struct buffer joined;
    joined.length = joined.failed = 0;
    enum http1_parser_result result;
    do {
        buffer_append(&joined, *fragment);
        result = http1_parser_read_body(parser, &connection->input,
                                        connection_has_input_ended(connection), fragment);
    } while (fragment->length && result == PARSER_MORE);
    *fragment = buffer_get_view(&joined);
    if (joined.failed)
        parser->error = "out of memory";
    return joined.failed ? PARSER_ERROR : result;
}

static void read_body(struct upstream_request *request, struct connection *connection)
{
    struct http1_parser *parser = &((struct http1_client *)request->protocol_state)->parser;
    size_t spliced = connection->splicing ? request->callbacks->splice(request, connection) : 0;
    parser->remaining -= spliced;
    if (spliced)
        upstream_request_restart_timeout(request);
    struct str fragment;
    enum http1_parser_result result = http1_parser_read_body(
        parser, &connection->input, connection_has_input_ended(connection), &fragment);
    if (result == PARSER_MORE && parser->chunked && connection->input.length)
        result = join_chunks(parser, connection, &fragment);
    if (fragment.length || result == PARSER_DONE)
        upstream_request_on_body(request, fragment,
                                 result == PARSER_DONE ? &parser->trailers : nullptr);
    if (connection->owner != request)
        return;
    if (result == PARSER_ERROR)
        report_malformed(request, parser->error);
    else if (fragment.length == 0 && connection->error)
        report_failure(request, connection_describe_error(connection));
}

static void read_tunnel(struct upstream_request *request, struct connection *connection)
{
    struct str fragment = connection->input;
    bool is_last = connection_has_input_ended(connection);
    connection_consume(connection, fragment.length);
    if (request->response_flow == UPSTREAM_FLOW_OPEN && (fragment.length || is_last))
        upstream_request_on_body(request, fragment, is_last ? &(struct headers){} : nullptr);
    if (connection->owner == request && connection->error &&
        request->response_flow != UPSTREAM_FLOW_AWAITING_CALLER)
        report_failure(request, connection_describe_error(connection));
}

/* Reading continues if the caller has already written the last fragment, since stopping and
 * restarting it costs two system calls. */
static void update_read_mode(struct upstream_request *request, struct connection *connection)
{
    const struct upstream_callbacks *callbacks = request->callbacks;
    bool should_stop =
        request->response_flow == UPSTREAM_FLOW_AWAITING_CALLER &&
        (connection->input.length || (callbacks->has_unsent && callbacks->has_unsent(request)));
    connection->read_size = should_stop ? 0 : CONNECTION_BULK_READ;
    connection->splicing = !should_stop && request->state == UPSTREAM_RECEIVING_BODY &&
                           callbacks->can_splice && callbacks->can_splice(request, connection);
}

/* A request that is no longer the connection's `owner` has been detached, and may have been freed.
 */
static void on_ready(struct connection *connection)
{
    struct upstream_request *request = connection->owner;
    if (request->state == UPSTREAM_AWAITING_HEADERS)
        read_headers(request, connection);
    if (connection->owner == request && request->response_flow != UPSTREAM_FLOW_AWAITING_CALLER) {
        if (request->state == UPSTREAM_RECEIVING_BODY)
            read_body(request, connection);
        else if (request->state == UPSTREAM_TUNNEL)
            read_tunnel(request, connection);
    }
    if (connection->owner != request)
        return;
    if (connection->timed_out) {
        upstream_request_on_failure(request, UPSTREAM_FAILURE_TIMEOUT, request->timeout.reason);
        return;
    }
    update_read_mode(request, connection);
    upstream_request_on_ready(request);
}

static char *write_framing_headers(char *end, const struct upstream_message *message)
{
    char digits[STR_NUMBER_SIZE];
    if (message->body_length == LENGTH_UNKNOWN) {
        end = str_copy_to(end, STR("Transfer-Encoding: chunked\r\n"));
    } else if (message->body_length || message->declares_zero_length) {
        struct header header = {STR("Content-Length"),
                                str_format_number(digits, message->body_length)};
        end = headers_write(end, &header, 1);
    }
    if (message->mode == UPSTREAM_MODE_WEBSOCKET)
        return str_copy_to(end, STR("Connection: Upgrade\r\nUpgrade: websocket\r\n"));
    return message->mode == UPSTREAM_MODE_CLOSE ? str_copy_to(end, STR("Connection: close\r\n"))
                                                : end;
}

static void write_headers(struct connection *connection, const struct upstream_message *message)
{
    size_t size = FIXED_TEXT_SIZE + message->method.length + message->target.length +
                  message->authority.length +
                  headers_measure(message->headers, message->header_count);
    char *end = connection_reserve(connection, size);
    if (!end)
        return;
    end = str_copy_to(str_copy_to(end, message->method), STR(" "));
    end = str_copy_to(str_copy_to(end, message->target), STR(" HTTP/1.1\r\nHost: "));
    end = str_copy_to(str_copy_to(end, message->authority), STR("\r\n"));
    end = headers_write(end, message->headers, message->header_count);
    connection_commit(connection, str_copy_to(write_framing_headers(end, message), STR("\r\n")));
}

static void start_request(struct upstream_request *request, const struct upstream_message *message)
{
    struct http1_client *client = request->protocol_state;
    struct connection *connection = get_connection(request);
    memset(client, 0, offsetof(struct http1_client, parser));
    client->request_body_length = message->body_length;
    client->mode = message->mode;
    init_parser(request, str_equal(message->method, STR("HEAD")) ? PARSER_RESPONSE_TO_HEAD
                                                                 : PARSER_RESPONSE);
    connection->on_ready = on_ready;
    connection->owner = request;
    connection->write_timeout_disabled = true;
    write_headers(connection, message);
    connection_schedule_next(connection);
    if (request->connection->is_reused)
        upstream_request_on_ready(request);
    else
        on_ready(connection);
}

static void write_body(struct upstream_request *request, struct str fragment,
                       const struct headers *trailers)
{
    const struct http1_client *client = request->protocol_state;
    struct connection *connection = get_connection(request);
    if (client->request_body_length == LENGTH_UNKNOWN) {
        chunked_write_chunk(connection, fragment);
        if (trailers)
            chunked_write_last_chunk(connection, trailers);
    } else {
        connection_write(connection, fragment);
        if (trailers && request->state == UPSTREAM_TUNNEL)
            connection_shutdown(connection);
    }
}

static bool prepare_write(struct upstream_request *request)
{
    return connection_flush_if_full(get_connection(request));
}

static void resume_reading(struct upstream_request *request)
{
    connection_schedule_next(get_connection(request));
}

static void set_timeout(struct upstream_request *request, struct deadline_queue *queue)
{
    if (queue)
        connection_set_timeout(get_connection(request), queue);
    else
        connection_clear_timeout(get_connection(request));
}

/* 0 if the connection is not reusable, and UINT64_MAX if the backend announces no timeout. */
static uint64_t get_keep_alive_seconds(const struct http1_client *client)
{
    if (client->mode != UPSTREAM_MODE_KEEP_ALIVE || !client->parser.keep_alive ||
        client->has_nonconforming_headers)
        return 0;
    struct str parameters = headers_find(&client->headers.all, STR("Keep-Alive"));
    uint64_t seconds;
    for (struct str parameter; str_list_next(&parameters, &parameter);)
        if (str_equal_nocase(str_trim(str_cut(&parameter, '=')), STR("timeout")) &&
            str_parse_number(str_trim(parameter), &seconds))
            return seconds;
    return UINT64_MAX;
}

/* Whether the backend has left so much of the request body unread that a close would block. */
static bool has_unsent_body(const struct http1_client *client, struct connection *connection)
{
    if (client->request_body_length == 0)
        return false;
    connection_flush(connection);
    return connection_is_congested(connection);
}

static void detach_request(struct upstream_request *request, enum upstream_detach_mode mode)
{
    const struct http1_client *client = request->protocol_state;
    struct upstream_connection *upstream = request->connection;
    upstream->connection->owner = nullptr;
    if (mode == UPSTREAM_DETACH_COMPLETE && !has_unsent_body(client, upstream->connection))
        connection_pool_release(upstream, get_keep_alive_seconds(client));
    else if (mode == UPSTREAM_DETACH_CLOSE)
        upstream_connection_close(upstream);
    else if (mode == UPSTREAM_DETACH_ABORT)
        upstream_connection_abort(upstream);
    else
        upstream_connection_reset(upstream);
}

const struct upstream_protocol http1_client_protocol = {
    .state_size = sizeof(struct http1_client),
    .start = start_request,
    .write = write_body,
    .prepare_write = prepare_write,
    .resume = resume_reading,
    .set_timeout = set_timeout,
    .detach = detach_request,
};
