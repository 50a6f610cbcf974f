/* The input is both an arbitrary URL and a password that is nested in JSON and percent-encoding. */
#include "base/escape.h"
#include "log/redact.h"
#include "support/fuzz.h"

#define END_MARKER "zq9zq9"

static struct str encode_text(struct str text, void (*escape)(struct buffer *, struct str))
{
    struct buffer output = {};
    escape(&output, text);
    struct str copy = arena_copy(&fuzz_arena, buffer_get_view(&output));
    buffer_free(&output);
    return copy;
}

static struct str wrap_in_object(const char *name, struct str value)
{
    return arena_printf(&fuzz_arena, "{\"%s\":\"%.*s\",\"zipcode\":1}", name,
                        STR_PRINTED(encode_text(value, escape_json)));
}

static bool has_text(struct str text, struct str part)
{
    return memmem(text.data, text.length, part.data, part.length) != nullptr;
}

FUZZER(redact, input)
{
    struct buffer output = {};
    redact_url(&output, fuzz_copy_to_heap(input));
    struct str parts[] = {str_prefix(input, 256), STR(END_MARKER)};
    struct str url = wrap_in_object("password", arena_join(&fuzz_arena, parts, COUNT_OF(parts)));
    for (size_t depth = fuzz_get_random(3); depth; depth--)
        url = wrap_in_object("body", url);
    for (size_t depth = 1 + fuzz_get_random(3); depth; depth--)
        url = encode_text(url, escape_path);
    struct str redacted = redact_url(&output, fuzz_copy_to_heap(url));
    REQUIRE(!has_text(redacted, STR(END_MARKER)), "the password is redacted to its end");
    REQUIRE(has_text(redacted, STR("zipcode")), "the member after the password is preserved");
    buffer_free(&output);
}
