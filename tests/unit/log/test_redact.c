#include "../check.h"
#include "log/redact.h"

#include <stdio.h>

static void assert_redacted(const char *url, const char *expected)
{
    struct buffer space = {};
    assert_str(redact_url(&space, str_from(url)), expected);
    buffer_free(&space);
}

static void test_ordinary_urls_are_unchanged(void **)
{
    static const char *const urls[] = {
        "",
        "/a%20b/%",
        "/@scope/name@1.0?mail=jo@a.test",
        "https://a.test/@jo?keyword=a&author=b&design=c&token=",
        "/tokens/list?page=2&q=password",
        "/a?next=https%3A%2F%2Fb.test%2F%40jo",
    };
    for (size_t index = 0; index < COUNT_OF(urls); index++)
        assert_redacted(urls[index], urls[index]);
}

static void test_parameters_are_hidden_however_spelt(void **)
{
    assert_redacted("/a?token=s&b=1&API-Key=s=s", "/a?token=REDACTED&b=1&API-Key=REDACTED");
    assert_redacted("/a?X-Amz-Signature=s&sig=s", "/a?X-Amz-Signature=REDACTED&sig=REDACTED");
    assert_redacted("/a?%70assword=s%26s#s", "/a?%70assword=REDACTED");
    assert_redacted("/a?user%5Bpass%5D=s&key2=s", "/a?user%5Bpass%5D=REDACTED&key2=REDACTED");
    assert_redacted("/a;jsessionid=s", "/a;jsessionid=REDACTED");
    assert_redacted("http://a/#access_token=s&state=1", "http://a/#access_token=REDACTED&state=1");
}

static void test_userinfo_is_hidden(void **)
{
    assert_redacted("http://jo:s@s%2F@a.test/b@c", "http://REDACTED@a.test/b@c");
    assert_redacted("//s@a.test/", "//REDACTED@a.test/");
}

static void test_nested_urls_are_searched(void **)
{
    assert_redacted("/a?next=%2Fb%3Fcode%3Ds&c=1", "/a?next=%2Fb%3Fcode%3DREDACTED&c=1");
    assert_redacted("/a?next=%252Fb%253Fjwt%253Ds", "/a?next=%252Fb%253Fjwt%253DREDACTED");
    assert_redacted("/a?u=ftp%3A%2F%2Fjo%3As%40b%2Fc", "/a?u=ftp%3A%2F%2FREDACTED%40b%2Fc");
}

static void check_name(const char *name, bool is_sensitive)
{
    char url[200], expected[200];
    const char *value = is_sensitive ? "REDACTED" : "s";
    snprintf(url, sizeof url, "/?%s=s&v={\"%s\":\"s\"}", name, name);
    snprintf(expected, sizeof expected, "/?%s=%s&v={\"%s\":\"%s\"}", name, value, name, value);
    assert_redacted(url, expected);
}

static void test_names_are_classified_by_their_words(void **)
{
    static const char *const sensitive[] = {
        "key",
        "apikey",
        "apiKey",
        "aPiKeY",
        "stripe_key",
        "Subscription-Key",
        "secret_sort_key",
        "code",
        "auth_code",
        "oobCode",
        "passcode",
        "2fa_code",
        "vcode",
        "phone_code",
        "emailverificationcode",
        "voucherCode",
        "PHPSESSID",
        "connect.sid",
        "totp",
        "PaSsWoRd",
        "password_confirmation",
        "dbpass",
        "refreshToken",
        "SAMLResponse",
    };
    static const char *const harmless[] = {
        "zipcode",   "zip_code",   "countryCode",      "barcode",   "status_code", "encode",
        "sort_key",  "sortKey",    "SORTKEY",          "cache-key", "monkey",      "bypass",
        "compass",   "address_id", "classid",          "pageToken", "max_tokens",  "token_type",
        "tokenizer", "secretary",  "SignatureVersion",
    };
    for (size_t index = 0; index < COUNT_OF(sensitive); index++)
        check_name(sensitive[index], true);
    for (size_t index = 0; index < COUNT_OF(harmless); index++)
        check_name(harmless[index], false);
}

static void test_object_members_are_redacted(void **)
{
    assert_redacted("/?v={\"pwd\" : 12,\"a\":1}", "/?v={\"pwd\" : REDACTED,\"a\":1}");
    assert_redacted("/?v={\"auth\":{\"a\":[\"}\"],\"b\":2},\"c\":3}",
                    "/?v={\"auth\":REDACTED,\"c\":3}");
    assert_redacted("/?v={\"jwt\":\"a&b\\\"c\\\\d\",\"d\":1}",
                    "/?v={\"jwt\":\"REDACTED\",\"d\":1}");
    assert_redacted("/?v={\"\\u0070wd\":\"s\"}", "/?v={\"\\u0070wd\":\"REDACTED\"}");
    assert_redacted("/?v={\\u0022pwd\\u0022:\\u0022s\\u0022}",
                    "/?v={\\u0022pwd\\u0022:\\u0022REDACTED\\u0022}");
    assert_redacted("/?v=\\u005cu0022pwd\\u005c\\u0022:1",
                    "/?v=\\u005cu0022pwd\\u005c\\u0022:REDACTED");
    assert_redacted("/?q={login(password:+'s',a:1)}", "/?q={login(password:+'REDACTED',a:1)}");
    assert_redacted("/?v={\"u\":\"ftp:\\/\\/jo:s@a\\/\"}",
                    "/?v={\"u\":\"ftp:\\/\\/REDACTED@a\\/\"}");
    assert_redacted("/?v={\"token\":\"unterminated&a=1", "/?v={\"token\":\"REDACTED");
    assert_redacted("http://auth:80/v1/token:refresh?a=1", "http://auth:80/v1/token:refresh?a=1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ordinary_urls_are_unchanged),
        cmocka_unit_test(test_parameters_are_hidden_however_spelt),
        cmocka_unit_test(test_userinfo_is_hidden),
        cmocka_unit_test(test_nested_urls_are_searched),
        cmocka_unit_test(test_names_are_classified_by_their_words),
        cmocka_unit_test(test_object_members_are_redacted),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
