/* commands.def as data. */
#pragma once

#include "base/buffer.h"

#define DEFAULT_CONFIG "/etc/reactord/reactord.ini"
#define DEFAULT_ADDRESS "127.0.0.1:8080"

enum command_id {
#define COMMAND(name, ...) COMMAND_##name,
#define FLAG(...)
#include "cli/commands.def"
    COMMAND_COUNT
};

enum flag_id {
#define COMMAND(...)
#define FLAG(name, ...) FLAG_##name,
#include "cli/commands.def"
    FLAG_COUNT
};

struct command {
    const char *word, *operand; /* either may be empty */
    const char *flags;
    const char *summary, *details;
};

struct flag {
    const char *name;
    char letter;
    const char *argument; /* empty if it takes none */
    const char *summary;
};

extern const struct command commands[COMMAND_COUNT];
extern const struct flag flags[FLAG_COUNT];

bool command_accepts_flag(const struct command *command, const struct flag *flag);

/* Appends, for example, "reactord serve [DIR] [--listen ADDRESS]". */
void command_append_synopsis(struct buffer *output, const struct command *command);

void commands_append_help(struct buffer *output, const char *default_config);
