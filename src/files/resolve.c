#include "files/resolve.h"

#include "config/excluded_paths.h"
#include "files/file_stat.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

static constexpr int MAX_SYMLINKS = 40; /* as in the kernel */

struct walk {
    const struct document_root *root;
    struct watcher *watcher;
    bool should_check_symlinks;
    unsigned symlink_count;
    struct str root_path; /* the real path of the document root, once resolved */
    struct resolution *result;
};

static int open_without_links(const char *path, int flags)
{
    struct open_how how = {.flags = flags | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS};
    return (int)syscall(SYS_openat2, AT_FDCWD, *path ? path : "/", &how, sizeof how);
}

/* Without O_NONBLOCK, opening a FIFO would block until it has a writer. */
int resolve_reopen(const char *path)
{
    return open_without_links(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
}

/* Kubernetes mounts a volume's files as symlinks into directories such as `..data`. Those are
 * allowed in a symlink target, but not in a request path. */
static bool has_dotfile(struct str path, bool is_symlink_target)
{
    for (size_t index = 1; index < path.length; index++) {
        if (path.data[index] != '.' || path.data[index - 1] != '/')
            continue;
        struct str rest = str_skip(path, index);
        struct str name = str_cut(&rest, '/');
        if (!(index == 1 && str_equal(name, STR(".well-known"))) &&
            !(is_symlink_target && str_starts_with(name, STR(".."))))
            return true;
    }
    return false;
}

bool resolve_is_hidden(const struct document_root *root, struct str path)
{
    return (!root->options.dotfiles && has_dotfile(path, false)) ||
           excluded_paths_contain(&root->options.excluded_paths, path);
}

static struct str get_current_path(const struct walk *walk)
{
    return (struct str){walk->result->path, walk->result->length};
}

static void truncate_path(struct walk *walk, size_t length)
{
    walk->result->length = length;
    walk->result->path[length] = '\0';
}

static void move_to_parent(struct walk *walk)
{
    const char *slash = strrchr(walk->result->path, '/');
    truncate_path(walk, slash ? slash - walk->result->path : 0);
}

static bool is_exposed(const struct walk *walk)
{
    const struct document_root_options *options = &walk->root->options;
    struct str path = get_current_path(walk);
    if (!str_starts_with(path, walk->root_path))
        return options->outside_symlinks;
    path = str_skip(path, walk->root_path.length);
    if (path.length && path.data[0] != '/')
        return options->outside_symlinks;
    return (options->dotfiles || !has_dotfile(path, true)) &&
           !excluded_paths_contain(&options->excluded_paths, path);
}

static int open_current_path(struct walk *walk)
{
    if (!is_exposed(walk))
        return EXDEV;
    struct resolution *result = walk->result;
    if ((result->descriptor = resolve_reopen(result->path)) >= 0)
        return 0;
    if (errno != EACCES)
        return errno;
    /* A directory with search but no read permission can still have an index file. */
    result->descriptor = open_without_links(result->path, O_PATH | O_DIRECTORY);
    return result->descriptor >= 0 ? 0 : EACCES;
}

static int walk_path(struct walk *walk, struct str path, bool is_last);

/* Returns EINVAL, and leaves the path unchanged, if it is not a symlink. */
static int follow_link(struct walk *walk, bool is_last)
{
    char target[PATH_MAX];
    ssize_t length = readlink(walk->result->path, target, sizeof target);
    if (length < 0)
        return errno;
    if (++walk->symlink_count > MAX_SYMLINKS)
        return ELOOP;
    walk->result->minimum_date =
        file_stat_get_path_change_time(get_current_path(walk), 0, walk->result->minimum_date);
    move_to_parent(walk);
    if (target[0] == '/')
        truncate_path(walk, 0);
    return walk_path(walk, (struct str){target, length}, is_last);
}

/* The last component is rarely a symlink, so opening it first saves a readlink. */
static int open_last_component(struct walk *walk)
{
    int open_error = open_current_path(walk);
    if (open_error != ELOOP && open_error != EXDEV)
        return open_error;
    int error = follow_link(walk, true);
    if (error == EINVAL)
        return open_error == ELOOP ? ESTALE : open_error;
    return error;
}

static int walk_component(struct walk *walk, struct str name, bool is_last)
{
    if (str_equal(name, STR("..")))
        move_to_parent(walk);
    if (name.length == 0 || str_equal(name, STR(".")) || str_equal(name, STR("..")))
        return is_last ? open_last_component(walk) : 0;
    struct resolution *result = walk->result;
    if (result->length + name.length + 2 >= sizeof result->path)
        return ENAMETOOLONG;
    truncate_path(walk, str_copy_to(str_copy_to(result->path + result->length, STR("/")), name) -
                            result->path);
    bool is_directory =
        walk->watcher && watcher_add_path(walk->watcher, get_current_path(walk), is_last);
    if (is_last)
        return open_last_component(walk);
    int error = is_directory && !walk->should_check_symlinks ? 0 : follow_link(walk, false);
    return error == EINVAL ? 0 : error;
}

static int walk_path(struct walk *walk, struct str path, bool is_last)
{
    int error = 0;
    while (!error && path.data) {
        struct str name = str_cut(&path, '/');
        error = walk_component(walk, name, is_last && !path.data);
    }
    return error;
}

int resolve_path(const struct document_root *root, struct str path, struct watcher *watcher,
                 bool should_check_symlinks, struct resolution *result)
{
    struct walk walk = {.root = root,
                        .watcher = watcher,
                        .should_check_symlinks = should_check_symlinks,
                        .result = result};
    result->descriptor = -1;
    result->minimum_date = root->options.minimum_date;
    truncate_path(&walk, 0);
    int error = walk_path(&walk, root->options.path, false);
    char root_path[PATH_MAX];
    str_copy_to(root_path, get_current_path(&walk));
    result->root_length = result->length;
    walk.root_path = (struct str){root_path, result->length};
    /* A symlink target may pass outside the root, but no request component may be resolved there.
     */
    while (!error && result->descriptor < 0) {
        struct str name = str_cut(&path, '/');
        error = is_exposed(&walk) ? walk_component(&walk, name, !path.data) : EXDEV;
    }
    return error;
}
