#include "../check.h"
#include "base/cidr.h"

static struct error_message error_message;

static bool list_contains(const char *list, const char *client)
{
    struct cidr items[8];
    struct cidr_list networks = {items, 0};
    for (struct str rest = str_from(list), item; str_list_next(&rest, &item);)
        assert_true(cidr_parse(item, &items[networks.count++], &error_message));
    cidr_list_sort(&networks);
    struct address address = {.family = AF_UNIX};
    assert_true(strcmp(client, "unix") == 0 || address_parse(str_from(client), &address));
    return cidr_list_contains(&networks, &address);
}

static void test_network_boundaries_are_exact(void **)
{
    assert_false(list_contains("172.16.0.0/12", "172.15.255.255"));
    assert_true(list_contains("172.16.0.0/12", "172.16.0.0"));
    assert_true(list_contains("172.16.0.0/12", "172.31.255.255"));
    assert_false(list_contains("172.16.0.0/12", "172.32.0.0"));
    assert_true(list_contains("2001:db8::/33", "2001:DB8:7fff::1"));
    assert_false(list_contains("2001:db8::/33", "2001:db8:8000::"));
    assert_true(list_contains("[::1]", "::1"));
    assert_false(list_contains("192.0.2.7", "192.0.2.6"));
    assert_false(list_contains("", "192.0.2.6"));
}

static void test_families_are_distinct_except_for_mapped_addresses(void **)
{
    assert_false(list_contains("::/0, unix", "192.0.2.1"));
    assert_false(list_contains("0.0.0.0/0, unix", "::1"));
    assert_false(list_contains("0.0.0.0/0, ::/0", "unix"));
    assert_true(list_contains("10.0.0.0/8, UNIX, ::1", "unix"));
    assert_true(list_contains("10.0.0.0/8", "::ffff:10.1.2.3"));
    assert_true(list_contains("::ffff:10.0.0.0/104", "10.1.2.3"));
}

static void test_networks_may_nest_in_any_order(void **)
{
    const char *list = "10.0.0.0/24, 10.2.0.0/16, 192.0.2.1, 10.0.0.0/8, 10.1.0.0/16, 9.0.0.0/8";
    assert_true(list_contains(list, "10.200.0.1"));
    assert_true(list_contains(list, "10.0.1.1"));
    assert_true(list_contains(list, "192.0.2.1"));
    assert_false(list_contains(list, "11.0.0.0"));
}

static void test_invalid_or_ambiguous_notation_is_rejected(void **)
{
    const char *invalid[] = {"10.0.0.0/33", "::/129",    "10.0.0.0/", "10/8",   "010.0.0.1",
                             "unix/0",      "localhost", "[::1",      "::1/-1", "10.0.0.1/8"};
    struct cidr network;
    for (size_t index = 0; index < COUNT_OF(invalid); index++)
        assert_false(cidr_parse(str_from(invalid[index]), &network, &error_message));
    assert_non_null(strstr(error_message.text, "10.0.0.0/8"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_network_boundaries_are_exact),
        cmocka_unit_test(test_families_are_distinct_except_for_mapped_addresses),
        cmocka_unit_test(test_networks_may_nest_in_any_order),
        cmocka_unit_test(test_invalid_or_ambiguous_notation_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
