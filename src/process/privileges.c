#include "process/privileges.h"

#include "process/forked_task.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Keep this equal to CapabilityBoundingSet in the service unit. */
static const uint32_t supervisor_capabilities =
    1U << CAP_NET_BIND_SERVICE |          /* ports below 1024 */
    1U << CAP_SETUID | 1U << CAP_SETGID | /* starting workers */
    1U << CAP_KILL |                      /* killing workers */
    1U << CAP_DAC_OVERRIDE |              /* keys and logs that belong to others */
    1U << CAP_CHOWN;                      /* the workers' state directory */

static bool look_up_user(const struct forked_task *task, struct error_message *error_message)
{
    const char *name = task->input;
    struct identity *identity = task->output;
    const struct passwd *account = getpwnam(name);
    if (!account)
        return error_message_set(error_message, "there is no user named %s", name);
    identity->user = account->pw_uid;
    identity->group = account->pw_gid;
    identity->group_count = COUNT_OF(identity->groups);
    if (getgrouplist(name, identity->group, identity->groups, &identity->group_count) < 0)
        return error_message_set(error_message, "user %s is in more than %zu groups", name,
                                 COUNT_OF(identity->groups));
    return true;
}

/* The lookup runs in a forked task, because NSS modules would stay loaded. */
bool identity_find(struct identity *identity, const struct config *config,
                   struct error_message *error_message)
{
    *identity = (struct identity){.should_switch_user = geteuid() == 0};
    struct forked_task task = {"the user lookup", look_up_user, config->server.user.data, identity,
                               sizeof *identity};
    return !identity->should_switch_user || forked_task_run(&task, error_message);
}

struct str identity_encode(const struct identity *identity, struct encoded_identity *encoded)
{
    uint32_t *end = encoded->words;
    *end++ = identity->should_switch_user;
    *end++ = identity->user;
    *end++ = identity->group;
    for (int index = 0; index < identity->group_count; index++)
        *end++ = identity->groups[index];
    return (struct str){(const char *)encoded->words, (end - encoded->words) * sizeof *end};
}

bool identity_decode(struct identity *identity, struct str bytes)
{
    struct encoded_identity encoded;
    const uint32_t *words = encoded.words;
    size_t word_count = bytes.length / sizeof *words;
    if (word_count < 3 || bytes.length > sizeof encoded || bytes.length % sizeof *words)
        return false;
    memcpy(&encoded, bytes.data, bytes.length);
    *identity =
        (struct identity){.should_switch_user = words[0], .user = words[1], .group = words[2]};
    for (size_t index = 3; index < word_count; index++)
        identity->groups[identity->group_count++] = words[index];
    return true;
}

/* With no_new_privs set, not even root regains a capability by executing a program. */
static bool restrict_capabilities(uint32_t mask, struct error_message *error_message)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct current[_LINUX_CAPABILITY_U32S_3] = {};
    struct __user_cap_data_struct restricted[_LINUX_CAPABILITY_U32S_3] = {};
    if (syscall(SYS_capget, &header, current) == 0) {
        restricted[0].effective = restricted[0].permitted = current[0].permitted & mask;
        restricted[0].inheritable = current[0].inheritable & mask;
        if (syscall(SYS_capset, &header, restricted) == 0 &&
            prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0)
            return true;
    }
    return error_message_set(error_message, "cannot drop capabilities: %s", strerror(errno));
}

/* Otherwise a compromised worker could inject input into root's shell with TIOCSTI. */
static void detach_from_terminal(void)
{
    int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (terminal < 0)
        return;
    ioctl(terminal, TIOCNOTTY);
    close(terminal);
}

bool identity_switch(const struct identity *identity, struct error_message *error_message)
{
    detach_from_terminal();
    /* With `user = root`, workers retain root's file access and no other capability. */
    if (identity->should_switch_user && identity->user == 0)
        return restrict_capabilities(1U << CAP_DAC_OVERRIDE, error_message);
    if (identity->should_switch_user && (setgroups(identity->group_count, identity->groups) < 0 ||
                                         setgid(identity->group) < 0 || setuid(identity->user) < 0))
        return error_message_set(error_message, "cannot switch to user %u: %s", identity->user,
                                 strerror(errno));
    return restrict_capabilities(0, error_message);
}

bool privileges_limit_supervisor(struct error_message *error_message)
{
    return restrict_capabilities(supervisor_capabilities, error_message);
}
