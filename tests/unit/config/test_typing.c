/* Seeded property tests: every formatting of one config parses to the same values, and every
 * mutation gives a config or an error with a location. */
#include "base/buffer.h"
#include "parse.h"

#include <ctype.h>
#include <stdlib.h>

static constexpr int ROUND_COUNT = 2000;

static unsigned seed = 20240229;

#define PICK(...)                                                                                  \
    ((const char *[]){__VA_ARGS__}[rand_r(&seed) % COUNT_OF(((const char *[]){__VA_ARGS__}))])

/* Longer than inih's line buffer, and a valid setting wherever it might be split. */
#define TEN_TIMES(text) text text text text text text text text text text
#define LONG_COMMENT "; " TEN_TIMES(TEN_TIMES("threads=1 "))
#define LONG_WORD TEN_TIMES(TEN_TIMES("long"))

struct formatter {
    struct buffer text;
    const char *line_end;
};

static const char *pick_white_space(void)
{
    return PICK("", "", " ", "\t", "    ", " \t ", "\xc2\xa0");
}

static void write_in_random_case(struct formatter *formatter, const char *word)
{
    for (; *word; word++)
        buffer_printf(&formatter->text, "%c", rand_r(&seed) % 3 ? *word : toupper(*word));
}

static void end_line(struct formatter *formatter, bool may_comment)
{
    const char *comment = PICK("", " ", " ; note", "\t# [x] a = b", " ;", " " LONG_COMMENT);
    buffer_printf(&formatter->text, "%s%s", may_comment ? comment : PICK("", " "),
                  formatter->line_end);
    if (rand_r(&seed) % 3 == 0)
        buffer_printf(&formatter->text, "%s%s%s", pick_white_space(),
                      PICK("", "# a = \"", ";[x]", LONG_COMMENT), formatter->line_end);
}

static void write_section_header(struct formatter *formatter, const char *word, const char *name)
{
    buffer_printf(&formatter->text, "%s[%s", pick_white_space(), pick_white_space());
    write_in_random_case(formatter, word);
    buffer_printf(&formatter->text, "%s%s%s]", *name ? PICK(" ", "\t", "  ") : "", name,
                  pick_white_space());
    end_line(formatter, true);
}

static void write_key(struct formatter *formatter, const char *key, const char *value)
{
    bool quoted = rand_r(&seed) % 4 == 0 || strstr(value, " ;");
    bool free_text = str_list_has(STR("header, respond"), str_from(key));
    buffer_printf(&formatter->text, "%s", pick_white_space());
    write_in_random_case(formatter, key);
    buffer_printf(&formatter->text, quoted ? "%s%s%s\"%s\"" : "%s%s%s%s", pick_white_space(),
                  PICK("=", ":"), pick_white_space(), value);
    end_line(formatter, quoted || !free_text);
}

static struct buffer write_config(void)
{
    struct formatter formatter = {.line_end = PICK("\n", "\r\n", "\r")};
    buffer_printf(&formatter.text, "%s", PICK("", "\xef\xbb\xbf"));
    write_section_header(&formatter, "server", "");
    write_key(&formatter, "workers", PICK("auto", "Auto", "AUTO"));
    write_key(&formatter, "idle_timeout", PICK("120", "120s", "2m", "2 Min", "120000ms", "2.0m"));
    write_section_header(&formatter, "listen", LONG_WORD);
    write_key(&formatter, "address", "[::1]:8080");
    write_section_header(&formatter, "route", PICK("a.com/" LONG_WORD, "A.COM./" LONG_WORD "/"));
    write_key(&formatter, "respond", LONG_WORD " ; = \"x\"");
    write_key(&formatter, "header", "Policy: default-src 'self'; img-src *");
    write_key(&formatter, "max_body", PICK("65536", "64k", "64KB", "64 KiB", "0.0625M"));
    write_key(&formatter, "listeners", LONG_WORD);
    write_section_header(&formatter, "route", "/old");
    write_key(&formatter, "keep_path", PICK("on", "ON", "yes", "Yes", "true", "TRUE", "1"));
    write_key(&formatter, "redirect", "https://example.com/#top");
    write_section_header(&formatter, "route", "/older");
    write_key(&formatter, "redirect", "/");
    write_key(&formatter, "keep_path", PICK("off", "Off", "no", "NO", "false", "False", "0"));
    if (rand_r(&seed) % 2)
        formatter.text.data[formatter.text.length -= strlen(formatter.line_end)] = '\0';
    return formatter.text;
}

static void assert_expected_values(const struct config *config)
{
    const struct route_config *routes = config->routes;
    assert_int_equal(config->server.workers, 0);
    assert_int_equal(config->server.threads, 32);
    assert_int_equal(config->server.idle_timeout, 120000);
    assert_int_equal(config->listener_count, 1);
    assert_str(config->listeners[0].name, LONG_WORD);
    assert_str(config->listeners[0].address.text, "[::1]:8080");
    assert_int_equal(config->route_count, 3);
    assert_str(routes[0].host, "a.com");
    assert_str(routes[0].prefix, "/" LONG_WORD);
    assert_str(routes[0].respond, LONG_WORD " ; = \"x\"");
    assert_str(routes[0].header.items[0].value, "default-src 'self'; img-src *");
    assert_int_equal(routes[0].max_body, 65536);
    assert_str(routes[0].listeners.items[0], LONG_WORD);
    assert_str(routes[1].redirect.location, "https://example.com/#top");
    assert_true(routes[1].redirect.keep_path);
    assert_false(routes[2].redirect.keep_path);
}

static void test_formatting_does_not_change_values(void **)
{
    for (int round = 0; round < ROUND_COUNT; round++) {
        struct buffer text = write_config();
        struct config *config = parse_config(text.data);
        assert_expected_values(config);
        config_free(config);
        buffer_free(&text);
    }
}

static void test_mutation_gives_config_or_located_error(void **)
{
    int rejected_count = 0;
    for (int round = 0; round < ROUND_COUNT; round++) {
        struct buffer text = write_config();
        for (int count = rand_r(&seed) % 12; count >= 0; count--)
            text.data[rand_r(&seed) % text.length] =
                *PICK("\"", "[", "]", "=", ":", ";", "%", "/", ".", ",", " ", "\n", "\1", "\xff");
        struct error_message error_message;
        struct config *config = config_parse(buffer_get_view(&text), STR(INI_PATH), &error_message);
        if (!config) {
            rejected_count++;
            assert_true(str_starts_with(str_from(error_message.text), STR(INI_PATH ":")));
            assert_in_range(error_message.text[strlen(INI_PATH ":")], '1', '9');
            assert_null(strchr(error_message.text, '\n'));
        }
        config_free(config);
        buffer_free(&text);
    }
    assert_in_range(rejected_count, 1, ROUND_COUNT - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_formatting_does_not_change_values),
        cmocka_unit_test(test_mutation_gives_config_or_located_error),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
