/* An LD_PRELOAD library that makes a selected call of one process fail or block. The test selects
 * the call in the shared file that FAULT_PLAN names: see support/faults.py. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>
#include <uv.h>

enum kind {
    KIND_ALLOCATION = 1,
    KIND_JOB = 2,
    KIND_DISK_READ = 4, /* disk calls count only inside a pool job */
    KIND_DISK_WRITE = 8,
    KIND_SOCKET = 16,
    KIND_ACCEPT = 32,
};

static struct plan {
    atomic_int process; /* if negative, every process but that one */
    atomic_int kind;
    atomic_int program_only; /* excludes calls from libraries */
    atomic_int countdown;    /* the fault is injected when it reaches zero */
    atomic_int persistent;   /* also injects into every later call */
    atomic_int error;        /* if 0, the call blocks until `generation` changes */
    atomic_int generation, hit_count;
} *plan;

[[gnu::tls_model("initial-exec")]] static thread_local bool in_job;

[[gnu::constructor]] static void map_plan(void)
{
    const char *path = getenv("FAULT_PLAN");
    int descriptor = path ? open(path, O_RDWR) : -1;
    void *memory = mmap(nullptr, sizeof *plan, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (memory == MAP_FAILED)
        abort();
    close(descriptor);
    plan = memory;
}

static bool is_in_program(const void *address)
{
    Dl_info object, program;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): that is how getauxval returns an address. */
    return dladdr(address, &object) && dladdr((void *)getauxval(AT_ENTRY), &program) &&
           object.dli_fbase == program.dli_fbase;
}

static bool matches_plan(enum kind kind, const void *caller)
{
    if (!(plan->kind & kind) || (kind & (KIND_DISK_READ | KIND_DISK_WRITE) && !in_job))
        return false;
    int process = plan->process;
    return (process < 0 ? getpid() != -process : getpid() == process) &&
           (!plan->program_only || is_in_program(caller));
}

/* Returns true, with errno set, if the call must fail. */
static bool inject_fault(enum kind kind, const void *caller)
{
    int generation = plan ? plan->generation : 0;
    if (!plan || !matches_plan(kind, caller))
        return false;
    int remaining = --plan->countdown, error = plan->error;
    if (remaining > 0 || (remaining < 0 && !plan->persistent))
        return false;
    plan->hit_count++;
    while (!error && plan->generation == generation)
        usleep(200);
    if (error)
        errno = error;
    return error != 0;
}

/* The next definition may be a sanitizer's. The label avoids the declarations in libc's headers. */
#define INTERPOSE(kind, type, name, failure_value, parameters, arguments)                          \
    type on_##name parameters __asm__(#name);                                                      \
    type on_##name parameters                                                                      \
    {                                                                                              \
        static typeof(on_##name) *next;                                                            \
        if (!next)                                                                                 \
            next = (typeof(next))dlsym(RTLD_NEXT, #name);                                          \
        return inject_fault(KIND_##kind, __builtin_return_address(0)) ? (failure_value)            \
                                                                      : next arguments;            \
    }

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
INTERPOSE(ALLOCATION, void *, malloc, nullptr, (size_t a), (a))
INTERPOSE(ALLOCATION, void *, calloc, nullptr, (size_t a, size_t b), (a, b))
INTERPOSE(ALLOCATION, void *, realloc, nullptr, (void *a, size_t b), (a, b))
INTERPOSE(ALLOCATION, void *, reallocarray, nullptr, (void *a, size_t b, size_t c), (a, b, c))
INTERPOSE(ALLOCATION, char *, strdup, nullptr, (const char *a), (a))
INTERPOSE(ALLOCATION, int, fallocate64, -1, (int a, int b, off_t c, off_t d), (a, b, c, d))

/* The daemon uses syscall for openat2 alone. */
INTERPOSE(DISK_READ, long, syscall, -1, (long a, long b, long c, long d, long e, long f, long g),
          (a, b, c, d, e, f, g))
INTERPOSE(DISK_READ, int, open64, -1, (const char *a, int b, mode_t c), (a, b, c))
INTERPOSE(DISK_READ, int, statx, -1, (int a, const char *b, int c, unsigned d, void *e),
          (a, b, c, d, e))
INTERPOSE(DISK_READ, ssize_t, readlink, -1, (const char *a, char *b, size_t c), (a, b, c))
INTERPOSE(DISK_READ, struct dirent *, readdir64, nullptr, (DIR *a), (a))
INTERPOSE(DISK_READ, ssize_t, pread64, -1, (int a, void *b, size_t c, off_t d), (a, b, c, d))
INTERPOSE(DISK_READ, ssize_t, sendfile64, -1, (int a, int b, off_t *c, size_t d), (a, b, c, d))
INTERPOSE(DISK_WRITE, ssize_t, write, -1, (int a, const void *b, size_t c), (a, b, c))
INTERPOSE(DISK_WRITE, int, fsync, -1, (int a), (a))
INTERPOSE(DISK_WRITE, int, fchmod, -1, (int a, mode_t b), (a, b))
INTERPOSE(DISK_WRITE, int, flock, -1, (int a, int b), (a, b))
INTERPOSE(DISK_WRITE, int, mkdirat, -1, (int a, const char *b, mode_t c), (a, b, c))
INTERPOSE(DISK_WRITE, int, renameat, -1, (int a, const char *b, int c, const char *d), (a, b, c, d))
INTERPOSE(DISK_WRITE, int, unlinkat, -1, (int a, const char *b, int c), (a, b, c))

INTERPOSE(SOCKET, int, connect, -1, (int a, const void *b, socklen_t c), (a, b, c))
INTERPOSE(SOCKET, ssize_t, recv, -1, (int a, void *b, size_t c, int d), (a, b, c, d))
INTERPOSE(SOCKET, ssize_t, send, -1, (int a, const void *b, size_t c, int d), (a, b, c, d))
INTERPOSE(SOCKET, ssize_t, sendmsg, -1, (int a, const struct msghdr *b, int c), (a, b, c))
INTERPOSE(SOCKET, int, shutdown, -1, (int a, int b), (a, b))
INTERPOSE(ACCEPT, int, accept4, -1, (int a, void *b, socklen_t *c, int d), (a, b, c, d))
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

/* The work queues pass the same callback to libuv for every job. */
static _Atomic uv_work_cb original_work_callback;

static void on_work(uv_work_t *request)
{
    inject_fault(KIND_JOB, nullptr);
    in_job = true;
    original_work_callback(request);
    in_job = false;
}

int uv_queue_work(uv_loop_t *loop, uv_work_t *req, uv_work_cb work_cb,
                  uv_after_work_cb after_work_cb)
{
    typedef int queue_work_fn(uv_loop_t *, uv_work_t *, uv_work_cb, uv_after_work_cb);
    static queue_work_fn *next;
    if (!next)
        next = (queue_work_fn *)dlsym(RTLD_NEXT, "uv_queue_work");
    original_work_callback = work_cb;
    return next(loop, req, on_work, after_work_cb);
}
