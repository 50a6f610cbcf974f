#include "process/control.h"

#include "base/list.h"
#include "process/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

struct deferred_command {
    struct list link;
    int client;
    char command[CONTROL_COMMAND_SIZE];
};

static struct list deferred_commands = LIST_INITIALIZER(deferred_commands);

static bool send_all(int descriptor, struct str text)
{
    return send(descriptor, text.data, text.length, MSG_NOSIGNAL) == (ssize_t)text.length;
}

static int send_command(const struct sockaddr_un *address, const char *command,
                        struct buffer *response)
{
    int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0)
        return errno;
    bool is_sent = connect(descriptor, (const struct sockaddr *)address, sizeof *address) == 0 &&
                   send_all(descriptor, str_from(command)) && shutdown(descriptor, SHUT_WR) == 0;
    int error = is_sent ? buffer_read(response, descriptor, SIZE_MAX) : errno;
    close(descriptor);
    return error;
}

bool control_send_command(struct str path, const char *command, struct buffer *response,
                          struct error_message *error_message)
{
    struct sockaddr_un address;
    if (!socket_make_unix_address(&address, path, error_message))
        return false;
    int error = send_command(&address, command, response);
    if (error == ENOENT || error == ECONNREFUSED)
        return error_message_set(error_message, "no daemon is listening on %s", address.sun_path);
    if (error)
        return error_message_set(error_message, "cannot send the command to the daemon on %s: %s",
                                 address.sun_path, strerror(error));
    if (response->length == 0)
        return error_message_set(error_message,
                                 "the daemon closed the control connection without a response");
    bool success = response->data[0] == '0';
    buffer_consume(response, 1);
    return success ||
           error_message_set(error_message, "%.*s", STR_PRINTED(buffer_get_view(response)));
}

/* Only the daemon's user can connect, so a short blocking read is safe. */
int control_accept(int listener, char command[CONTROL_COMMAND_SIZE])
{
    int client = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    if (client < 0)
        return -1;
    struct timeval timeout = {.tv_sec = 2};
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    ssize_t count = recv(client, command, CONTROL_COMMAND_SIZE - 1, MSG_WAITALL);
    if (count <= 0) {
        close(client);
        return -1;
    }
    command[count] = '\0';
    return client;
}

void control_respond(int client, bool success, struct str text)
{
    if (client < 0)
        return;
    if (send_all(client, success ? STR("0") : STR("1")))
        send_all(client, text);
    close(client);
}

void control_defer(int client, const char *command)
{
    struct deferred_command *deferred = calloc(1, sizeof *deferred);
    if (!deferred) {
        control_respond(client, false, STR("out of memory"));
        return;
    }
    deferred->client = client;
    str_copy_to(deferred->command, str_prefix(str_from(command), CONTROL_COMMAND_SIZE - 1));
    list_append(&deferred_commands, &deferred->link);
}

int control_dequeue_deferred(char command[CONTROL_COMMAND_SIZE])
{
    struct list *link = list_shift(&deferred_commands);
    if (!link)
        return -1;
    struct deferred_command *deferred = CONTAINER_OF(link, struct deferred_command, link);
    int client = deferred->client;
    memcpy(command, deferred->command, CONTROL_COMMAND_SIZE);
    free(deferred);
    return client;
}

void control_save(struct upgrade_state *state)
{
    list_for_each (const struct deferred_command, deferred, &deferred_commands, link) {
        upgrade_state_write_text(state, str_from(deferred->command));
        upgrade_state_write_descriptor(state, deferred->client);
    }
    upgrade_state_write_text(state, (struct str){});
}

void control_restore(struct upgrade_state *state)
{
    for (struct str command; (command = upgrade_state_read_text(state)).data;)
        control_defer(upgrade_state_read_descriptor(state), command.data);
}
