#include "../check.h"

#include "process/secret_poller.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool check_pair(const struct secret *secret, const struct str contents[],
                       struct error_message *error_message)
{
    return str_equal(contents[0], contents[1]) ||
           error_message_set(error_message, "%s does not match", secret->paths[1].data);
}

static bool accept_any(const struct secret *, const struct str[], struct error_message *)
{
    return true;
}

static const struct secret_kind pair_kind = {"pair", true, .check = check_pair};
static const struct secret_kind list_kind = {"list", .check = accept_any};
static const struct secret pair = {&pair_kind, {STR_INITIALIZER("a"), STR_INITIALIZER("b")}, 1};
static const struct secret list = {&list_kind, {STR_INITIALIZER("a")}, 1};

static void write_file(const char *path, const char *text)
{
    int descriptor = creat(path, 0666);
    assert_int_equal(dprintf(descriptor, "%s", text), strlen(text));
    close(descriptor);
}

static void poll_until_stable(void)
{
    assert_true(secret_poller_poll());
    assert_false(secret_poller_poll());
}

static struct str get_published_content(const struct secret *secret, size_t index)
{
    struct str contents[SECRET_MAX_FILES];
    secret_split_contents(secret_get_resource(secret)->bytes, contents);
    return contents[index];
}

static void test_mismatched_pair_retains_last_valid_pair(void **)
{
    write_file("a", "one");
    write_file("b", "one");
    assert_true(secret_poller_add(&pair));
    uint64_t version = secret_get_resource(&pair)->version;
    write_file("a", "two");
    poll_until_stable();
    unlink("b");
    poll_until_stable();
    assert_int_equal(secret_get_resource(&pair)->version, version);
    assert_str(get_published_content(&pair, 0), "one");

    write_file("b", "two");
    poll_until_stable();
    assert_true(secret_get_resource(&pair)->version > version);
    assert_str(get_published_content(&pair, 1), "two");
    secret_poller_remove(&pair);
}

static void test_unreadable_file_differs_from_empty_file(void **)
{
    write_file("a", "");
    assert_true(secret_poller_add(&list));
    assert_non_null(get_published_content(&list, 0).data);
    unlink("a");
    poll_until_stable();
    assert_null(get_published_content(&list, 0).data);
    write_file("a", "back");
    poll_until_stable();
    assert_str(get_published_content(&list, 0), "back");
    secret_poller_remove(&list);
}

static void test_changing_file_is_not_published(void **)
{
    write_file("a", "old");
    assert_true(secret_poller_add(&list));
    write_file("a", "ne");
    assert_true(secret_poller_poll());
    write_file("a", "new");
    assert_true(secret_poller_poll());
    assert_str(get_published_content(&list, 0), "old");
    assert_false(secret_poller_poll());
    assert_str(get_published_content(&list, 0), "new");
    secret_poller_remove(&list);
}

static void test_resource_is_removed_with_last_reference(void **)
{
    write_file("a", "text");
    assert_true(secret_poller_add(&list) && secret_poller_add(&list));
    secret_poller_remove(&list);
    assert_str(get_published_content(&list, 0), "text");
    secret_poller_remove(&list);
    assert_null(secret_get_resource(&list));
}

static void test_validation_error_names_the_cause(void **)
{
    struct error_message error_message;
    write_file("a", "one");
    write_file("b", "two");
    assert_false(secret_poller_validate(&pair, &error_message));
    assert_string_equal(error_message.text, "b does not match");
    unlink("b");
    assert_false(secret_poller_validate(&pair, &error_message));
    assert_string_equal(error_message.text, "cannot read b: No such file or directory");
    assert_int_equal(mkfifo("b", 0600), 0);
    assert_false(secret_poller_validate(&pair, &error_message));
    assert_string_equal(error_message.text, "b is not a file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_mismatched_pair_retains_last_valid_pair),
        cmocka_unit_test(test_unreadable_file_differs_from_empty_file),
        cmocka_unit_test(test_changing_file_is_not_published),
        cmocka_unit_test(test_resource_is_removed_with_last_reference),
        cmocka_unit_test(test_validation_error_names_the_cause),
    };
    char directory[] = "/tmp/reactord-test-XXXXXX";
    if (!mkdtemp(directory) || chdir(directory) < 0)
        return EXIT_FAILURE;
    int failures = cmocka_run_group_tests(tests, nullptr, nullptr);
    unlink("a");
    unlink("b");
    rmdir(directory);
    return failures;
}
