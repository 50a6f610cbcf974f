#include "tls/certificate.h"

#include "base/log.h"
#include "tls/pem.h"

#include <openssl/ssl.h>

static constexpr time_t EXPIRY_WARNING_SECONDS = 14 * 24 * 60 * 60;

static bool prefix_error_with_path(struct str path, struct error_message *error_message)
{
    return error_message_set(error_message, "%s: %s", path.data, error_message->text);
}

void tls_certificate_free(struct tls_certificate *certificate)
{
    X509_free(certificate->leaf);
    sk_X509_pop_free(certificate->chain, X509_free);
    EVP_PKEY_free(certificate->key);
    *certificate = (struct tls_certificate){};
}

bool tls_certificate_parse(struct tls_certificate *certificate, const struct secret *secret,
                           const struct str contents[], struct error_message *error_message)
{
    *certificate =
        (struct tls_certificate){.chain = pem_read_certificates(contents[0], error_message)};
    if (!certificate->chain)
        return prefix_error_with_path(secret->paths[0], error_message);
    certificate->leaf = sk_X509_shift(certificate->chain);
    certificate->key = pem_read_key(contents[1], error_message);
    if (!certificate->key)
        prefix_error_with_path(secret->paths[1], error_message);
    else if (X509_check_private_key(certificate->leaf, certificate->key) != 1)
        error_message_set(error_message, "the key in %s does not match the first certificate in %s",
                          secret->paths[1].data, secret->paths[0].data);
    else
        return true;
    tls_certificate_free(certificate);
    return false;
}

static time_t convert_asn1_time(const ASN1_TIME *time)
{
    struct tm parts;
    return ASN1_TIME_to_tm(time, &parts) ? timegm(&parts) : 0;
}

time_t tls_certificate_get_expiry(const struct tls_certificate *certificate)
{
    return convert_asn1_time(X509_get0_notAfter(certificate->leaf));
}

static void log_validity_warning(struct str path, const char *condition, time_t time)
{
    char text[sizeof "9999-12-31 23:59 UTC"] = "";
    struct tm parts;
    if (gmtime_r(&time, &parts))
        strftime(text, sizeof text, "%Y-%m-%d %H:%M UTC", &parts);
    log_warning("the certificate in %s %s %s", path.data, condition, text);
}

/* A short-lived certificate is always near expiry, so the warning is limited to the last quarter of
 * the validity period. */
static void check_validity_period(const struct tls_certificate *certificate, struct str path)
{
    time_t start = convert_asn1_time(X509_get0_notBefore(certificate->leaf));
    time_t end = tls_certificate_get_expiry(certificate), now = time(nullptr);
    if (now > end)
        log_validity_warning(path, "expired on", end);
    else if (now < start)
        log_validity_warning(path, "is not valid until", start);
    else if (end - now < MIN(EXPIRY_WARNING_SECONDS, (end - start) / 4))
        log_validity_warning(path, "expires soon, on", end);
}

/* The system's OpenSSL policy may reject a short key or a weak signature at every handshake. */
static bool is_usable(const struct tls_certificate *certificate, struct str path,
                      struct error_message *error_message)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    bool usable = context && SSL_CTX_use_cert_and_key(context, certificate->leaf, certificate->key,
                                                      certificate->chain, 1);
    SSL_CTX_free(context);
    return usable || error_message_set(error_message, "%s: OpenSSL rejects the certificate: %s",
                                       path.data, pem_pop_error());
}

static bool check_certificate(const struct secret *secret, const struct str contents[],
                              struct error_message *error_message)
{
    struct tls_certificate certificate;
    bool is_valid = tls_certificate_parse(&certificate, secret, contents, error_message) &&
                    is_usable(&certificate, secret->paths[0], error_message);
    if (is_valid)
        check_validity_period(&certificate, secret->paths[0]);
    tls_certificate_free(&certificate);
    return is_valid;
}

struct secret tls_certificate_get_secret(const struct certificate_config *config)
{
    static const struct secret_kind kind = {
        .name = "certificate", .retains_last_valid = true, .check = check_certificate};
    return (struct secret){&kind, {config->cert, config->key}, config->line};
}

static bool check_ca_bundle(const struct secret *secret, const struct str contents[],
                            struct error_message *error_message)
{
    struct ca_bundle ca_bundle;
    if (!pem_read_ca_bundle(contents[0], &ca_bundle, error_message))
        return prefix_error_with_path(secret->paths[0], error_message);
    X509_STORE_free(ca_bundle.store);
    sk_X509_NAME_pop_free(ca_bundle.names, X509_NAME_free);
    return true;
}

/* A malformed file may have been meant to revoke a certificate, so every client is rejected. */
struct secret tls_get_client_ca_secret(const struct listener_config *config)
{
    static const struct secret_kind kind = {.name = "client CA bundle", .check = check_ca_bundle};
    return (struct secret){&kind, {config->client_ca}, config->line};
}

struct secret tls_get_backend_ca_secret(const struct route_config *config)
{
    static const struct secret_kind kind = {
        .name = "backend CA bundle", .retains_last_valid = true, .check = check_ca_bundle};
    return (struct secret){&kind, {config->upstream.backend_ca}, config->line};
}
