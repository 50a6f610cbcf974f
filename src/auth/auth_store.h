/* The current contents of a password file (htpasswd) or a token file. Loop thread only.
 *
 * Credentials are looked up by a salted digest, so that no comparison leaks a secret through its
 * timing, and a verified password is cached without being stored. */
#pragma once

#include "codec/digest.h"
#include "config/secret.h"

extern const struct secret_kind password_file_kind, token_file_kind;

struct auth_store;

/* Routes that name the same file share one store. Returns nullptr on failure. */
[[nodiscard]] struct auth_store *auth_store_open(const struct secret *file,
                                                 struct error_message *error_message);

/* `store` may be nullptr. */
void auth_store_close(struct auth_store *store);

/* Reloads the file if it changed. Returns false while it is unreadable; no credentials match then.
 */
bool auth_store_refresh(struct auth_store *store);

/* `credentials` is a token, or Basic credentials in base64. Returns false if out of memory. */
[[nodiscard]] bool auth_store_digest_credentials(struct str credentials,
                                                 struct digest_value *credential_digest);

/* Returns the user: empty for a token, absent for an unknown digest. This result and that of
 * auth_store_get_hash are valid until the next refresh. */
struct str auth_store_find_user(const struct auth_store *store,
                                const struct digest_value *credential_digest);

/* Returns the hash to verify the password of `user` against. An unknown user gets another user's,
 * always the same, so that timing does not reveal which users exist. Absent if the file has no
 * users. */
struct str auth_store_get_hash(const struct auth_store *store, struct str user, bool *exists);

/* Does nothing if the user's hash is no longer `hash`. */
void auth_store_cache_credentials(struct auth_store *store, struct str user, struct str hash,
                                  const struct digest_value *credential_digest);
