/* Certificate, key and CA files, as secrets that the supervisor validates and polls. */
#pragma once

#include "config/config.h"
#include "config/secret.h"

#include <time.h>

/* A leaf certificate, its intermediates and its private key. A zeroed one is safe to free. */
struct tls_certificate {
    struct x509_st *leaf;
    struct stack_st_X509 *chain;
    struct evp_pkey_st *key;
};

struct secret tls_certificate_get_secret(const struct certificate_config *config);

/* A listener's `client_ca`. */
struct secret tls_get_client_ca_secret(const struct listener_config *config);

/* A route's `backend_ca`. */
struct secret tls_get_backend_ca_secret(const struct route_config *config);

/* `contents` are those of the secret's files. */
[[nodiscard]] bool tls_certificate_parse(struct tls_certificate *certificate,
                                         const struct secret *secret, const struct str contents[],
                                         struct error_message *error_message);

time_t tls_certificate_get_expiry(const struct tls_certificate *certificate);

void tls_certificate_free(struct tls_certificate *certificate);
