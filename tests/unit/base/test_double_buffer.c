#include "../check.h"
#include "base/double_buffer.h"

/* Fills the buffer to capacity, and returns the size of the slice that a job then gets. */
static size_t fill_slice(struct double_buffer *buffer, bool job_is_late)
{
    static const char fragment[64 * KIB];
    buffer->busy &= job_is_late;
    while (double_buffer_has_capacity(buffer))
        assert_true(double_buffer_add(buffer, (struct str){fragment, sizeof fragment}, false));
    buffer->busy = false;
    assert_true(double_buffer_swap(buffer));
    return buffer->working.length;
}

static void test_long_slices_are_limited_to_two_streams_with_late_jobs(void **)
{
    struct double_buffer buffers[3] = {};
    for (size_t index = 0; index < COUNT_OF(buffers); index++) {
        assert_int_equal(fill_slice(&buffers[index], false), DOUBLE_BUFFER_SLICE_SIZE);
        assert_int_equal(fill_slice(&buffers[index], false), DOUBLE_BUFFER_SLICE_SIZE);
        assert_int_equal(fill_slice(&buffers[index], true),
                         index < 2 ? MIB : DOUBLE_BUFFER_SLICE_SIZE);
    }
    double_buffer_free(&buffers[0]);
    assert_int_equal(fill_slice(&buffers[2], true), MIB);
    double_buffer_free(&buffers[1]);
    double_buffer_free(&buffers[2]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_long_slices_are_limited_to_two_streams_with_late_jobs),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
