/* The state that a supervisor passes to the binary that it executes in an upgrade. Values are read
 * in the order in which they were written; a change to that order needs a new CHANNEL_PROTOCOL. */
#pragma once

#include "base/buffer.h"
#include "base/error_message.h"

/* Zero it before the first write. */
struct upgrade_state {
    struct buffer bytes, descriptors;
    struct str rest;
};

void upgrade_state_write_number(struct upgrade_state *state, uint64_t number);
void upgrade_state_write_text(struct upgrade_state *state, struct str text);

/* `descriptor` may be -1. */
void upgrade_state_write_descriptor(struct upgrade_state *state, int descriptor);

/* Executes `program` with this process's arguments. Returns only on failure, with nothing changed.
 */
void upgrade_state_execute(struct upgrade_state *state, int program,
                           struct error_message *error_message);

/* Whether this process was executed by upgrade_state_execute. */
bool upgrade_state_is_inherited(void);
[[nodiscard]] bool upgrade_state_load(struct upgrade_state *state);

uint64_t upgrade_state_read_number(struct upgrade_state *state);

/* The text may be null. It is NUL-terminated, and valid until upgrade_state_free. */
struct str upgrade_state_read_text(struct upgrade_state *state);
[[nodiscard]] int upgrade_state_read_descriptor(struct upgrade_state *state);

void upgrade_state_free(struct upgrade_state *state);
