/* Every input consists of lines and words, which libFuzzer's own mutations rarely preserve. So half
 * of all mutations splice complete lines or words from one input into another. */
#include "fuzz.h"

#include <stdlib.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *output, size_t max_size,
                                 unsigned seed);

/* Defining it makes libFuzzer choose evenly between this and the crossover. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned)
{
    return LLVMFuzzerMutate(data, size, max_size);
}

/* Returns 0 to 7 consecutive items of `text`, each with its trailing `separator`. */
static struct str select_items(struct str text, char separator, unsigned *seed)
{
    size_t start = rand_r(seed) % (text.length + 1);
    while (start > 0 && text.data[start - 1] != separator)
        start--;
    size_t end = start;
    for (int count = rand_r(seed) % 4 ? rand_r(seed) % 2 : rand_r(seed) % 8; count; count--) {
        while (end < text.length && text.data[end] != separator)
            end++;
        end = MIN(end + 1, text.length);
    }
    return str_skip(str_prefix(text, end), start);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *other,
                                 size_t other_size, uint8_t *output, size_t max_size, unsigned seed)
{
    const struct str separators = STR("\n\n\n\n\n  |,");
    char separator = separators.data[rand_r(&seed) % separators.length];
    struct str text = {(const char *)data, size};
    struct str removed = select_items(text, separator, &seed);
    struct str inserted =
        select_items((struct str){(const char *)other, other_size}, separator, &seed);
    size_t start = removed.data - text.data, length = size - removed.length + inserted.length;
    if (length > max_size || str_equal(removed, inserted))
        return 0;
    char *next = str_copy_to(str_copy_to((char *)output, str_prefix(text, start)), inserted);
    str_copy_to(next, str_skip(text, start + removed.length));
    return length;
}
