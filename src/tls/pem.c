#include "tls/pem.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

const char *pem_pop_error(void)
{
    unsigned long error = ERR_peek_error();
    ERR_clear_error();
    const char *reason =
        ERR_SYSTEM_ERROR(error) ? strerror(ERR_GET_REASON(error)) : ERR_reason_error_string(error);
    return reason ? reason : "out of memory";
}

static BIO *open_text(struct str text)
{
    ERR_clear_error();
    return BIO_new_mem_buf(text.data, (int)text.length);
}

/* OpenSSL reports the end of `text` as an error, and treats a truncated BEGIN line as that end. */
static bool has_ended_cleanly(struct str text)
{
    const char *line_feed = memrchr(text.data, '\n', text.length);
    struct str line = line_feed ? str_skip(text, line_feed + 1 - text.data) : text;
    bool is_truncated = str_starts_with(line, STR("-")) && !str_starts_with(line, STR("-----END "));
    return ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE && !is_truncated;
}

/* Without this callback, OpenSSL would prompt on the terminal. */
static int on_password_needed(char *, int, int, void *was_called)
{
    if (was_called)
        *(bool *)was_called = true;
    return -1;
}

STACK_OF(X509) * pem_read_certificates(struct str text, struct error_message *error_message)
{
    BIO *input = open_text(text);
    STACK_OF(X509) *certificates = sk_X509_new_null();
    X509 *next = nullptr;
    while (input && certificates &&
           (next = PEM_read_bio_X509(input, nullptr, on_password_needed, nullptr)) &&
           sk_X509_push(certificates, next))
        ;
    X509_free(next);
    BIO_free(input);
    if (!has_ended_cleanly(text))
        error_message_set(error_message, "a certificate is malformed or truncated");
    else if (sk_X509_num(certificates) <= 0)
        error_message_set(error_message, "it has no certificate in PEM form, which starts with "
                                         "-----BEGIN CERTIFICATE-----");
    else
        return certificates;
    sk_X509_pop_free(certificates, X509_free);
    return nullptr;
}

EVP_PKEY *pem_read_key(struct str text, struct error_message *error_message)
{
    bool is_encrypted = false;
    BIO *input = open_text(text);
    EVP_PKEY *key = input
                        ? PEM_read_bio_PrivateKey(input, nullptr, on_password_needed, &is_encrypted)
                        : nullptr;
    BIO_free(input);
    if (!key)
        error_message_set(error_message,
                          is_encrypted ? "the key has a passphrase: remove it with 'openssl pkey'"
                                       : "it has no complete private key in PEM form");
    return key;
}

static bool is_revoked(X509_STORE *store, X509 *certificate)
{
    STACK_OF(X509_OBJECT) *objects = X509_STORE_get0_objects(store);
    for (int index = 0; index < sk_X509_OBJECT_num(objects); index++) {
        X509_CRL *crl = X509_OBJECT_get0_X509_CRL(sk_X509_OBJECT_value(objects, index));
        if (crl && X509_CRL_get0_by_cert(crl, nullptr, certificate) == 1)
            return true;
    }
    return false;
}

static void on_store_free(void *, void *intermediates, CRYPTO_EX_DATA *, int, long, void *)
{
    sk_X509_pop_free(intermediates, X509_free);
}

/* The ex_data index of a store's intermediate certificates. */
static int get_intermediates_index(void)
{
    static int index = -1;
    if (index < 0)
        index = X509_STORE_get_ex_new_index(0, nullptr, nullptr, nullptr, on_store_free);
    return index;
}

static bool is_trust_anchor(X509 *certificate, STACK_OF(X509) * bundle)
{
    if (X509_self_signed(certificate, false) == 1)
        return true;
    for (int index = 0; index < sk_X509_num(bundle); index++) {
        X509 *issuer = sk_X509_value(bundle, index);
        if (X509_check_issued(issuer, certificate) == X509_V_OK &&
            X509_verify(certificate, X509_get0_pubkey(issuer)) == 1)
            return false;
    }
    return true;
}

/* OpenSSL ends a chain at the first certificate that is in the store, and checks nothing above it.
 * So a certificate whose issuer is in `bundle` is only an intermediate, for pem_verify_chain. */
static bool add_ca(struct ca_bundle *ca_bundle, X509 *certificate, STACK_OF(X509) * bundle)
{
    if (is_revoked(ca_bundle->store, certificate))
        return true;
    X509_NAME *name = X509_NAME_dup(X509_get_subject_name(certificate));
    if (!name || !sk_X509_NAME_push(ca_bundle->names, name)) {
        X509_NAME_free(name);
        return false;
    }
    if (is_trust_anchor(certificate, bundle))
        return X509_STORE_add_cert(ca_bundle->store, certificate);
    return X509_add_cert(X509_STORE_get_ex_data(ca_bundle->store, get_intermediates_index()),
                         certificate, X509_ADD_FLAG_UP_REF);
}

