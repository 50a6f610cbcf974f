#include "../check.h"
#include "files/backup_name.h"

/* `names` is a comma-separated list. */
static void check_names(const char *original, const char *names, bool is_match_expected)
{
    for (struct str list = str_from(names), name; str_list_next(&list, &name);) {
        char text[64];
        *str_copy_to(text, name) = '\0';
        if (backup_name_matches(text, original) != is_match_expected)
            fail_msg("backup_name_matches(\"%s\", \"%s\") is not %d", text, original,
                     is_match_expected);
    }
}

static void test_copies_match(void **)
{
    check_names("tokens",
                "tokens, TOKENS, tokens~, tokens.bak, tokensbak, tokense, tokens.~1~, #tokens#, "
                ".tokens.swp, old-tokens, tokens2, tokens (copy), Copy of tokens, tokens.rpmsave, "
                "tokens.dpkg-old, tokens.before-upgrade, tokens-alice",
                true);
    check_names("users.txt",
                "users.txt.bak, users.txt~, .users.txt.swp, old-users.txt, users (1).txt, "
                "users.old, users - Copy.txt, users.bak.txt, users-2027-01-01T10.txt, users.txte",
                true);
    check_names("access.log", "access.log.1, access.log.2.gz, access.log-20260131", true);
}

static void test_unrelated_names_do_not_match(void **)
{
    check_names("users",
                "users.json, users.csv, users.xml, users.html, users-guide.md, active-users.txt, "
                "superusers",
                false);
    check_names("tokens", "design-tokens.json, design-tokens", false);
    check_names("out.txt", "opt-out.txt, check-out.txt, layout.txt, out-of-office.txt", false);
    check_names("log", "change-log.md, login, logo.png", false);
    check_names("reactord.ini", "reactord, reactord.gz, reactord.tar.gz", false);
    check_names("", "a, .a, 1", false);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_copies_match),
        cmocka_unit_test(test_unrelated_names_do_not_match),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
