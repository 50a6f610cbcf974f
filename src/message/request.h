/* A request, independent of the protocol. Its strings live as long as the exchange. */
#pragma once

#include "base/address.h"
#include "message/headers.h"

/* Bit flags, so that a handler can declare the methods that it accepts. */
enum method {
    METHOD_GET = 1 << 0,
    METHOD_HEAD = 1 << 1,
    METHOD_POST = 1 << 2,
    METHOD_PUT = 1 << 3,
    METHOD_DELETE = 1 << 4,
    METHOD_OPTIONS = 1 << 5,
    METHOD_OTHER = 1 << 6,
    METHOD_ANY = (1 << 7) - 1,
};

static constexpr int64_t LENGTH_UNKNOWN = -1;

struct request {
    /* The protocol fills these in. */
    struct str method_name;
    struct str target;     /* as sent */
    unsigned version;      /* 10, 11 or 20 */
    int64_t body_length;   /* 0 without a body; LENGTH_UNKNOWN if not declared */
    struct address client; /* the address that logs and access rules use */
    bool secure;
    struct headers trailers; /* complete when the last fragment of the body is delivered */

    /* The exchange derives these. */
    enum method method;
    struct str authority; /* from the target or the Host header, as sent */
    struct str host;      /* lower case, with no port or trailing dot */
    struct str raw_path;  /* as sent */
    struct str path;      /* decoded, with no dot segments or doubled slashes; starts with "/" */
    struct str query;     /* as sent, without the "?"; absent if there was none */
    struct address peer;  /* `client` before forwarding headers were applied */
    bool from_proxy;      /* `peer` is one of trusted_proxies */
    /* X-Forwarded-For and Forwarded name different clients. `client` is then the first known one.
     */
    bool has_client_conflict;
    struct address claimed_clients[2]; /* from those two headers; set only with a conflict */
    struct str forwarded_proto, forwarded_host; /* from a trusted proxy's Forwarded header */
    bool encoded_slash;       /* the path had a %2F, which `path` shows as a slash */
    const char *escape_error; /* set if the path has a %00 or an invalid escape */

    struct indexed_headers headers;
};

static inline struct str request_get_header(const struct request *request, enum header_id id)
{
    return headers_get(&request->headers, id);
}
