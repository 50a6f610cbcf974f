/* Support for every fuzzer: registration, a per-input arena and random generator, and assertions.
 *
 * In an input, `{N*TEXT}` expands to N repetitions of TEXT, so that a short input can reach a
 * limit. */
#pragma once

#include "base/buffer.h"
#include "message/headers.h"

typedef void fuzzer_fn(struct str input);

void fuzz_register(const char *name, fuzzer_fn *fuzzer);

/* Starts the definition of the fuzzer that runs if the environment has FUZZER=name. Its input is in
 * a block of exactly its size. */
#define FUZZER(name, input)                                                                        \
    static fuzzer_fn fuzz_##name;                                                                  \
    [[gnu::constructor]] static void register_##name(void)                                         \
    {                                                                                              \
        fuzz_register(#name, fuzz_##name);                                                         \
    }                                                                                              \
    static void fuzz_##name(struct str input) /* NOLINT(bugprone-macro-parentheses) */

extern struct arena fuzz_arena;

/* Copies the content of `buffer` into `fuzz_arena`, and frees `buffer`. */
struct str fuzz_move_to_arena(struct buffer *buffer);

/* Copies `text` to a heap block of exactly its size, so that ASan detects any overread. */
struct str fuzz_copy_to_heap(struct str text);

/* Returns a random number below `count`. The input is the seed, so failures are reproducible.
 * With FUZZ_ROUNDS=N in the environment, each input is run with N seeds. */
size_t fuzz_get_random(size_t count);

/* Adds `name` and `text` to the report that is printed if this input fails. */
void fuzz_add_note(const char *name, struct str text);

[[noreturn]] void fuzz_fail(const char *property, const char *file, int line);

#define REQUIRE(condition, property)                                                               \
    ((condition) ? (void)0 : fuzz_fail(property, __FILE__, __LINE__))
