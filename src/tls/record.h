/* The record layer: OpenSSL reading from and writing to memory. Private to tls/. */
#pragma once

#include "net/transport.h"

struct tls_session {
    struct transport transport;
    struct ssl_st *ssl;
    struct connection *connection;
    struct str incoming;           /* the records for the OpenSSL call in progress */
    struct buffer handshake_input; /* the records for the next step of the handshake */
    struct list step_link;
    struct deadline handshake_deadline;
    bool has_sent_close_notify;
    bool is_ticket_deferred; /* the session ticket is sent with the first application data */
};

static inline struct tls_session *tls_get_session(const struct transport *transport)
{
    return CONTAINER_OF(transport, struct tls_session, transport);
}

/* Makes `ssl` read from `incoming` and write to `ciphertext`. Returns false if out of memory. */
[[nodiscard]] bool tls_record_attach_bio(struct tls_session *session);

/* Sends the pending alert, and fails the connection with the reason in OpenSSL's error queue. */
void tls_record_fail(struct tls_session *session);

/* See struct transport_operations. */
size_t tls_record_decrypt(struct transport *transport, struct str records, char *plaintext);
void tls_record_encrypt(struct transport *transport, struct str plaintext);
void tls_record_encrypt_close_notify(struct transport *transport);
void tls_record_release_ciphertext(struct transport *transport);
