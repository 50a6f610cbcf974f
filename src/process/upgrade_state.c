#include "process/upgrade_state.h"

#include "process/channel.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define STATE_VARIABLE "REACTORD_UPGRADE_STATE"

void upgrade_state_write_number(struct upgrade_state *state, uint64_t number)
{
    buffer_append(&state->bytes, (struct str){(char *)&number, sizeof number});
}

void upgrade_state_write_text(struct upgrade_state *state, struct str text)
{
    upgrade_state_write_number(state, text.data ? text.length + 1 : 0);
    if (text.data) {
        buffer_append(&state->bytes, text);
        buffer_append(&state->bytes, STR("\0"));
    }
}

static void add_inherited_descriptor(struct upgrade_state *state, int descriptor)
{
    buffer_append(&state->descriptors, (struct str){(char *)&descriptor, sizeof descriptor});
}

void upgrade_state_write_descriptor(struct upgrade_state *state, int descriptor)
{
    upgrade_state_write_number(state, descriptor);
    if (descriptor >= 0)
        add_inherited_descriptor(state, descriptor);
}

static void set_descriptor_flags(const struct upgrade_state *state, int flags)
{
    const int *descriptors = (const void *)state->descriptors.data;
    for (size_t index = 0; index < state->descriptors.length / sizeof(int); index++)
        fcntl(descriptors[index], F_SETFD, flags);
}

/* The same arguments keep the process recognisable in `ps`; the new supervisor reads none. */
static void execute_with_same_arguments(int program)
{
    struct buffer line = {};
    char *arguments[64] = {"reactord"};
    int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    if (file >= 0 && channel_read_memfd(file, &line)) {
        struct str rest = buffer_get_view(&line);
        for (size_t index = 0; rest.length && index < COUNT_OF(arguments) - 1; index++)
            arguments[index] = (char *)str_cut(&rest, '\0').data;
    }
    fexecve(program, arguments, environ);
    buffer_free(&line);
}

void upgrade_state_execute(struct upgrade_state *state, int program,
                           struct error_message *error_message)
{
    char number[STR_NUMBER_SIZE];
    int memfd = channel_create_memfd(buffer_get_view(&state->bytes));
    snprintf(number, sizeof number, "%d", memfd);
    add_inherited_descriptor(state, memfd);
    if (memfd >= 0 && !state->bytes.failed && !state->descriptors.failed &&
        setenv(STATE_VARIABLE, number, 1) == 0) {
        set_descriptor_flags(state, 0);
        execute_with_same_arguments(program);
    }
    error_message_set(error_message, "workers were upgraded, but the supervisor was not: %s",
                      strerror(errno));
    set_descriptor_flags(state, FD_CLOEXEC);
    unsetenv(STATE_VARIABLE);
    if (memfd >= 0)
        close(memfd);
}

bool upgrade_state_is_inherited(void)
{
    return getenv(STATE_VARIABLE) != nullptr;
}

bool upgrade_state_load(struct upgrade_state *state)
{
    uint64_t memfd;
    *state = (struct upgrade_state){};
    bool is_loaded = str_parse_number(str_from(getenv(STATE_VARIABLE)), &memfd) &&
                     channel_read_memfd(memfd, &state->bytes);
    unsetenv(STATE_VARIABLE);
    state->rest = buffer_get_view(&state->bytes);
    return is_loaded;
}

static const char *consume_bytes(struct upgrade_state *state, size_t count)
{
    const char *bytes = state->rest.data;
    assert(count <= state->rest.length);
    state->rest = str_skip(state->rest, count);
    return bytes;
}

uint64_t upgrade_state_read_number(struct upgrade_state *state)
{
    uint64_t number;
    memcpy(&number, consume_bytes(state, sizeof number), sizeof number);
    return number;
}

struct str upgrade_state_read_text(struct upgrade_state *state)
{
    size_t size = upgrade_state_read_number(state);
    return size ? (struct str){consume_bytes(state, size), size - 1} : (struct str){};
}

int upgrade_state_read_descriptor(struct upgrade_state *state)
{
    int descriptor = (int)upgrade_state_read_number(state);
    if (descriptor >= 0)
        fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    return descriptor;
}

void upgrade_state_free(struct upgrade_state *state)
{
    buffer_free(&state->bytes);
    buffer_free(&state->descriptors);
}
