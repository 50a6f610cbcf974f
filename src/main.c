#include "cli/arguments.h"
#include "cli/run.h"
#include "process/supervisor.h"
#include "process/worker.h"

#include <string.h>

int main(int argument_count, char **argument_values)
{
    /* The supervisor starts each worker as `reactord worker`, which is not a user command. */
    if (argument_count > 1 && strcmp(argument_values[1], "worker") == 0)
        return worker_main();
    if (supervisor_is_resuming())
        return supervisor_resume();
    struct arguments arguments;
    if (!arguments_parse(argument_count, argument_values, &arguments))
        return EXIT_USAGE;
    return run_command(&arguments);
}
