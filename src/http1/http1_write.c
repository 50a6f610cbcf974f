/* Serializes an exchange's response as HTTP/1.1. */
#include "http1/http1_probe.h"
#include "message/chunked.h"
#include "message/date.h"
#include "message/reason_phrase.h"

/* An upper bound for the status line and the headers that are generated here. */
static constexpr size_t GENERATED_LINES_SIZE = 256;
/* Discarding a request body of up to this size is cheaper than a new connection. */
static constexpr int64_t DISCARD_LIMIT = 256 * KIB;

/* The result depends on the request's headers and not on how much of the body has arrived, so that
 * every segmentation of the input gets the same response. */
static bool can_reach_next_request(const struct http1_message *message)
{
    const struct exchange *exchange = message->exchange;
    int64_t length = exchange->request.body_length;
    if (exchange_has_input_ended(exchange) || length == 0)
        return true;
    return length != LENGTH_UNKNOWN && length <= DISCARD_LIMIT &&
           !exchange_expects_continue(exchange) && exchange->response.status != 408 &&
           exchange->response.status != 413;
}

static void select_framing(struct http1_message *message)
{
    struct exchange *exchange = message->exchange;
    bool has_unknown_length =
        exchange->response.has_body && exchange->response.length == LENGTH_UNKNOWN;
    message->is_chunked =
        has_unknown_length && exchange->request.version == 11 && !exchange_is_upgraded(exchange);
    message->keep_alive = message->parser.keep_alive && !exchange_is_malformed(exchange) &&
                          (message->is_chunked || !has_unknown_length) &&
                          can_reach_next_request(message) && !connections_are_draining();
}

static char *append_number(char *end, uint64_t number)
{
    char digits[STR_NUMBER_SIZE];
    return str_copy_to(end, str_format_number(digits, number));
}

static char *append_status_line(char *end, int status)
{
    if (status == 200)
        return str_copy_to(end, STR("HTTP/1.1 200 OK\r\n"));
    end = append_number(str_copy_to(end, STR("HTTP/1.1 ")), status);
    return str_copy_to(str_copy_to(str_copy_to(end, STR(" ")), reason_phrase_get(status)),
                       STR("\r\n"));
}

static char *append_framing(char *end, const struct http1_message *message)
{
    const struct exchange *exchange = message->exchange;
    if (exchange_is_upgraded(exchange))
        return str_copy_to(end, STR("Connection: Upgrade\r\n"));
    if (message->is_chunked) {
        end = str_copy_to(end, STR("Transfer-Encoding: chunked\r\n"));
    } else if (exchange->response.length != LENGTH_UNKNOWN) {
        end = append_number(str_copy_to(end, STR("Content-Length: ")), exchange->response.length);
        end = str_copy_to(end, STR("\r\n"));
    }
    if (!message->keep_alive)
        return str_copy_to(end, STR("Connection: close\r\n"));
    return exchange->request.version == 10 ? str_copy_to(end, STR("Connection: keep-alive\r\n"))
                                           : end;
}

static void write_headers(struct http1_message *message)
{
    const struct response *response = &message->exchange->response;
    struct str prepared = response->prepared ? response->prepared->lines : STR("");
    size_t size = headers_measure(response->headers.items, response->headers.count);
    http1_message_set_state(message, HTTP1_WRITING_BODY);
    select_framing(message);
    char *start =
        connection_reserve(message->connection, GENERATED_LINES_SIZE + prepared.length + size);
    if (!start)
        return;
    char *end = append_status_line(start, response->status);
    if (!response->has_server)
        end = str_copy_to(end, STR("Server: reactord\r\n"));
    if (!response->has_date)
        end = str_copy_to(str_copy_to(str_copy_to(end, STR("Date: ")), date_get_current()),
                          STR("\r\n"));
    end =
        headers_write(str_copy_to(end, prepared), response->headers.items, response->headers.count);
    http1_commit_header_section(message, start,
                                str_copy_to(append_framing(end, message), STR("\r\n")));
}

static void write_interim(struct http1_message *message, const struct interim_response *interim)
{
    const struct headers *headers = &interim->headers;
    char *start =
        connection_reserve(message->connection,
                           GENERATED_LINES_SIZE + headers_measure(headers->items, headers->count));
    if (!start)
        return;
    char *end =
        headers_write(append_status_line(start, interim->status), headers->items, headers->count);
    http1_commit_header_section(message, start, str_copy_to(end, STR("\r\n")));
}

static void write_pending_headers(struct http1_message *message)
{
    struct exchange *exchange = message->exchange;
    if (exchange_pop_continue(exchange))
        write_interim(message, &(struct interim_response){.status = 100});
    for (const struct interim_response *interim; (interim = exchange_pop_interim(exchange));)
        write_interim(message, interim);
    if (exchange_has_response(exchange))
        write_headers(message);
}

static void write_outgoing(struct http1_message *message)
{
    if (message->is_chunked && message->state != HTTP1_WRITING_CHUNK) {
        http1_message_set_state(message, HTTP1_WRITING_CHUNK);
        http1_begin_chunk(message, exchange_get_outgoing(message->exchange)->length);
    }
    exchange_write_outgoing(message->exchange, message->connection);
}

static void finish_send(struct http1_message *message)
{
    const struct exchange *exchange = message->exchange;
    if (message->state == HTTP1_WRITING_CHUNK) {
        http1_message_set_state(message, HTTP1_WRITING_BODY);
        chunked_end_chunk(message->connection);
    }
    if (!exchange_is_sending_last(exchange))
        return;
    http1_message_set_state(message, HTTP1_RESPONSE_WRITTEN);
    if (message->is_chunked)
        http1_write_last_chunk(message);
    else if (exchange_is_upgraded(exchange))
        connection_shutdown(message->connection);
}

void http1_write(struct http1_message *message)
{
    const struct exchange *exchange = message->exchange;
    if (message->state == HTTP1_RESPONSE_WRITTEN || exchange_is_aborted(exchange))
        return;
    if (message->state == HTTP1_AWAITING_RESPONSE)
        write_pending_headers(message);
    if (!exchange_is_sending(exchange))
        return;
    const struct chunk *outgoing = exchange_get_outgoing(exchange);
    if (outgoing->length)
        write_outgoing(message);
    if (outgoing->length == 0)
        finish_send(message);
}
