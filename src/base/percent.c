#include "base/percent.h"

static int parse_hex_digit(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';
    digit = str_lower(digit);
    return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

int percent_parse_hex_pair(struct str text)
{
    if (text.length < 2)
        return -1;
    int high = parse_hex_digit(text.data[0]), low = parse_hex_digit(text.data[1]);
    return high < 0 || low < 0 ? -1 : high << 4 | low;
}

struct percent_result percent_decode(char *output, struct str text, struct percent_options options)
{
    struct percent_result result = {.text.data = output};
    while (text.length) {
        char byte = text.data[0];
        size_t consumed = 1;
        if (byte == '%') {
            bool is_unicode =
                options.decodes_unicode && str_equal_nocase(str_prefix(text, 4), STR("%u00"));
            size_t prefix_length = is_unicode ? 4 : 1;
            int value = percent_parse_hex_pair(str_skip(text, prefix_length));
            result.has_invalid_escape |= value < 0;
            result.has_escaped_nul |= value == 0;
            result.has_escaped_slash |= value == '/';
            if (value >= 0 &&
                !(options.should_keep_escape && options.should_keep_escape((char)value))) {
                byte = (char)value;
                consumed = prefix_length + 2;
            }
        } else if (byte == '+' && options.decodes_plus) {
            byte = ' ';
        }
        output[result.text.length++] = byte;
        text = str_skip(text, consumed);
    }
    return result;
}
