/* SSL_CTX configuration. Key exchange groups and signature algorithms are left to the system's
 * OpenSSL policy, which is updated independently of this file. */
#include "tls/context.h"

#include "tls/certificate.h"
#include "tls/pem.h"
#include "tls/session_ticket.h"
#include "tls/sni.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>

/* Forward-secret AEAD suites only, cheapest first. */
#define TLS_1_2_SUITES "ECDHE+AESGCM+AES128:ECDHE+AESGCM:ECDHE+CHACHA20"
#define TLS_1_3_SUITES "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

struct tls_context {
    SSL_CTX *ssl;
    unsigned reference_count;
    bool is_server;
    const struct shared_resource *ca_bundle; /* or nullptr */
    uint64_t ca_bundle_version;
    struct list link;
};

/* A CA bundle takes a megabyte, so routes with the same bundle share a context. */
static struct list backend_contexts = LIST_INITIALIZER(backend_contexts);

static bool set_common_options(SSL_CTX *ssl)
{
    SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE |
                                 SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
    long minimum_version = MAX(SSL_CTX_get_min_proto_version(ssl), TLS1_2_VERSION);
    return SSL_CTX_set_min_proto_version(ssl, minimum_version) &&
           SSL_CTX_set_cipher_list(ssl, TLS_1_2_SUITES) &&
           SSL_CTX_set_ciphersuites(ssl, TLS_1_3_SUITES);
}

static struct tls_context *create_context(const SSL_METHOD *method,
                                          struct error_message *error_message)
{
    struct tls_context *context = malloc(sizeof *context);
    if (context)
        *context = (struct tls_context){.ssl = SSL_CTX_new(method), .reference_count = 1};
    if (!context || !context->ssl || !set_common_options(context->ssl)) {
        error_message_set(error_message, "cannot create a TLS context: %s", pem_pop_error());
        tls_context_free(context);
        return nullptr;
    }
    return context;
}

void tls_context_free(struct tls_context *context)
{
    if (!context || --context->reference_count)
        return;
    list_remove(&context->link);
    if (context->is_server)
        tls_sni_close();
    SSL_CTX_free(context->ssl);
    free(context);
}

/* A client that offers only other protocols is misdirected, or the target of a cross-protocol
 * attack. */
static int on_alpn(SSL *, const unsigned char **selected, unsigned char *length,
                   const unsigned char *offered, unsigned offered_length, void *)
{
    static const unsigned char supported[] = "\2h2\10http/1.1\10http/1.0";
    int result = SSL_select_next_proto((unsigned char **)selected, length, supported,
                                       sizeof supported - 1, offered, offered_length);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int on_certificate_needed(SSL *ssl, void *)
{
    return tls_sni_select_certificates(
        ssl, str_from(SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name)));
}

static bool load_ca_bundle(struct tls_context *context)
{
    struct error_message error_message;
    struct str contents[SECRET_MAX_FILES];
    struct ca_bundle ca_bundle;
    if (!secret_split_contents(context->ca_bundle->bytes, contents) ||
        !pem_read_ca_bundle(contents[0], &ca_bundle, &error_message))
        return false;
    SSL_CTX_set_cert_store(context->ssl, ca_bundle.store);
    SSL_CTX_set_cert_verify_callback(context->ssl, pem_verify_chain, nullptr);
    SSL_CTX_set_client_CA_list(context->ssl, ca_bundle.names);
    context->ca_bundle_version = context->ca_bundle->version;
    return true;
}

/* Disables resumption: a session from another listener is not authenticated, and successive tickets
 * would let a client connect after its certificate has expired. */
static bool require_client_certificates(struct tls_context *context, struct secret ca_bundle,
                                        struct error_message *error_message)
{
    SSL_CTX_set_verify(context->ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    SSL_CTX_set_options(context->ssl, SSL_OP_NO_TICKET);
    SSL_CTX_set_num_tickets(context->ssl, 0);
    context->ca_bundle = secret_get_resource(&ca_bundle);
    return context->ca_bundle || error_message_set(error_message, "out of memory");
}

struct tls_context *tls_context_create_for_listener(const struct config *config,
                                                    const struct listener_config *listener,
                                                    bool is_http,
                                                    struct error_message *error_message)
{
    struct tls_context *context = create_context(TLS_server_method(), error_message);
    if (!context)
        return nullptr;
    if (is_http)
        SSL_CTX_set_alpn_select_cb(context->ssl, on_alpn, nullptr);
    SSL_CTX_set_cert_cb(context->ssl, on_certificate_needed, nullptr);
    context->is_server = true;
    if (tls_sni_open(config, error_message) &&
        (listener->client_ca.data
             ? require_client_certificates(context, tls_get_client_ca_secret(listener),
                                           error_message)
             : tls_session_ticket_enable(context->ssl, &config->server, error_message)))
        return context;
    tls_context_free(context);
    return nullptr;
}

static struct tls_context *retain_backend_context(const struct shared_resource *ca_bundle)
{
    list_for_each (struct tls_context, context, &backend_contexts, link) {
        if (context->ca_bundle == ca_bundle) {
            context->reference_count++;
            return context;
        }
    }
    return nullptr;
}

/* The system's certificate directory is not used: OpenSSL would read it during a handshake. */
struct tls_context *tls_context_create_for_backends(struct secret ca_bundle,
                                                    struct error_message *error_message)
{
    const struct shared_resource *resource = nullptr;
    if (ca_bundle.paths[0].data && !(resource = secret_get_resource(&ca_bundle))) {
        error_message_set(error_message, "out of memory");
        return nullptr;
    }
    struct tls_context *context = retain_backend_context(resource);
    if (context || !(context = create_context(TLS_client_method(), error_message)))
        return context;
    SSL_CTX_set_verify(context->ssl, SSL_VERIFY_PEER, nullptr);
    context->ca_bundle = resource;
    if (!resource)
        SSL_CTX_set_default_verify_file(context->ssl);
    list_append(&backend_contexts, &context->link);
    return context;
}

SSL *tls_context_create_ssl(struct tls_context *context)
{
    const struct shared_resource *ca_bundle = context->ca_bundle;
    if (ca_bundle && ca_bundle->version != context->ca_bundle_version && !load_ca_bundle(context))
        return nullptr;
    return SSL_new(context->ssl);
}
