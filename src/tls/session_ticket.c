/* Each key is a line of text. The first key encrypts, and every key decrypts. Generated keys have
 * the same format, after a comment line with the first key's creation time. */
#include "tls/session_ticket.h"

#include <openssl/core_names.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <time.h>

static constexpr int KEY_LIMIT = 16;
static constexpr int MINIMUM_KEY_LENGTH = 32;
static constexpr size_t NAME_SIZE = 16;
static constexpr size_t SECRET_SIZE = 32;

#define GENERATED_KEYS_NAME STR("ticket keys")

struct key {
    unsigned char name[SHA256_DIGEST_LENGTH];    /* a ticket starts with NAME_SIZE bytes of it */
    unsigned char secrets[SHA512_DIGEST_LENGTH]; /* for the cipher, then for the MAC */
};

static struct {
    const struct shared_resource *resource;
    bool is_from_file;
    uint64_t version;
    struct key keys[KEY_LIMIT];
    size_t count;
    EVP_CIPHER *cipher;
} tickets;

static bool read_key_line(struct str *text, struct str *line)
{
    while (text->length) {
        *line = str_trim(str_cut_line(text));
        if (line->length && line->data[0] != '#' && line->data[0] != ';')
            return true;
    }
    return false;
}

static bool is_graphic_ascii(struct str line)
{
    for (size_t index = 0; index < line.length; index++)
        if ((unsigned char)line.data[index] <= ' ' || (unsigned char)line.data[index] > '~')
            return false;
    return true;
}

static bool check_key_file(const struct secret *secret, const struct str contents[],
                           struct error_message *error_message)
{
    const char *path = secret->paths[0].data;
    size_t count = 0;
    for (struct str text = contents[0], line; read_key_line(&text, &line); count++)
        if (line.length < MINIMUM_KEY_LENGTH || !is_graphic_ascii(line))
            return error_message_set(
                error_message,
                "%s: key %zu is not one word of at least %d ASCII characters: make "
                "one with 'openssl rand -hex 32'",
                path, count + 1, MINIMUM_KEY_LENGTH);
    return (count > 0 && count <= KEY_LIMIT) ||
           error_message_set(error_message, "%s has %zu keys, and needs 1 to %d", path, count,
                             KEY_LIMIT);
}

struct secret tls_session_ticket_get_secret(const struct server_config *config)
{
    static const struct secret_kind kind = {
        .name = "ticket keys", .retains_last_valid = true, .check = check_key_file};
    return (struct secret){&kind, {config->ticket_keys}, 0};
}

/* A key encrypts for one ticket_lifetime and decrypts for another, until its last ticket
 * expires. */
bool tls_session_ticket_rotate_keys(const struct config *config)
{
    if (!config->certificate_count || config->server.ticket_keys.data)
        return true;
    const struct shared_resource *resource = shared_resource_find(GENERATED_KEYS_NAME);
    struct str previous_keys = resource ? resource->bytes : STR("#0\n");
    uint64_t created_at = 0, now = time(nullptr);
    str_parse_number(str_skip(str_cut(&previous_keys, '\n'), 1), &created_at);
    if (now >= created_at && now - created_at < config->server.ticket_lifetime / 1000)
        return true;
    unsigned char random[SECRET_SIZE];
    char hex[2 * SECRET_SIZE], text[256];
    if (RAND_priv_bytes(random, sizeof random) != 1)
        return false;
    snprintf(text, sizeof text, "#%llu\n%.*s\n%.*s\n", (unsigned long long)now, (int)sizeof hex,
             str_format_hex(hex, random, sizeof random).data,
             (int)strcspn(previous_keys.data, "\n"), previous_keys.data);
    bool is_stored = shared_resource_set_bytes(GENERATED_KEYS_NAME, str_from(text));
    explicit_bzero(random, sizeof random);
    explicit_bzero(hex, sizeof hex);
    explicit_bzero(text, sizeof text);
    return is_stored;
}

static void derive_keys(void)
{
    struct str contents[SECRET_MAX_FILES] = {tickets.resource->bytes}, line;
    if (tickets.is_from_file)
        secret_split_contents(tickets.resource->bytes, contents);
    explicit_bzero(tickets.keys, sizeof tickets.keys);
    tickets.version = tickets.resource->version;
    tickets.count = 0;
    while (tickets.count < KEY_LIMIT && read_key_line(&contents[0], &line)) {
        struct key *key = &tickets.keys[tickets.count];
        tickets.count += SHA512((const unsigned char *)line.data, line.length, key->secrets) &&
                         SHA256(key->secrets, sizeof key->secrets, key->name);
    }
}

static struct key *find_key(const unsigned char *name)
{
    for (size_t index = 0; index < tickets.count; index++)
        if (memcmp(tickets.keys[index].name, name, NAME_SIZE) == 0)
            return &tickets.keys[index];
    return nullptr;
}

/* Returns 0 for an unknown key, 1 for success, and 2 to have OpenSSL issue a new ticket: a client
 * uses a TLS 1.3 ticket only once. */
static int on_ticket(SSL *ssl, unsigned char *name, unsigned char *iv, EVP_CIPHER_CTX *cipher,
                     EVP_MAC_CTX *mac, int is_encrypting)
{
    if (tickets.version != tickets.resource->version)
        derive_keys();
    struct key *key = is_encrypting && tickets.count ? tickets.keys : find_key(name);
    if (!key)
        return 0;
    memcpy(name, key->name, NAME_SIZE);
    OSSL_PARAM digest[] = {OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 0),
                           OSSL_PARAM_construct_end()};
    if ((is_encrypting && RAND_bytes(iv, EVP_CIPHER_get_iv_length(tickets.cipher)) != 1) ||
        !EVP_CipherInit_ex2(cipher, tickets.cipher, key->secrets, iv, is_encrypting, nullptr) ||
        !EVP_MAC_init(mac, key->secrets + SECRET_SIZE, SECRET_SIZE, digest))
        return -1;
    return !is_encrypting && (key != tickets.keys || SSL_version(ssl) >= TLS1_3_VERSION) ? 2 : 1;
}

/* A session resumes only with its original SNI name (RFC 6066, section 3). */
static int on_client_hello(SSL *ssl, int *, void *)
{
    const unsigned char *name = (const unsigned char *)"";
    unsigned char digest[SHA256_DIGEST_LENGTH];
    size_t length = 0;
    SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_server_name, &name, &length);
    return SHA256(name, length, digest) && SSL_set_session_id_context(ssl, digest, sizeof digest);
}

bool tls_session_ticket_enable(SSL_CTX *context, const struct server_config *config,
                               struct error_message *error_message)
{
    struct secret secret = tls_session_ticket_get_secret(config);
    tickets.is_from_file = config->ticket_keys.data != nullptr;
    tickets.resource = tickets.is_from_file ? secret_get_resource(&secret)
                                            : shared_resource_find(GENERATED_KEYS_NAME);
    if (!tickets.cipher)
        tickets.cipher = EVP_CIPHER_fetch(nullptr, "AES-256-CBC", nullptr);
    if (!tickets.resource || !tickets.cipher)
        return error_message_set(error_message,
                                 "cannot initialize session tickets: no keys, or no AES-256-CBC");
    SSL_CTX_set_timeout(context, (long)(config->ticket_lifetime / 1000));
    SSL_CTX_set_num_tickets(context, 1);
    SSL_CTX_set_client_hello_cb(context, on_client_hello, nullptr);
    return SSL_CTX_set_tlsext_ticket_key_evp_cb(context, on_ticket);
}