static bool prepare_store(X509_STORE *store)
{
    STACK_OF(X509) *intermediates = sk_X509_new_null();
    if (intermediates && X509_STORE_set_ex_data(store, get_intermediates_index(), intermediates))
        return X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
    sk_X509_free(intermediates);
    return false;
}

/* Verification ends at a trust anchor, so it does not check the certificates that the peer sent
 * from above one. */
static bool check_peer_chain(X509_STORE_CTX *store_context, STACK_OF(X509) * peer_chain)
{
    for (int index = 0; index < sk_X509_num(peer_chain); index++) {
        if (is_revoked(X509_STORE_CTX_get0_store(store_context),
                       sk_X509_value(peer_chain, index))) {
            X509_STORE_CTX_set_error(store_context, X509_V_ERR_CERT_REVOKED);
            return false;
        }
    }
    return true;
}

int pem_verify_chain(X509_STORE_CTX *store_context, void *)
{
    STACK_OF(X509) *peer_chain = X509_STORE_CTX_get0_untrusted(store_context);
    STACK_OF(X509) *candidates = sk_X509_dup(X509_STORE_get_ex_data(
        X509_STORE_CTX_get0_store(store_context), get_intermediates_index()));
    bool is_valid = false;
    if (candidates && X509_add_certs(candidates, peer_chain, X509_ADD_FLAG_DEFAULT)) {
        X509_STORE_CTX_set0_untrusted(store_context, candidates);
        is_valid =
            X509_verify_cert(store_context) > 0 && check_peer_chain(store_context, peer_chain);
        X509_STORE_CTX_set0_untrusted(store_context, peer_chain);
    } else {
        X509_STORE_CTX_set_error(store_context, X509_V_ERR_OUT_OF_MEM);
    }
    sk_X509_free(candidates);
    return is_valid;
}

/* Only the leaf's issuer must have a CRL. The chain may also end at an intermediate from the
 * bundle, and OpenSSL then fails to verify its issuer's CRL with the intermediate's own key. */
static int on_verify(int is_valid, X509_STORE_CTX *store_context)
{
    int error = X509_STORE_CTX_get_error(store_context),
        depth = X509_STORE_CTX_get_error_depth(store_context);
    bool is_top = depth == sk_X509_num(X509_STORE_CTX_get0_chain(store_context)) - 1;
    bool is_crl_missing = error == X509_V_ERR_UNABLE_TO_GET_CRL ||
                          (error == X509_V_ERR_CRL_SIGNATURE_FAILURE && is_top);
    if (is_valid || depth == 0 || !is_crl_missing)
        return is_valid;
    X509_STORE_CTX_set_error(store_context, X509_V_OK);
    return true;
}

static bool add_crls(X509_STORE *store, struct str text)
{
    BIO *input = open_text(text);
    bool is_added = input != nullptr;
    X509_STORE_set_verify_cb(store, on_verify);
    for (X509_CRL *crl;
         is_added && (crl = PEM_read_bio_X509_CRL(input, nullptr, on_password_needed, nullptr));) {
        is_added = X509_STORE_add_crl(store, crl) &&
                   X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
        X509_CRL_free(crl);
    }
    BIO_free(input);
    return is_added && has_ended_cleanly(text);
}

bool pem_read_ca_bundle(struct str text, struct ca_bundle *ca_bundle,
                        struct error_message *error_message)
{
    STACK_OF(X509) *certificates = pem_read_certificates(text, error_message);
    if (!certificates)
        return false;
    *ca_bundle = (struct ca_bundle){X509_STORE_new(), sk_X509_NAME_new_null()};
    bool is_loaded = ca_bundle->store && ca_bundle->names && prepare_store(ca_bundle->store);
    bool has_malformed_crl = is_loaded && !add_crls(ca_bundle->store, text);
    for (int index = 0; is_loaded && index < sk_X509_num(certificates); index++)
        is_loaded = add_ca(ca_bundle, sk_X509_value(certificates, index), certificates);
    sk_X509_pop_free(certificates, X509_free);
    if (is_loaded && !has_malformed_crl)
        return true;
    X509_STORE_free(ca_bundle->store);
    sk_X509_NAME_pop_free(ca_bundle->names, X509_NAME_free);
    return error_message_set(error_message, has_malformed_crl ? "a CRL is malformed or truncated"
                                                              : "out of memory");
}
