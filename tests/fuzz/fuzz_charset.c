/* The input is the start of a text file. */
#include "files/charset.h"
#include "support/grammar.h"

static bool is_ascii(struct str text)
{
    for (size_t index = 0; index < text.length; index++)
        if ((unsigned char)text.data[index] >= 0x80)
            return false;
    return true;
}

FUZZER(charset, input)
{
    struct str sample = str_prefix(input, CHARSET_SAMPLE_SIZE);
    bool is_utf8_text = charset_is_utf8(sample, false);
    REQUIRE(!charset_is_utf8(sample, true) || is_utf8_text,
            "every declaration in plain text is also one in HTML");
    if (is_ascii(sample) && !str_contains(sample, '@') && !str_contains(sample, '?'))
        REQUIRE(is_utf8_text, "ASCII text with no CSS or XML declaration is labeled as UTF-8");
}
