#include "fuzz.h"

#include "base/escape.h"

#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

static constexpr size_t EXPANSION_LIMIT = 600 * KIB; /* a body of over two slices */
static constexpr size_t NOTE_LIMIT = 4 * KIB;

struct arena fuzz_arena;

static fuzzer_fn *selected_fuzzer;
static uint64_t random_state;
static struct headers notes, blocks;

void fuzz_register(const char *name, fuzzer_fn *fuzzer)
{
    if (str_equal(str_from(name), str_from(getenv("FUZZER"))))
        selected_fuzzer = fuzzer;
}

struct str fuzz_move_to_arena(struct buffer *buffer)
{
    struct str text = arena_copy(&fuzz_arena, buffer_get_view(buffer));
    buffer_free(buffer);
    return text;
}

struct str fuzz_copy_to_heap(struct str text)
{
    char *block = malloc(text.length);
    str_copy_to(block, text);
    text.data = block;
    headers_add(&blocks, &fuzz_arena, STR(""), text);
    return text;
}

size_t fuzz_get_random(size_t count)
{
    random_state = XXH3_64bits(&random_state, sizeof random_state);
    return random_state % count;
}

void fuzz_add_note(const char *name, struct str text)
{
    headers_add(&notes, &fuzz_arena, str_from(name), text);
}

void fuzz_fail(const char *property, const char *file, int line)
{
    struct buffer report = {};
    for (size_t index = 0; index < notes.count; index++) {
        buffer_printf(&report, "%s: ", notes.items[index].name.data);
        escape_line(&report, str_prefix(notes.items[index].value, NOTE_LIMIT));
        buffer_append(&report, STR("\n"));
    }
    fprintf(stderr, "%.*s%s:%d: property violated: %s\n", STR_PRINTED(buffer_get_view(&report)),
            file, line, property);
    abort();
}

static struct str expand_repetitions(struct str rest)
{
    struct buffer text = {};
    while (buffer_append(&text, str_cut(&rest, '{')), rest.data) {
        struct str after_brace = rest, unit = str_cut(&after_brace, '}');
        uint64_t count;
        if (!after_brace.data || !str_parse_number(str_cut(&unit, '*'), &count) || !unit.length) {
            buffer_append(&text, STR("{"));
            continue;
        }
        for (; count && text.length < EXPANSION_LIMIT; count--)
            buffer_append(&text, unit);
        rest = after_brace;
    }
    return fuzz_copy_to_heap(fuzz_move_to_arena(&text));
}

static void run_round(struct str input)
{
    selected_fuzzer(expand_repetitions(input));
    for (size_t index = 0; index < blocks.count; index++)
        free((void *)blocks.items[index].value.data);
    notes = blocks = (struct headers){};
    arena_free(&fuzz_arena);
    fuzz_arena = (struct arena){};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    REQUIRE(selected_fuzzer, "FUZZER in the environment names a fuzzer");
    uint64_t round_count;
    if (!str_parse_number(str_from(getenv("FUZZ_ROUNDS")), &round_count))
        round_count = 1;
    for (uint64_t round = 0; round < round_count; round++) {
        random_state = XXH3_64bits_withSeed(data, size, round);
        run_round((struct str){(const char *)data, size});
    }
    return 0;
}
