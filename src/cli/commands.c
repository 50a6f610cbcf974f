#include "cli/commands.h"

const struct command commands[COMMAND_COUNT] = {
#define COMMAND(name, ...) {__VA_ARGS__},
#define FLAG(...)
#include "cli/commands.def"
};

const struct flag flags[FLAG_COUNT] = {
#define COMMAND(...)
#define FLAG(name, ...) {#name, __VA_ARGS__},
#include "cli/commands.def"
};

bool command_accepts_flag(const struct command *command, const struct flag *flag)
{
    return str_list_has(str_from(command->flags), str_from(flag->name));
}

void command_append_synopsis(struct buffer *output, const struct command *command)
{
    buffer_printf(output, "reactord%s%s", *command->word ? " " : "", command->word);
    if (*command->operand)
        buffer_printf(output, " [%s]", command->operand);
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++)
        if (command_accepts_flag(command, flag))
            buffer_printf(output, " [--%s %s]", flag->name, flag->argument);
}

void commands_append_help(struct buffer *output, const char *default_config)
{
    buffer_append(output, STR("Usage:\n"));
    for (const struct command *command = commands; command < commands + COMMAND_COUNT; command++) {
        buffer_append(output, STR("  "));
        command_append_synopsis(output, command);
        buffer_printf(output, "\n      %s\n", command->summary);
    }
    buffer_append(output, STR("\nFlags:\n"));
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++)
        buffer_printf(output, "  -%c, --%s %-*s %s\n", flag->letter, flag->name,
                      16 - (int)strlen(flag->name), flag->argument, flag->summary);
    buffer_printf(output,
                  "\nThe default ini file is %s.\n"
                  "Exit status: 0 success, 1 failure, 2 wrong usage.\n"
                  "The manual is in reactord(8) and reactord.ini(5).\n",
                  default_config);
}
