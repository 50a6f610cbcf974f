/* A worker's certificates, indexed by DNS name. They are reloaded when the supervisor sends renewed
 * files. */
#pragma once

#include "config/config.h"

struct ssl_st;

/* Reference-counted: each call, even one that fails, needs a tls_sni_close. */
[[nodiscard]] bool tls_sni_open(const struct config *config, struct error_message *error_message);
void tls_sni_close(void);

/* Sets on `ssl` a certificate of each key type for the SNI `name`, which may be empty. An exact
 * match has priority over a wildcard, then the default applies: the first certificate, and any
 * others for its first name. */
[[nodiscard]] bool tls_sni_select_certificates(struct ssl_st *ssl, struct str name);
