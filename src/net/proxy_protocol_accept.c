#include "net/proxy_protocol_accept.h"

#include "base/log.h"
#include "net/client_limits.h"
#include "net/listener.h"
#include "net/proxy_protocol.h"

static void reject_connection(struct connection *connection, const char *reason)
{
    char address_text[ADDRESS_TEXT_SIZE];
    log_warning("closed a connection from %s on %s: %s",
                address_format(&connection->peer, address_text).data,
                connection->service->config->address.text.data, reason);
    connection_close(connection);
}

static void on_ready(struct connection *connection)
{
    enum proxy_protocol_result result = proxy_protocol_parse(&connection->input, &connection->peer);
    if (result == PROXY_PROTOCOL_DONE &&
        !client_limits_add_connection(&connection->peer, &connection->client_slot)) {
        counter_add(stats_get(METRIC_CONNECTIONS_REFUSED), 1);
        reject_connection(connection, CLIENT_LIMIT_MESSAGE);
    } else if (result == PROXY_PROTOCOL_DONE) {
        connection->service->on_accept(connection);
        connection->on_ready(connection);
    } else if (result == PROXY_PROTOCOL_INVALID) {
        reject_connection(connection, "it did not start with a valid PROXY protocol header");
    } else if (connection->error || connection_has_input_ended(connection) ||
               connection->timed_out) {
        connection_close(connection);
    }
}

void proxy_protocol_accept(struct connection *connection)
{
    if (!cidr_list_contains(connection->service->config->trusted_proxies, &connection->peer)) {
        reject_connection(connection,
                          "proxy_protocol is on, and the address is not in trusted_proxies");
        return;
    }
    connection->on_ready = on_ready;
    connection_set_first_byte_timeout(connection);
}
