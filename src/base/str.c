#include "base/str.h"

#include "base/macros.h"

#include <stdckdint.h>

int str_compare(struct str left, struct str right)
{
    size_t common_length = left.length < right.length ? left.length : right.length;
    int order = common_length ? memcmp(left.data, right.data, common_length) : 0;
    return order ? order : (left.length > right.length) - (left.length < right.length);
}

struct str str_cut(struct str *rest, char separator)
{
    struct str text = *rest;
    const char *found = text.length ? memchr(text.data, separator, text.length) : nullptr;
    if (!found) {
        *rest = (struct str){};
        return text;
    }
    *rest = str_skip(text, found - text.data + 1);
    return str_prefix(text, found - text.data);
}

struct str str_cut_line(struct str *rest)
{
    struct str line = {rest->data, 0};
    while (line.length < rest->length && !str_contains(STR("\r\n"), line.data[line.length]))
        line.length++;
    *rest = str_skip(*rest, line.length);
    *rest = str_skip(*rest, str_starts_with(*rest, STR("\r\n")) ? 2 : MIN(rest->length, 1));
    return str_starts_with(line, STR("\xef\xbb\xbf")) ? str_skip(line, 3) : line;
}

bool str_list_next(struct str *list, struct str *item)
{
    while (list->length) {
        *item = str_trim(str_cut(list, ','));
        if (item->length)
            return true;
    }
    return false;
}

bool str_list_has(struct str list, struct str item)
{
    for (struct str candidate; str_list_next(&list, &candidate);)
        if (str_equal_nocase(candidate, item))
            return true;
    return false;
}

bool str_parse_number(struct str text, uint64_t *number)
{
    uint64_t value = 0;
    for (size_t index = 0; index < text.length; index++) {
        unsigned digit = (unsigned char)text.data[index] - '0';
        if (digit > 9 || ckd_mul(&value, value, 10) || ckd_add(&value, value, digit))
            return false;
    }
    *number = value;
    return text.length > 0;
}

struct str str_format_number(char storage[STR_NUMBER_SIZE], uint64_t number)
{
    size_t start = STR_NUMBER_SIZE;
    do {
        storage[--start] = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    return (struct str){storage + start, STR_NUMBER_SIZE - start};
}

struct str str_format_hex(char *storage, const void *bytes, size_t count)
{
    static const char digits[] = "0123456789abcdef";
    const unsigned char *source = bytes;
    for (size_t index = 0; index < count; index++) {
        storage[2 * index] = digits[source[index] >> 4];
        storage[2 * index + 1] = digits[source[index] & 15];
    }
    return (struct str){storage, 2 * count};
}
