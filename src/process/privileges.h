/* The user that workers run as, and the capabilities that the supervisor retains. */
#pragma once

#include "config/config.h"

#include <sys/types.h>

static constexpr size_t IDENTITY_MAX_GROUPS = 256;

struct identity {
    bool should_switch_user; /* true only if root started the daemon; otherwise the rest is unset */
    uid_t user;
    gid_t group;
    int group_count;
    gid_t groups[IDENTITY_MAX_GROUPS];
};

/* An identity as it is sent to a worker or to an upgraded supervisor, which may be of another
 * version. A change to this format needs a new CHANNEL_PROTOCOL. */
struct encoded_identity {
    uint32_t words[3 + IDENTITY_MAX_GROUPS]; /* should_switch_user, user, group, then the groups */
};

/* Returns the used part of `encoded`. */
struct str identity_encode(const struct identity *identity, struct encoded_identity *encoded);

/* Returns false if the length of `bytes` is invalid. */
[[nodiscard]] bool identity_decode(struct identity *identity, struct str bytes);

[[nodiscard]] bool identity_find(struct identity *identity, const struct config *config,
                                 struct error_message *error_message);

/* Switches user irreversibly and drops all capabilities. Call it before any thread starts. */
[[nodiscard]] bool identity_switch(const struct identity *identity,
                                   struct error_message *error_message);

/* Drops every capability that the supervisor does not need. */
[[nodiscard]] bool privileges_limit_supervisor(struct error_message *error_message);
