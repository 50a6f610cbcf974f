#include "tls/sni.h"

#include "base/log.h"
#include "stats/stats.h"
#include "tls/certificate.h"

#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>

static constexpr size_t NAME_SIZE = 256;

struct certificate_entry {
    const struct certificate_config *config;
    const struct shared_resource *resource;
    uint64_t version;
    struct tls_certificate certificate;
};

/* A node in the list of certificates for one name. Only the first node is in the hash table. */
struct candidate {
    struct hash_table_link link;
    const struct tls_certificate *certificate;
    struct candidate *next;
};

static struct {
    unsigned reference_count;
    struct certificate_entry *entries;
    size_t count;
    bool is_indexed;
    struct hash_table by_name;
    struct arena arena; /* for the candidates and their names */
    const struct candidate *fallback;
} certificates;

/* Returns `name` in lower case with no trailing dot, or an empty string if it is too long. */
static struct str normalize_name(struct str name, char buffer[NAME_SIZE])
{
    name.length -= str_ends_with(name, STR("."));
    size_t length = name.length < NAME_SIZE ? name.length : 0;
    for (size_t index = 0; index < length; index++)
        buffer[index] = str_lower(name.data[index]);
    return (struct str){buffer, length};
}

static struct candidate *find_candidates(struct str name)
{
    struct hash_table_link *link = hash_table_find(&certificates.by_name, name);
    return link ? CONTAINER_OF(link, struct candidate, link) : nullptr;
}

static struct candidate *create_candidate(const struct tls_certificate *certificate)
{
    struct candidate *candidate = arena_allocate(&certificates.arena, sizeof *candidate);
    if (candidate)
        *candidate = (struct candidate){.certificate = certificate};
    return candidate;
}

/* An SSL object has one certificate for each key type, so the first of a type in the config is
 * used. */
static void add_candidate(struct candidate *candidate, const struct tls_certificate *certificate)
{
    int type = EVP_PKEY_get_base_id(certificate->key);
    for (; candidate && EVP_PKEY_get_base_id(candidate->certificate->key) != type;
         candidate = candidate->next)
        if (!candidate->next)
            candidate->next = create_candidate(certificate);
}

static void add_name(const ASN1_STRING *text, const struct tls_certificate *certificate)
{
    char buffer[NAME_SIZE];
    struct str name = {(const char *)ASN1_STRING_get0_data(text), ASN1_STRING_length(text)};
    name = arena_copy(&certificates.arena, normalize_name(name, buffer));
    struct candidate *candidate = find_candidates(name);
    if (candidate)
        add_candidate(candidate, certificate);
    else if (name.length && (candidate = create_candidate(certificate)))
        certificates.arena.failed |=
            !hash_table_insert(&certificates.by_name, &candidate->link, name);
    if (!certificates.fallback)
        certificates.fallback = candidate;
}

/* The common name is used only if there is no DNS subjectAltName (RFC 6125, section 6.4.4). */
static void add_names(const struct tls_certificate *certificate)
{
    GENERAL_NAMES *names =
        X509_get_ext_d2i(certificate->leaf, NID_subject_alt_name, nullptr, nullptr);
    bool has_name = false;
    for (int index = 0; index < sk_GENERAL_NAME_num(names); index++) {
        const GENERAL_NAME *name = sk_GENERAL_NAME_value(names, index);
        has_name |= name->type == GEN_DNS;
        if (name->type == GEN_DNS)
            add_name(name->d.dNSName, certificate);
    }
    GENERAL_NAMES_free(names);
    const X509_NAME *subject = X509_get_subject_name(certificate->leaf);
    int common_name_index = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (!has_name && common_name_index >= 0)
        add_name(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, common_name_index)),
                 certificate);
    if (!certificates.fallback)
        certificates.fallback = create_candidate(certificate);
}

static void free_index(void)
{
    hash_table_free(&certificates.by_name);
    arena_free(&certificates.arena);
    certificates.by_name = (struct hash_table){};
    certificates.arena = (struct arena){};
    certificates.fallback = nullptr;
    certificates.is_indexed = false;
}

static bool build_index(void)
{
    free_index();
    for (size_t index = 0; index < certificates.count; index++)
        add_names(&certificates.entries[index].certificate);
    certificates.is_indexed = !certificates.arena.failed;
    return certificates.is_indexed;
}

static bool load_certificate(struct certificate_entry *entry, struct error_message *error_message)
{
    struct secret secret = tls_certificate_get_secret(entry->config);
    struct str contents[SECRET_MAX_FILES];
    struct tls_certificate certificate;
    if (!entry->resource)
        return error_message_set(error_message, "out of memory");
    if (!secret_split_contents(entry->resource->bytes, contents))
        return error_message_set(error_message, "%s changed, and cannot be used",
                                 secret.paths[0].data);
    if (!tls_certificate_parse(&certificate, &secret, contents, error_message))
        return false;
    tls_certificate_free(&entry->certificate);
    entry->certificate = certificate;
    entry->version = entry->resource->version;
    certificates.is_indexed = false;
    counter_set(stats_open(METRIC_CERTIFICATE_EXPIRY, entry->config->name),
                MAX(tls_certificate_get_expiry(&certificate), 0));
    return true;
}

static void on_renewal(struct shared_resource *)
{
    struct error_message error_message;
    for (size_t index = 0; index < certificates.count; index++) {
        struct certificate_entry *entry = &certificates.entries[index];
        if (entry->version != entry->resource->version && !load_certificate(entry, &error_message))
            log_error("cannot load a renewed certificate, so the worker uses the previous one: %s",
                      error_message.text);
    }
}

bool tls_sni_open(const struct config *config, struct error_message *error_message)
{
    if (certificates.reference_count++)
        return true;
    certificates.entries = calloc(config->certificate_count, sizeof *certificates.entries);
    if (!certificates.entries)
        return error_message_set(error_message, "out of memory");
    for (; certificates.count < config->certificate_count; certificates.count++) {
        struct certificate_entry *entry = &certificates.entries[certificates.count];
        entry->config = &config->certificates[certificates.count];
        struct secret secret = tls_certificate_get_secret(entry->config);
        struct shared_resource *resource = secret_get_resource(&secret);
        entry->resource = resource;
        if (!load_certificate(entry, error_message))
            return false;
        resource->on_change = on_renewal;
    }
    return true;
}

void tls_sni_close(void)
{
    if (--certificates.reference_count)
        return;
    free_index();
    while (certificates.count)
        tls_certificate_free(&certificates.entries[--certificates.count].certificate);
    free(certificates.entries);
}

/* A wildcard matches exactly one label. */
static const struct candidate *match_name(struct str server_name)
{
    char buffer[NAME_SIZE];
    struct str name = normalize_name(server_name, buffer);
    const struct candidate *candidate = find_candidates(name);
    char *dot = memchr(buffer, '.', name.length);
    if (!candidate && dot && dot > buffer) {
        dot[-1] = '*';
        candidate = find_candidates(str_skip(name, dot - 1 - buffer));
    }
    return candidate ? candidate : certificates.fallback;
}

bool tls_sni_select_certificates(SSL *ssl, struct str name)
{
    if (!certificates.is_indexed && !build_index())
        return false;
    for (const struct candidate *candidate = match_name(name); candidate;
         candidate = candidate->next) {
        const struct tls_certificate *certificate = candidate->certificate;
        if (!SSL_use_cert_and_key(ssl, certificate->leaf, certificate->key, certificate->chain, 1))
            return false;
    }
    return true;
}
