/* Runs a task in a short-lived forked process. The task may switch user, block on an unresponsive
 * disk or name service, or load libraries, with no effect on the supervisor. */
#pragma once

#include "base/error_message.h"

struct forked_task {
    const char *description; /* for error messages: "the directory check" */
    bool (*run)(const struct forked_task *, struct error_message *);
    const void *input;
    void *output; /* copied back if the task succeeds */
    size_t output_size;
};

/* Blocks until the task finishes, for at most 10 s. */
[[nodiscard]] bool forked_task_run(const struct forked_task *task,
                                   struct error_message *error_message);
