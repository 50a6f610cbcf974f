#include "cli/arguments.h"

#include "config/name_suggestion.h"

#include <getopt.h>
#include <stdio.h>

static bool parse_command(struct arguments *arguments, const char *word,
                          struct error_message *error_message)
{
    struct name_suggestion suggestion = {.typed = str_from(word)};
    for (enum command_id id = COMMAND_daemon + 1; id < COMMAND_COUNT; id++) {
        arguments->command = id;
        if (strcmp(word, commands[id].word) == 0)
            return true;
        name_suggestion_add_candidate(&suggestion, str_from(commands[id].word));
    }
    if (str_ends_with(suggestion.typed, STR(".ini")))
        return error_message_set(error_message, "an ini file needs its flag: --config %s", word);
    error_message_set(error_message, "unknown command '%s'", word);
    return name_suggestion_append(&suggestion, error_message);
}

static bool parse_positional(struct arguments *arguments, const char *word,
                             struct error_message *error_message)
{
    const struct command *command = &commands[arguments->command];
    if (arguments->command == COMMAND_daemon)
        return parse_command(arguments, word, error_message);
    if (!*command->operand || arguments->operand)
        return error_message_set(error_message, "unexpected argument '%s'%s", word,
                                 command_accepts_flag(command, &flags[FLAG_config])
                                     ? "; an ini file goes after --config"
                                     : "");
    arguments->operand = word;
    return *word || error_message_set(error_message, "%s is empty", command->operand);
}

static bool reject_flag(struct str typed, struct error_message *error_message)
{
    struct str name = str_cut(&typed, '=');
    struct name_suggestion suggestion = {.typed = name};
    char long_names[FLAG_COUNT][32];
    for (enum flag_id id = 0; id < FLAG_COUNT; id++) {
        snprintf(long_names[id], sizeof long_names[id], "--%s", flags[id].name);
        name_suggestion_add_candidate(&suggestion, str_from(long_names[id]));
    }
    if (str_equal(name, suggestion.best))
        return error_message_set(error_message, "%.*s takes no value", STR_PRINTED(name));
    error_message_set(error_message, "unknown flag '%.*s'", STR_PRINTED(name));
    return name_suggestion_append(&suggestion, error_message);
}

/* `found` is what getopt_long returned for `word`. */
static bool parse_flag(struct arguments *arguments, int found, const char *word,
                       struct error_message *error_message)
{
    for (enum flag_id id = 0; id < FLAG_COUNT; id++) {
        const struct flag *flag = &flags[id];
        if (flag->letter != (found == ':' ? optopt : found))
            continue;
        if (*flag->argument && (found == ':' || !*optarg))
            return error_message_set(error_message, "--%s needs its %s", flag->name,
                                     flag->argument);
        if (arguments->flags[id])
            return error_message_set(error_message, "--%s is repeated", flag->name);
        arguments->flags[id] = optarg ? optarg : "";
        return true;
    }
    return reject_flag(str_from(word), error_message);
}

static bool parse_all(int count, char **words, struct arguments *arguments,
                      struct error_message *error_message)
{
    /* "-" returns plain words in their order, as 1; ":" marks a missing argument. */
    char letters[sizeof "-:" + 2 * FLAG_COUNT] = "-:", *end = letters + 2;
    struct option names[FLAG_COUNT + 1] = {};
    for (enum flag_id id = 0; id < FLAG_COUNT; id++) {
        bool has_argument = *flags[id].argument;
        names[id] = (struct option){flags[id].name, has_argument, nullptr, flags[id].letter};
        *end++ = flags[id].letter;
        if (has_argument)
            *end++ = ':';
    }
    for (int word_index = 1, found;
         (found = getopt_long(count, words, letters, names, nullptr)) != -1; word_index = optind)
        if (!(found == 1 ? parse_positional(arguments, optarg, error_message)
                         : parse_flag(arguments, found, words[word_index], error_message)))
            return false;
    for (; optind < count; optind++)
        if (!parse_positional(arguments, words[optind], error_message))
            return false;
    return true;
}

static bool check_flags(const struct arguments *arguments, struct error_message *error_message)
{
    const struct command *command = &commands[arguments->command];
    for (enum flag_id id = 0; id < FLAG_COUNT; id++)
        if (arguments->flags[id] && *flags[id].argument &&
            !command_accepts_flag(command, &flags[id]))
            return error_message_set(error_message, "--%s does not apply to 'reactord%s%s'",
                                     flags[id].name, *command->word ? " " : "", command->word);
    return true;
}

bool arguments_parse(int count, char **words, struct arguments *arguments)
{
    struct error_message error_message;
    *arguments = (struct arguments){.command = COMMAND_daemon};
    if (parse_all(count, words, arguments, &error_message) &&
        check_flags(arguments, &error_message))
        return true;
    fprintf(stderr, "reactord: %s\nSee 'reactord --help'.\n", error_message.text);
    return false;
}
