#include "store/permissions.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static constexpr char ACL_ATTRIBUTE[] = "system.posix_acl_access";

static bool is_acl_absent(int error)
{
    return error == ENODATA || error == ENOTSUP;
}

/* The staged file can have an ACL from its directory's default ACL. */
static int remove_acl(int descriptor)
{
    if (fgetxattr(descriptor, ACL_ATTRIBUTE, nullptr, 0) < 0)
        return is_acl_absent(errno) ? 0 : errno;
    return fremovexattr(descriptor, ACL_ATTRIBUTE) < 0 ? errno : 0;
}

static int copy_acl(const char *source_path, int descriptor)
{
    char *acl = malloc(XATTR_SIZE_MAX);
    ssize_t size = acl ? getxattr(source_path, ACL_ATTRIBUTE, acl, XATTR_SIZE_MAX) : -1;
    int error = size < 0 || fsetxattr(descriptor, ACL_ATTRIBUTE, acl, size, 0) < 0 ? errno : 0;
    free(acl);
    return error;
}

/* Members of the old group become "other", and members of the new group may have been "other", so
 * both classes get the intersection. An ACL's mode does not show what its entries deny. */
static mode_t restrict_for_new_group(mode_t mode, bool has_acl)
{
    mode_t common = has_acl ? 0 : mode & mode >> 3 & S_IRWXO;
    return (mode & S_IRWXU) | common << 3 | common;
}

/* The old owner moves to the group or other class. The new owner is the worker, which must not
 * start to serve a file that it could not read. */
static mode_t restrict_for_new_owner(mode_t mode, const char *source_path)
{
    mode_t owner = mode & S_IRWXU;
    mode &= owner | owner >> 3 | owner >> 6;
    return faccessat(AT_FDCWD, source_path, R_OK, AT_EACCESS) == 0 ? mode : mode & ~S_IRUSR;
}

int permissions_copy(const struct store_path *source, int descriptor)
{
    char source_path[sizeof "/proc/self/fd/" + STR_NUMBER_SIZE]; /* fgetxattr rejects O_PATH */
    snprintf(source_path, sizeof source_path, "/proc/self/fd/%d", source->entry_descriptor);
    struct stat status;
    bool has_acl = getxattr(source_path, ACL_ATTRIBUTE, nullptr, 0) >= 0;
    if ((!has_acl && !is_acl_absent(errno)) || fstat(descriptor, &status) < 0)
        return errno;
    mode_t mode = source->metadata.mode & ACCESSPERMS;
    if (status.st_gid != source->metadata.group &&
        fchown(descriptor, (uid_t)-1, source->metadata.group) < 0)
        mode = restrict_for_new_group(mode, has_acl);
    if (status.st_uid != source->metadata.user)
        mode = restrict_for_new_owner(mode, source_path);
    int error = has_acl ? copy_acl(source_path, descriptor) : remove_acl(descriptor);
    if (error || (!has_acl && mode == (status.st_mode & ACCESSPERMS)))
        return error;
    return fchmod(descriptor, mode) < 0 ? errno : 0;
}
