/* Parses PEM certificates, keys and CRLs. An error message has only the cause: the caller adds the
 * path. */
#pragma once

#include "base/error_message.h"
#include "base/str.h"

#include <openssl/x509.h>

/* Returns at least one certificate, in file order, or nullptr. Other PEM blocks are ignored. */
STACK_OF(X509) * pem_read_certificates(struct str text, struct error_message *error_message);

[[nodiscard]] EVP_PKEY *pem_read_key(struct str text, struct error_message *error_message);

/* The CAs that are trusted to issue peers' certificates. The caller frees both members. */
struct ca_bundle {
    X509_STORE *store; /* checks revocation if the text has any CRL */
    STACK_OF(X509_NAME) * names;
};

[[nodiscard]] bool pem_read_ca_bundle(struct str text, struct ca_bundle *ca_bundle,
                                      struct error_message *error_message);

/* For SSL_CTX_set_cert_verify_callback, with a store from pem_read_ca_bundle: verifies the peer's
 * chain up to the topmost CA of the bundle, and rejects it if the peer sent any certificate that a
 * CRL in the bundle revokes. */
[[nodiscard]] int pem_verify_chain(X509_STORE_CTX *store_context, void *);

/* Clears OpenSSL's error queue, and returns the reason of its first entry. */
const char *pem_pop_error(void);
