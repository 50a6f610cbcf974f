#include "parse.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const struct config_override overrides[] = {
    {"--user", "user", "ci"},
    {"--control", "control", "a \"b\" ;c\nd"},
    {"UV_THREADPOOL_SIZE", "threads", "7"},
};

static void assert_overridden(const struct config *config)
{
    assert_str(config->server.user, "ci");
    assert_str(config->server.control, "/tmp/a \"b\" ;c\nd");
    assert_int_equal(config->server.threads, 7);
}

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static void test_overrides_reach_workers_and_survive_reloads(void **)
{
    char path[] = "reactord-test-XXXXXX";
    struct error_message error_message;
    assert_int_equal(chdir("/tmp"), 0);
    assert_int_equal(close(mkstemp(path)), 0);
    write_file(path, LISTENER ROUTE);
    struct config_source source = {path, {0}, overrides, COUNT_OF(overrides)};
    struct config *first = config_load(&source, &error_message);

    write_file(path, "[server]\nuser = other\nthreads = 2\nworkers = 3\n" LISTENER ROUTE);
    assert_int_equal(chdir("/"), 0);
    struct config *second = config_reload(first, &error_message);
    unlink(first->path.data);
    assert_overridden(first);
    assert_overridden(second);
    assert_int_equal(second->server.workers, 3);

    struct config *in_worker = config_parse(second->text, second->path, &error_message);
    assert_overridden(in_worker);
    assert_int_equal(in_worker->server.workers, 3);
    assert_null(config_reload(second, &error_message));
    assert_non_null(strstr(error_message.text, "No such file"));
    config_free(first);
    config_free(second);
    config_free(in_worker);
}

static void test_other_keys_are_replaced_only_where_set(void **)
{
    struct config_override directory = {"DIR", "files", "/srv"};
    struct config_source source = {nullptr, STR(LISTENER ROUTE "[route /]\nfiles = /"), &directory,
                                   1};
    struct error_message error_message;
    struct config *first = config_load(&source, &error_message);
    struct config *config = config_reload(first, &error_message);
    assert_null(config->path.data);
    assert_null(config->routes[0].files.directory.data);
    assert_str(config->routes[1].files.directory, "/srv");
    config_free(first);
    config_free(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_overrides_reach_workers_and_survive_reloads),
        cmocka_unit_test(test_other_keys_are_replaced_only_where_set),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
