/* Runs the output stages of one response. It is passive: response.c pushes input, advances it and
 * passes its output to the protocol. */
#pragma once

#include "http/output_stage.h"

/* The callback to make next. */
enum chain_state : uint8_t {
    CHAIN_HEADERS,
    CHAIN_IDLE, /* between fragments */
    CHAIN_DATA,
    CHAIN_END,
    CHAIN_FAILED,
    CHAIN_CANCELLED,
};

enum chain_event {
    CHAIN_EVENT_NONE, /* it is suspended, is cancelled or needs input */
    CHAIN_EVENT_HEADERS,
    CHAIN_EVENT_DATA, /* in `data` and `is_last` */
    CHAIN_EVENT_FAILURE,
};

struct stage_chain {
    struct output_stage *first, **cursor;
    enum chain_state state;
    bool is_suspended;

    /* The handler's side. */
    bool has_input, is_input_last;
    struct chunk input;
    int64_t source_length; /* as the handler declared it */
    uint64_t source_bytes;

    /* The fragment in flight. It starts as a copy, because a handler may reuse its memory while a
     * stage is suspended. */
    struct buffer copy;
    struct str data;
    bool is_last;
};

/* `stages` has a bit for each index in the pipeline. Returns nullptr if out of memory. */
[[nodiscard]] struct stage_chain *stage_chain_create(struct exchange *exchange, uint32_t stages);

/* `chunk` is in memory, and the previous input is consumed. */
void stage_chain_push(struct stage_chain *chain, struct chunk chunk, bool last);

/* Runs stages until there is an event. The previous output must have been consumed. */
[[nodiscard]] enum chain_event stage_chain_advance(struct stage_chain *chain);

/* Records the `result` of the suspended stage. */
void stage_chain_resume(struct stage_chain *chain, enum stage_result result);

/* Stops every callback except `dispose`. Idempotent. */
void stage_chain_cancel(struct stage_chain *chain);

void stage_chain_dispose(struct stage_chain *chain);
