#include "event/input_epoch.h"

#include <assert.h>

static uint64_t current_epoch = 1;
static bool is_in_batch;

void input_epoch_advance(void)
{
    current_epoch++;
}

void input_epoch_begin_batch(void)
{
    assert(!is_in_batch);
    is_in_batch = true;
    input_epoch_advance();
}

void input_epoch_end_batch(void)
{
    assert(is_in_batch);
    is_in_batch = false;
}

uint64_t input_epoch_get_stamp(void)
{
    if (!is_in_batch)
        input_epoch_advance();
    return current_epoch;
}

uint64_t input_epoch_get_current(void)
{
    return current_epoch;
}
