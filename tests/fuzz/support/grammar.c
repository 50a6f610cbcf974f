#include "grammar.h"

#include <regex.h>
#include <stdlib.h>

static const regex_t *compile_pattern(const char *pattern)
{
    static struct {
        const char *pattern;
        regex_t expression;
    } cache[64];
    size_t index = 0;
    while (cache[index].pattern && cache[index].pattern != pattern)
        REQUIRE(++index < COUNT_OF(cache), "the pattern cache has a free slot");
    if (!cache[index].pattern) {
        const char *anchored = arena_printf(&fuzz_arena, "^(%s)$", pattern).data;
        REQUIRE(regcomp(&cache[index].expression, anchored, REG_EXTENDED | REG_ICASE) == 0,
                "regcomp accepts the pattern");
        cache[index].pattern = pattern;
    }
    return &cache[index].expression;
}

bool grammar_matches(const char *pattern, struct str text, struct match *match)
{
    regmatch_t spans[GROUP_LIMIT + 1];
    text = arena_copy(&fuzz_arena, text);
    char *subject = (char *)arena_copy(&fuzz_arena, text).data, *end = subject + text.length;
    for (char *zero = subject; (zero = memchr(zero, '\0', end - zero));)
        *zero = '\1';
    if (regexec(compile_pattern(pattern), subject, match ? COUNT_OF(spans) : 0, spans, 0) != 0)
        return false;
    for (size_t index = 0; match && index < GROUP_LIMIT; index++) {
        regmatch_t span = spans[index + 1];
        match->groups[index] =
            span.rm_so < 0 ? (struct str){} : str_skip(str_prefix(text, span.rm_eo), span.rm_so);
    }
    return true;
}

uint64_t grammar_parse_number(struct str digits)
{
    return strtoull(arena_copy(&fuzz_arena, digits).data, nullptr, 10);
}

bool grammar_has_substring(struct str text, struct str part)
{
    return text.length && memmem(text.data, text.length, part.data, part.length);
}
