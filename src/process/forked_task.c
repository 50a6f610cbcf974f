#include "process/forked_task.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static constexpr int TIMEOUT_SECONDS = 10;

/* An empty error message means success. The child closes the inherited sockets, since it may never
 * exit. */
[[noreturn]] static void run_in_child(const struct forked_task *task, int pipe)
{
    struct error_message error_message = {""};
    pipe = dup2(pipe, STDERR_FILENO + 1);
    closefrom(STDERR_FILENO + 2);
    if (task->run(task, &error_message))
        error_message.text[0] = '\0';
    struct iovec parts[] = {{&error_message, sizeof error_message},
                            {task->output, task->output_size}};
    _exit(writev(pipe, parts, COUNT_OF(parts)) < 0);
}

static bool wait_for_result(const struct forked_task *task, pid_t child, int pipe,
                            struct error_message *error_message)
{
    if (poll(&(struct pollfd){.fd = pipe, .events = POLLIN}, 1, TIMEOUT_SECONDS * 1000) <= 0) {
        kill(child, SIGKILL);
        return error_message_set(error_message, "%s timed out after %d seconds", task->description,
                                 TIMEOUT_SECONDS);
    }
    waitpid(child, nullptr, 0);
    struct iovec parts[] = {{error_message, sizeof *error_message},
                            {task->output, task->output_size}};
    if (readv(pipe, parts, COUNT_OF(parts)) != (ssize_t)(sizeof *error_message + task->output_size))
        return error_message_set(error_message, "%s was interrupted", task->description);
    error_message->text[sizeof error_message->text - 1] = '\0';
    return error_message->text[0] == '\0';
}

static bool report_start_error(const struct forked_task *task, struct error_message *error_message)
{
    return error_message_set(error_message, "cannot start %s: %s", task->description,
                             strerror(errno));
}

bool forked_task_run(const struct forked_task *task, struct error_message *error_message)
{
    assert(sizeof *error_message + task->output_size <= PIPE_BUF); /* the write must be atomic */
    int pipe_ends[2];
    if (pipe2(pipe_ends, O_CLOEXEC) < 0)
        return report_start_error(task, error_message);
    pid_t child = fork();
    if (child == 0)
        run_in_child(task, pipe_ends[1]);
    close(pipe_ends[1]);
    bool has_succeeded = child > 0 ? wait_for_result(task, child, pipe_ends[0], error_message)
                                   : report_start_error(task, error_message);
    close(pipe_ends[0]);
    return has_succeeded;
}
