#include "tls/record.h"

#include "tls/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>

/* Records are nearly always sent in the dispatch that encrypts them, so sessions share a buffer. */
static struct buffer free_ciphertext;

static int on_bio_read(BIO *bio, char *buffer, size_t size, size_t *count)
{
    struct tls_session *session = BIO_get_data(bio);
    struct str fragment = str_prefix(session->incoming, size);
    str_copy_to(buffer, fragment);
    session->incoming = str_skip(session->incoming, fragment.length);
    *count = fragment.length;
    BIO_clear_retry_flags(bio);
    if (fragment.length == 0)
        BIO_set_retry_read(bio);
    return fragment.length > 0;
}

static int on_bio_write(BIO *bio, const char *bytes, size_t size, size_t *count)
{
    struct tls_session *session = BIO_get_data(bio);
    struct buffer *ciphertext = &session->transport.ciphertext;
    if (!ciphertext->data) {
        *ciphertext = free_ciphertext;
        free_ciphertext = (struct buffer){};
    }
    buffer_append(ciphertext, (struct str){bytes, size});
    *count = size;
    return !ciphertext->failed;
}

static long on_bio_control(BIO *, int command, long, void *)
{
    return command == BIO_CTRL_FLUSH;
}

/* OpenSSL's own memory BIOs would retain 35 KB for each connection. */
bool tls_record_attach_bio(struct tls_session *session)
{
    static BIO_METHOD *method;
    if (!method && (method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "connection"))) {
        BIO_meth_set_read_ex(method, on_bio_read);
        BIO_meth_set_write_ex(method, on_bio_write);
        BIO_meth_set_ctrl(method, on_bio_control);
    }
    BIO *bio = method ? BIO_new(method) : nullptr;
    if (!bio)
        return false;
    BIO_set_data(bio, session);
    BIO_set_init(bio, 1);
    SSL_set_bio(session->ssl, bio, bio);
    return true;
}

void tls_record_fail(struct tls_session *session)
{
    struct connection *connection = session->connection;
    struct transport *transport = &session->transport;
    long verify_result = SSL_get_verify_result(session->ssl);
    if (!connection->error)
        transport->failure_reason = verify_result == X509_V_OK
                                        ? ERR_reason_error_string(ERR_peek_error())
                                        : X509_verify_cert_error_string(verify_result);
    ERR_clear_error();
    connection_fail_with_alert(connection, EPROTO);
}

bool tls_is_http2_negotiated(const struct connection *connection)
{
    const unsigned char *name;
    unsigned length;
    SSL_get0_alpn_selected(tls_get_session(connection->transport)->ssl, &name, &length);
    return str_equal((struct str){(const char *)name, length}, STR("h2"));
}

/* In TLS 1.2, a read makes OpenSSL write only to reject a renegotiation, after which it continues.
 * HTTP/2 must close the connection instead (RFC 9113, section 9.2.1). */
static bool is_renegotiation_fatal(const struct tls_session *session)
{
    return SSL_version(session->ssl) == TLS1_2_VERSION &&
           tls_is_http2_negotiated(session->connection);
}

size_t tls_record_decrypt(struct transport *transport, struct str records, char *plaintext)
{
    struct tls_session *session = tls_get_session(transport);
    size_t length = 0, capacity = records.length + TRANSPORT_RECORD_SIZE;
    size_t unsent_length = transport->ciphertext.length;
    int error = SSL_ERROR_NONE;
    session->incoming = records;
    ERR_clear_error();
    while (session->incoming.length && error == SSL_ERROR_NONE) {
        size_t count;
        if (SSL_read_ex(session->ssl, plaintext + length, capacity - length, &count))
            length += count;
        else
            error = SSL_get_error(session->ssl, 0);
    }
    session->incoming = (struct str){};
    if (error == SSL_ERROR_ZERO_RETURN)
        connection_end_input(session->connection);
    else if ((error != SSL_ERROR_NONE && error != SSL_ERROR_WANT_READ) ||
             (transport->ciphertext.length > unsent_length && is_renegotiation_fatal(session)))
        tls_record_fail(session);
    return length;
}

void tls_record_encrypt(struct transport *transport, struct str plaintext)
{
    struct tls_session *session = tls_get_session(transport);
    size_t count;
    if (session->is_ticket_deferred)
        SSL_new_session_ticket(session->ssl); /* no effect before TLS 1.3 */
    session->is_ticket_deferred = false;
    if (!SSL_write_ex(session->ssl, plaintext.data, plaintext.length, &count))
        tls_record_fail(session);
}

void tls_record_encrypt_close_notify(struct transport *transport)
{
    struct tls_session *session = tls_get_session(transport);
    if (!session->has_sent_close_notify && SSL_shutdown(session->ssl) < 0)
        tls_record_fail(session);
    session->has_sent_close_notify = true;
}

void tls_record_release_ciphertext(struct transport *transport)
{
    struct buffer *ciphertext = &transport->ciphertext;
    if (ciphertext->capacity > free_ciphertext.capacity && !ciphertext->failed) {
        free(free_ciphertext.data);
        free_ciphertext = *ciphertext;
    } else {
        free(ciphertext->data);
    }
    *ciphertext = (struct buffer){};
}
