/* TLS settings that many connections share. A context must outlive its connections. */
#pragma once

#include "config/config.h"
#include "config/secret.h"

struct tls_context;

/* Create contexts before the loop runs, since these two functions may read files. */

/* Offers the certificates of `config` and, if `is_http`, HTTP/2 by ALPN. */
[[nodiscard]] struct tls_context *
tls_context_create_for_listener(const struct config *config, const struct listener_config *listener,
                                bool is_http, struct error_message *error_message);

/* Trusts the CAs in `ca_bundle` or, if that has no path, the system's. */
[[nodiscard]] struct tls_context *
tls_context_create_for_backends(struct secret ca_bundle, struct error_message *error_message);

/* `context` may be nullptr. */
void tls_context_free(struct tls_context *context);

/* Returns nullptr if out of memory, or if the context's CA bundle is invalid. */
[[nodiscard]] struct ssl_st *tls_context_create_ssl(struct tls_context *context);
