/* The input is read as a token file, and as a password file. */
#include "auth/auth_store.h"
#include "support/grammar.h"

#define HASH "$2y$04$r4KtzMv1v/9Qe6DpWxpX1eUqXniELtMW5DLXTnrakeowbpYC/bZdG"
#define COMMENT "([ \t]+([#;].*)?)?"

/* Each candidate credential is compared with every line. */
static constexpr size_t CANDIDATE_LIMIT = 32;

/* Returns the number of the first line that the supervisor rejects, or 0. Every secret in the
 * corpus contains "s3cr3t".
 */
static uint64_t find_invalid_line(const struct secret *file, struct str text)
{
    struct error_message error_message;
    struct match match;
    if (file->kind->check(file, &text, &error_message))
        return 0;
    struct str message = str_from(error_message.text);
    REQUIRE(grammar_matches("/file:([1-9][0-9]*): [ -~]+", message, &match),
            "an error names a line");
    REQUIRE(!grammar_has_substring(message, STR("s3cr3t")), "no error quotes a secret");
    return grammar_parse_number(match.groups[1]);
}

static struct auth_store *load_auth_store(const struct secret_kind *kind, struct str text,
                                          struct str last_line)
{
    struct secret file = {kind, {STR("/file")}, 1};
    struct str parts[] = {text, STR("\n"), last_line};
    struct buffer name = {}, bytes = {};
    secret_append_name(&name, &file);
    secret_append_content(&bytes, arena_join(&fuzz_arena, parts, COUNT_OF(parts)));
    REQUIRE(shared_resource_set_bytes(fuzz_move_to_arena(&name), fuzz_move_to_arena(&bytes)),
            "the account file is stored as a shared resource");
    uint64_t invalid_line = find_invalid_line(&file, text);
    struct str rest = text;
    for (uint64_t number = 1; number < invalid_line; number++)
        str_cut_line(&rest);
    REQUIRE(!invalid_line ||
                (rest.length && !find_invalid_line(&file, str_prefix(text, rest.data - text.data))),
            "an error names the first invalid line");
    struct error_message error_message;
    struct auth_store *accounts = auth_store_open(&file, &error_message);
    REQUIRE(accounts, error_message.text);
    return accounts;
}

static bool is_authenticated(const struct auth_store *accounts, struct str credentials)
{
    struct digest_value digest;
    return auth_store_digest_credentials(credentials, &digest) &&
           auth_store_find_user(accounts, &digest).data;
}

static struct str cut_word(struct str *rest, struct str separators)
{
    size_t length = 0;
    while (length < rest->length && !str_contains(separators, rest->data[length]))
        length++;
    struct str word = str_prefix(*rest, length);
    *rest = str_skip(*rest, MIN(length + 1, rest->length));
    return word;
}

/* Returns groups 1 and 2 of each line that matches `pattern`, as a name and a value. */
static struct headers read_lines(struct str rest, const char *pattern)
{
    struct headers entries = {};
    while (rest.length) {
        struct match match;
        if (grammar_matches(pattern, str_trim(str_cut_line(&rest)), &match))
            headers_add(&entries, &fuzz_arena, match.groups[1], match.groups[2]);
    }
    return entries;
}

static bool has_entry(const struct headers *entries, struct str name, struct str value)
{
    for (size_t index = 0; index < entries->count; index++)
        if (str_equal(entries->items[index].name, name) &&
            str_starts_with(entries->items[index].value, value))
            return true;
    return false;
}

static void check_tokens(struct str text)
{
    struct auth_store *accounts = load_auth_store(&token_file_kind, text, STR("last"));
    REQUIRE(is_authenticated(accounts, STR("last")), "an invalid line does not affect other lines");
    REQUIRE(!is_authenticated(accounts, STR("")), "an empty token is rejected");
    struct headers tokens =
        read_lines(text, "([^\x01- \x7f-\xff#;\"',][^\x01- \x7f-\xff,]*)" COMMENT);
    for (size_t count = 0; text.length && count < CANDIDATE_LIMIT; count++) {
        struct str word = cut_word(&text, STR(" \t\r\n"));
        bool is_token =
            has_entry(&tokens, word, STR("")) && !grammar_has_substring(word, STR(":$"));
        REQUIRE(is_authenticated(accounts, word) == (is_token || str_equal(word, STR("last"))),
                "a word is a token if and only if it is alone on a line");
    }
    auth_store_close(accounts);
}

static void check_passwords(struct str text)
{
    struct auth_store *accounts = load_auth_store(&password_file_kind, text, STR("last:" HASH));
    bool exists;
    auth_store_get_hash(accounts, STR("last"), &exists);
    REQUIRE(exists, "an invalid line does not affect other lines");
    struct headers users = read_lines(text, "([^#;:]|[^#;:][^:]*[^: \t])[ \t]*:[ \t]*(.*)");
    headers_add(&users, &fuzz_arena, STR("last"), STR(HASH));
    for (size_t count = 0; text.length && count < CANDIDATE_LIMIT; count++) {
        struct str word = cut_word(&text, STR(":#\r\n"));
        struct str hash = auth_store_get_hash(accounts, word, &exists);
        REQUIRE(grammar_matches("\\$(2[aby]|y|5|6)\\$[!-~]{43,}", hash, nullptr),
                "each hash is strong");
        REQUIRE(!exists || has_entry(&users, word, hash),
                "a user has the hash on that user's line");
        REQUIRE(!is_authenticated(accounts, word),
                "nothing in a password file is itself a credential");
    }
    auth_store_close(accounts);
}

FUZZER(accounts, input)
{
    check_tokens(input);
    check_passwords(input);
}
