/* A transport is an encryption layer between a connection's socket and its owner, which sees only
 * plaintext. The connection does the socket I/O, and the transport converts between records and
 * plaintext. A plain connection has no transport, so it makes no indirect call. */
#pragma once

#include "net/connection.h"

/* The most plaintext in one record. */
static constexpr int TRANSPORT_RECORD_SIZE = 16 * KIB;

/* Changed by the transport. */
enum handshake_state : uint8_t {
    HANDSHAKE_NEW,
    HANDSHAKE_PENDING, /* waiting for capacity to start */
    HANDSHAKE_QUEUED,  /* started, and waiting for CPU time for its next step */
    HANDSHAKE_READING, /* started, and waiting for records from the peer */
    HANDSHAKE_ESTABLISHED,
    HANDSHAKE_FAILED,
};

/* Embedded in the implementation's state. */
struct transport {
    const struct transport_operations *operations;
    struct buffer ciphertext;   /* records that have not been sent */
    const char *failure_reason; /* static text for the connection's `error`, or nullptr */
    enum handshake_state handshake_state;
};

/* An operation reports a failure with connection_fail. */
struct transport_operations {
    /* In HANDSHAKE_READING: copies `records` for the next step of the handshake. */
    void (*continue_handshake)(struct transport *, struct str records);
    /* Decrypts all of `records`, leaving no plaintext inside the transport, and returns the length.
     * An earlier read may have begun a record, so `plaintext` has capacity for
     * TRANSPORT_RECORD_SIZE more bytes than `records` has. */
    size_t (*decrypt)(struct transport *, struct str records, char *plaintext);
    /* Appends to `ciphertext`. */
    void (*encrypt)(struct transport *, struct str plaintext);
    /* Appends the end-of-stream record to `ciphertext`, on the first call only. */
    void (*encrypt_end_of_stream)(struct transport *);
    /* Frees or recycles the memory of `ciphertext`, which is empty. */
    void (*release_ciphertext)(struct transport *);
    /* The transport's memory use in bytes, for load shedding. */
    size_t (*get_memory_usage)(const struct transport *);
    void (*destroy)(struct transport *);
};

static inline bool transport_is_handshaking(const struct transport *transport)
{
    return transport && transport->handshake_state != HANDSHAKE_ESTABLISHED;
}

/* For transports. */

/* Decrypts into `input` the `records` that arrived together with the end of the handshake. */
void connection_decrypt_input(struct connection *connection, struct str records);

/* Reports the peer's end-of-stream record. A TCP close without one is the error ECONNRESET, since
 * an attacker can forge it. */
void connection_end_input(struct connection *connection);

/* Makes one attempt to send `ciphertext`, which ends with a fatal alert, then sets `error`. */
void connection_fail_with_alert(struct connection *connection, int error);
