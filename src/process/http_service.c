#include "process/http_service.h"

#include "http/protocol.h"
#include "http1/http1.h"
#include "http2/http2.h"
#include "process/http_pipeline.h"
#include "tls/tls.h"

#define TLS_HANDSHAKE STR("\x16") /* the type of a client's first record */

#define HTTP1_REJECTION                                                                            \
    "HTTP/1.1 503 Service Unavailable\r\n"                                                         \
    "Content-Type: text/plain; charset=utf-8\r\n"                                                  \
    "Retry-After: 1\r\n"                                                                           \
    "Content-Length: 46\r\n"                                                                       \
    "Connection: close\r\n\r\n"                                                                    \
    "503 Service Unavailable: too many connections\n"

/* Empty SETTINGS, and GOAWAY with REFUSED_STREAM and no stream processed. */
#define HTTP2_REJECTION                                                                            \
    "\0\0\0\4\0\0\0\0\0"                                                                           \
    "\0\0\34\7\0\0\0\0\0"                                                                          \
    "\0\0\0\0\0\0\0\7too many connections"

/* A fatal internal_error alert: a handshake would cost more than the rejected connection. */
#define TLS_REJECTION "\25\3\3\0\2\2\120"

void http_init(const struct server_config *config)
{
    http_pipeline_register();
    exchanges_init(config);
    http2_init(config);
    http1_init();
}

static bool can_receive_more(const struct connection *connection)
{
    return !connection->error && !connection_has_input_ended(connection) && !connection->timed_out;
}

static void switch_protocol(struct connection *connection, void (*on_ready)(struct connection *))
{
    connection->on_ready = on_ready;
    on_ready(connection);
}

static void on_preface_input(struct connection *connection)
{
    if (str_starts_with(connection->input, HTTP2_PREFACE))
        switch_protocol(connection, http2_start_session);
    else if (!str_starts_with(HTTP2_PREFACE, connection->input) || !can_receive_more(connection))
        switch_protocol(connection, http1_on_ready);
}

static void on_handshake_progress(struct connection *connection)
{
    if (!connection->error && !connection_is_handshaking(connection)) {
        connection_set_first_byte_timeout(connection);
        switch_protocol(connection,
                        tls_is_http2_negotiated(connection) ? http2_start_session : http1_on_ready);
    } else if (connection->error || connection->timed_out) {
        connection_close(connection);
    }
}

/* Input other than a handshake record goes to HTTP/1.1, which responds with an explanation. */
static void on_first_tls_input(struct connection *connection)
{
    if (str_starts_with(connection->input, TLS_HANDSHAKE)) {
        tls_accept_connection(connection);
        switch_protocol(connection, on_handshake_progress);
    } else if (connection->input.length || !can_receive_more(connection)) {
        switch_protocol(connection, http1_on_ready);
    }
}

static void on_accept(struct connection *connection)
{
    connection->on_ready = connection->service->tls ? on_first_tls_input : on_preface_input;
    connection_set_first_byte_timeout(connection);
}

static struct str get_rejection(struct str request)
{
    if (str_starts_with(request, TLS_HANDSHAKE))
        return STR(TLS_REJECTION);
    return str_starts_with(request, HTTP2_PREFACE) ? STR(HTTP2_REJECTION) : STR(HTTP1_REJECTION);
}

struct service http_service_create(const struct listener_config *config, struct router *router)
{
    return (struct service){.config = config,
                            .on_accept = on_accept,
                            .get_rejection = get_rejection,
                            .waits_for_client = true,
                            .context = router};
}
