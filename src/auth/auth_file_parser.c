#include "auth/auth_file_parser.h"

#include <crypt.h>
#include <ctype.h>

#define ADVICE "set the password again with htpasswd -B"

/* libcrypt supports more schemes, but those are too fast to resist brute force. */
static const struct {
    struct str prefix;
    size_t suffix_length; /* the length of what follows the last dollar sign */
} schemes[] = {
    {STR_INITIALIZER("$2y$"), 53}, {STR_INITIALIZER("$2b$"), 53}, {STR_INITIALIZER("$2a$"), 53},
    {STR_INITIALIZER("$y$"), 43},  {STR_INITIALIZER("$5$"), 43},  {STR_INITIALIZER("$6$"), 86},
};

static struct str strip_comment(struct str line)
{
    for (size_t index = 0; index < line.length; index++)
        if (str_contains(STR("#;"), line.data[index]) &&
            (index == 0 || isblank((unsigned char)line.data[index - 1])))
            return str_prefix(line, index);
    return line;
}

bool auth_file_read_line(struct str *remainder, struct str *text, unsigned *line_number)
{
    while (remainder->length) {
        ++*line_number;
        *text = str_trim(strip_comment(str_cut_line(remainder)));
        if (text->length)
            return true;
    }
    return false;
}

static bool check_control_characters(struct str text, struct error_message *error_message)
{
    for (size_t index = 0; index < text.length; index++)
        if (iscntrl((unsigned char)text.data[index]) && text.data[index] != '\t')
            return error_message_set(error_message,
                                     "the line has a control character: save the file as plain "
                                     "UTF-8 text, not UTF-16");
    return true;
}

static bool is_visible_ascii(struct str text)
{
    for (size_t index = 0; index < text.length; index++)
        if (!isgraph((unsigned char)text.data[index]))
            return false;
    return true;
}

static bool is_complete_hash(struct str hash, size_t suffix_length)
{
    char text[CRYPT_OUTPUT_SIZE];
    if (hash.length >= sizeof text)
        return false;
    *str_copy_to(text, hash) = '\0';
    return strlen(strrchr(text, '$') + 1) == suffix_length &&
           crypt_checksalt(text) != CRYPT_SALT_INVALID;
}

static const char *describe_unsupported_scheme(struct str hash)
{
    if (str_starts_with(hash, STR("$apr1$")) || str_starts_with(hash, STR("$1$")))
        return "an MD5 hash";
    return str_starts_with(hash, STR("{SHA}")) ? "a SHA-1 hash" : "plain text or an unknown hash";
}

static bool check_hash(struct str hash, struct error_message *error_message)
{
    for (size_t index = 0; index < COUNT_OF(schemes); index++)
        if (str_starts_with(hash, schemes[index].prefix))
            return is_complete_hash(hash, schemes[index].suffix_length) ||
                   error_message_set(error_message,
                                     "the hash is cut short or has stray characters: " ADVICE);
    return error_message_set(error_message,
                             "the password is %s, not bcrypt, yescrypt or SHA-crypt: " ADVICE,
                             describe_unsupported_scheme(hash));
}

/* Text after a second colon is a comment, as in nginx. */
bool auth_file_parse_password(struct str text, struct account_line *line,
                              struct error_message *error_message)
{
    if (!check_control_characters(text, error_message))
        return false;
    line->user = str_trim(str_cut(&text, ':'));
    if (!text.data || !line->user.length)
        return error_message_set(error_message,
                                 "the line is not USER:HASH, as htpasswd -B writes it");
    line->secret = str_trim(str_cut(&text, ':'));
    return check_hash(line->secret, error_message);
}

bool auth_file_parse_token(struct str text, struct account_line *line,
                           struct error_message *error_message)
{
    *line = (struct account_line){STR(""), text};
    if (!check_control_characters(text, error_message))
        return false;
    if (!is_visible_ascii(text))
        return error_message_set(error_message,
                                 "a line holds one token, in ASCII and with no space: leave "
                                 "out 'Bearer', and put # before a comment");
    if (str_contains(STR("\"'"), text.data[0]) || str_contains(text, ','))
        return error_message_set(error_message, "a line holds one token, with no quotes or commas");
    if (memmem(text.data, text.length, ":$", 2))
        return error_message_set(error_message,
                                 "this looks like a password file, which is for write_users");
    return true;
}
