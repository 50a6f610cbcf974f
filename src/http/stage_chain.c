#include "http/stage_chain.h"

#include "http/pipeline.h"

#include <assert.h>

/* Bounds the copy, and the work of one callback. */
static constexpr size_t FRAGMENT_SIZE = 64 * KIB;

static void set_state(struct stage_chain *chain, enum chain_state next)
{
    static constexpr uint8_t predecessors[] = {
        [CHAIN_IDLE] = 1 << CHAIN_HEADERS | 1 << CHAIN_DATA,
        [CHAIN_DATA] = 1 << CHAIN_IDLE | 1 << CHAIN_END,
        [CHAIN_END] = 1 << CHAIN_DATA,
        [CHAIN_FAILED] = 1 << CHAIN_HEADERS | 1 << CHAIN_DATA | 1 << CHAIN_END,
        [CHAIN_CANCELLED] = UINT8_MAX,
    };
    assert(predecessors[next] & 1 << chain->state);
    chain->state = next;
}

struct stage_chain *stage_chain_create(struct exchange *exchange, uint32_t stages)
{
    struct stage_chain *chain = arena_allocate(&exchange->arena, sizeof *chain);
    if (!chain)
        return nullptr;
    *chain =
        (struct stage_chain){.cursor = &chain->first, .source_length = exchange->response.length};
    for (struct output_stage **link = &chain->first; stages;) {
        const struct output_stage_kind *kind = active_pipeline.stages[pipeline_pop_index(&stages)];
        if (exchange->response.status == 101 && (kind->on_data || kind->on_end))
            continue;
        struct output_stage *stage =
            arena_allocate_zeroed(&exchange->arena, sizeof *stage + kind->state_size);
        if (!stage)
            return nullptr;
        stage->exchange = exchange;
        stage->kind = kind;
        *link = stage;
        link = &stage->next;
    }
    return chain;
}

void stage_chain_push(struct stage_chain *chain, struct chunk chunk, bool last)
{
    assert(!chain->has_input && !chain->is_input_last);
    chain->input = chunk;
    chain->has_input = true;
    chain->is_input_last = last;
}

static void load_fragment(struct stage_chain *chain)
{
    size_t length = MIN(chain->input.length, FRAGMENT_SIZE);
    chain->copy.length = 0;
    buffer_append(&chain->copy, (struct str){chain->input.data, length});
    chunk_advance(&chain->input, length);
    chain->has_input = chain->input.length != 0;
    chain->data = buffer_get_view(&chain->copy);
    chain->is_last = chain->is_input_last && !chain->has_input;
    chain->cursor = &chain->first;
    set_state(chain, CHAIN_DATA);
    if (chain->copy.failed)
        set_state(chain, CHAIN_FAILED);
}

static enum stage_result call_stage(const struct stage_chain *chain, struct output_stage *stage)
{
    const struct output_stage_kind *kind = stage->kind;
    if (chain->state == CHAIN_HEADERS)
        return kind->on_headers(stage);
    if (chain->state == CHAIN_END)
        return kind->on_end ? kind->on_end(stage) : STAGE_CONTINUE;
    stage->data = chain->data;
    stage->is_last = chain->is_last;
    return kind->on_data && stage->data.length ? kind->on_data(stage) : STAGE_CONTINUE;
}

static void apply_result(struct stage_chain *chain, enum stage_result result)
{
    struct output_stage *stage = *chain->cursor;
    chain->is_suspended = result == STAGE_SUSPENDED;
    if (chain->is_suspended || chain->state == CHAIN_CANCELLED)
        return;
    if (result == STAGE_FAILED) {
        set_state(chain, CHAIN_FAILED);
    } else if (result == STAGE_DONE) {
        assert(chain->state == CHAIN_HEADERS);
        *chain->cursor = stage->next;
    } else if (chain->state == CHAIN_DATA && chain->is_last) {
        set_state(chain, CHAIN_END);
    } else {
        if (chain->state == CHAIN_END)
            set_state(chain, CHAIN_DATA);
        chain->data = stage->data;
        chain->cursor = &stage->next;
    }
}

enum chain_event stage_chain_advance(struct stage_chain *chain)
{
    if (chain->state == CHAIN_IDLE && chain->has_input)
        load_fragment(chain);
    while (!chain->is_suspended && chain->state != CHAIN_IDLE && chain->state != CHAIN_CANCELLED) {
        if (chain->state == CHAIN_FAILED)
            return CHAIN_EVENT_FAILURE;
        if (!*chain->cursor) {
            enum chain_event event =
                chain->state == CHAIN_HEADERS ? CHAIN_EVENT_HEADERS : CHAIN_EVENT_DATA;
            set_state(chain, CHAIN_IDLE);
            return event;
        }
        apply_result(chain, call_stage(chain, *chain->cursor));
    }
    return CHAIN_EVENT_NONE;
}

void stage_chain_resume(struct stage_chain *chain, enum stage_result result)
{
    assert(chain->is_suspended);
    apply_result(chain, result);
}

void stage_chain_cancel(struct stage_chain *chain)
{
    set_state(chain, CHAIN_CANCELLED);
}

void stage_chain_dispose(struct stage_chain *chain)
{
    for (struct output_stage *stage = chain->first; stage; stage = stage->next)
        if (stage->kind->dispose)
            stage->kind->dispose(stage);
    buffer_free(&chain->copy);
}
