#include "process/resources.h"

#include "base/macros.h"
#include "base/str.h"

#include <limits.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static constexpr size_t RESERVED_DESCRIPTORS = 32;
static constexpr size_t SUPERVISOR_TASKS =
    3; /* the main thread, the log thread and a forked task */
static constexpr size_t WORKER_TASKS =
    4; /* besides the pool: the loop, two logs and a password check */

struct controller {
    const char *name;
    size_t (*read_limit)(const char *directory, bool is_unified); /* SIZE_MAX for none */
};

/* Reads up to two numbers. A missing number, "max" or -1 gives 0 or less. */
static void read_numbers(const char *directory, const char *name, long long numbers[2])
{
    char path[2 * PATH_MAX], line[64] = "", *rest;
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(line, sizeof line, file))
            line[0] = '\0';
        fclose(file);
    }
    numbers[0] = strtoll(line, &rest, 10);
    numbers[1] = strtoll(rest, nullptr, 10);
}

static size_t read_cpu_quota(const char *directory, bool is_unified)
{
    long long quota[2], period[2];
    read_numbers(directory, is_unified ? "cpu.max" : "cpu.cfs_quota_us", quota);
    if (!is_unified) {
        read_numbers(directory, "cpu.cfs_period_us", period);
        quota[1] = period[0];
    }
    return quota[0] > 0 && quota[1] > 0 ? (size_t)howmany(quota[0], quota[1]) : SIZE_MAX;
}

static size_t read_memory_limit(const char *directory, bool is_unified)
{
    long long bytes[2];
    read_numbers(directory, is_unified ? "memory.max" : "memory.limit_in_bytes", bytes);
    return bytes[0] > 0 ? (size_t)bytes[0] : SIZE_MAX;
}

static size_t read_task_limit(const char *directory, bool)
{
    long long tasks[2];
    read_numbers(directory, "pids.max", tasks);
    return tasks[0] > 0 ? (size_t)tasks[0] : SIZE_MAX;
}

/* The limits of all ancestors apply too. In a container the mount point may be the process's own
 * cgroup, whose path then does not exist; the walk ends at the mount point, which has the limit. */
static size_t get_hierarchy_limit(const struct controller *controller, const char *mount,
                                  struct str group, bool is_unified)
{
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%s%.*s/", mount, STR_PRINTED(group));
    size_t limit = SIZE_MAX;
    for (char *slash; (slash = strrchr(directory, '/')) && slash >= directory + strlen(mount);) {
        *slash = '\0';
        limit = MIN(limit, controller->read_limit(directory, is_unified));
    }
    return limit;
}

static size_t get_group_limit(const struct controller *controller, struct str group,
                              bool is_unified)
{
    size_t limit = SIZE_MAX;
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    if (!mounts)
        return limit;
    for (struct mntent *mount; (mount = getmntent(mounts));)
        if (strcmp(mount->mnt_type, is_unified ? "cgroup2" : "cgroup") == 0 &&
            (is_unified || hasmntopt(mount, controller->name)))
            limit = MIN(limit, get_hierarchy_limit(controller, mount->mnt_dir, group, is_unified));
    endmntent(mounts);
    return limit;
}

/* Each line is ID:CONTROLLERS:PATH, with no controllers for cgroup v2. */
static size_t get_cgroup_limit(const struct controller *controller)
{
    size_t limit = SIZE_MAX;
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups)
        return limit;
    for (char line[PATH_MAX]; fgets(line, sizeof line, groups);) {
        struct str rest = {line, strcspn(line, "\n")};
        str_cut(&rest, ':');
        struct str controllers = str_cut(&rest, ':');
        if (controllers.length == 0 || str_list_has(controllers, str_from(controller->name)))
            limit = MIN(limit, get_group_limit(controller, rest, controllers.length == 0));
    }
    fclose(groups);
    return limit;
}

unsigned resources_get_core_count(void)
{
    cpu_set_t allowed[8]; /* 1,024 CPUs each; the kernel rejects a set that is too small */
    if (sched_getaffinity(0, sizeof allowed, allowed) < 0)
        return 1;
    size_t affinity = CPU_COUNT_S(sizeof allowed, allowed);
    size_t quota = get_cgroup_limit(&(struct controller){"cpu", read_cpu_quota});
    return MIN(affinity, quota);
}

size_t resources_get_memory_size(void)
{
    size_t machine = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)getpagesize();
    size_t limit = get_cgroup_limit(&(struct controller){"memory", read_memory_limit});
    return MIN(machine, limit);
}

/* The tasks that pids.max and RLIMIT_NPROC leave for all workers. */
static size_t get_worker_task_limit(void)
{
    struct rlimit user_limit;
    getrlimit(RLIMIT_NPROC, &user_limit);
    size_t limit = get_cgroup_limit(&(struct controller){"pids", read_task_limit});
    if (getuid() != 0) /* root is exempt */
        limit = MIN(limit, user_limit.rlim_cur);
    return limit - MIN(limit, SUPERVISOR_TASKS);
}

size_t resources_get_max_workers(size_t threads)
{
    return get_worker_task_limit() / (threads + WORKER_TASKS);
}

size_t resources_get_max_threads(unsigned workers)
{
    size_t share = get_worker_task_limit() / 2 / workers;
    return share > WORKER_TASKS ? share - WORKER_TASKS : 1;
}

static size_t get_unused_limit(int resource, size_t used_pages)
{
    struct rlimit limit;
    getrlimit(resource, &limit);
    size_t used = used_pages * (size_t)getpagesize();
    return limit.rlim_cur == RLIM_INFINITY ? SIZE_MAX : limit.rlim_cur - MIN(limit.rlim_cur, used);
}

size_t resources_get_free_address_space(void)
{
    if (get_unused_limit(RLIMIT_AS, 0) == SIZE_MAX && get_unused_limit(RLIMIT_DATA, 0) == SIZE_MAX)
        return SIZE_MAX;
    size_t total_pages = 0, data_pages = 0;
    FILE *file = fopen("/proc/self/statm", "re");
    if (file) {
        /* NOLINTNEXTLINE(bugprone-unchecked-string-to-number-*): page counts fit in size_t. */
        if (fscanf(file, "%zu %*u %*u %*u %*u %zu", &total_pages, &data_pages) != 2)
            total_pages = data_pages = 0;
        fclose(file);
    }
    return MIN(get_unused_limit(RLIMIT_AS, total_pages), get_unused_limit(RLIMIT_DATA, data_pages));
}

void resources_raise_descriptor_limit(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

/* An eighth is reserved for open files and backends: most connections are idle and need neither. */
size_t resources_get_max_connections(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    size_t usable = limit.rlim_cur - limit.rlim_cur / 8;
    return usable > RESERVED_DESCRIPTORS ? usable - RESERVED_DESCRIPTORS : 1;
}
