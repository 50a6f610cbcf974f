#include "files/charset.h"

#include "base/escape.h"
#include "base/macros.h"

#include <pthread.h>
#include <regex.h>

/* HTML and CSS require a declaration within this many bytes. */
static constexpr size_t DECLARATION_MAX_BYTES = 1024;
static constexpr int MAX_SAMPLED_CHARACTERS = 32;
static constexpr size_t UTF8_MAXIMUM_LENGTH = 4;

/* A label that starts with "u" is UTF-8, or is compatible with it: us-ascii, and utf-16, which an
 * ASCII declaration cannot truthfully name. */
#define OTHER_LABEL "[[:space:]\"']*[0-9a-tv-z]"
#define EQUALS "[[:space:]]*="
#define OUTSIDE_COMMENTS "([^<]|<[^!]|<![^-]|<!--([^-]|-[^-]|--+[^->])*--+>)*"
#define ATTRIBUTES "([^>\"']|\"[^\"]*\"|'[^']*')*[[:space:]\"']"
#define CSS_OR_XML "@charset |<\\?xml[^>]*encoding" EQUALS
#define META OUTSIDE_COMMENTS "<meta(" ATTRIBUTES "|[^>]*/[a-z+]*ml[;[:space:]]+)charset" EQUALS

static struct {
    const char *pattern;
    regex_t regex;
    bool is_compiled;
} declarations[] = {
    [false] = {.pattern = "^(" CSS_OR_XML ")" OTHER_LABEL},
    [true] = {.pattern = "^(" CSS_OR_XML "|" META ")" OTHER_LABEL},
};

static void compile_declarations(void)
{
    for (size_t index = 0; index < COUNT_OF(declarations); index++)
        declarations[index].is_compiled =
            regcomp(&declarations[index].regex, declarations[index].pattern,
                    REG_EXTENDED | REG_ICASE | REG_NOSUB) == 0;
}

static bool has_other_declaration(struct str sample, bool is_html)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!is_html && !str_starts_with(sample, STR("@")) && !str_starts_with(sample, STR("<")))
        return false;
    char prefix[DECLARATION_MAX_BYTES + 1];
    *str_copy_to(prefix, str_prefix(sample, DECLARATION_MAX_BYTES)) = '\0';
    pthread_once(&once, compile_declarations);
    return declarations[is_html].is_compiled &&
           regexec(&declarations[is_html].regex, prefix, 0, nullptr, 0) == 0;
}

static size_t skip_ascii(struct str sample, size_t index)
{
    uint64_t words[4];
    constexpr size_t block_size = sizeof words;
    for (; sample.length - index >= block_size; index += block_size) {
        memcpy(words, sample.data + index, block_size);
        if ((words[0] | words[1] | words[2] | words[3]) & 0x8080808080808080)
            break;
    }
    while (index < sample.length && (unsigned char)sample.data[index] < 0x80)
        index++;
    return index;
}

/* Text in another encoding is practically never valid UTF-8, so valid non-ASCII characters override
 * an outdated declaration. Otherwise the majority decides, so that one corrupt byte in a UTF-8 log
 * does not change how the rest is decoded. */
bool charset_is_utf8(struct str sample, bool is_html)
{
    size_t end = MIN(sample.length, CHARSET_SAMPLE_SIZE - UTF8_MAXIMUM_LENGTH);
    size_t valid_count = 0, invalid_count = 0, index = 0;
    while (valid_count + invalid_count < MAX_SAMPLED_CHARACTERS &&
           (index = skip_ascii(sample, index)) < end) {
        size_t length = utf8_get_character_length(str_skip(sample, index));
        valid_count += length > 0;
        invalid_count += length == 0;
        index += MAX(length, 1);
    }
    if (valid_count && !invalid_count)
        return true;
    return valid_count >= invalid_count && !has_other_declaration(sample, is_html);
}
