/* The control socket. A client sends one command and shuts down its side. The response is `0` for
 * success or `1` for failure, then human-readable text. This protocol never changes, so that any
 * version can control any other. */
#pragma once

#include "base/buffer.h"
#include "base/error_message.h"
#include "process/upgrade_state.h"

static constexpr size_t CONTROL_COMMAND_SIZE = 16;

/* Sends `command` to the daemon and waits. On success `response` contains its text. */
[[nodiscard]] bool control_send_command(struct str path, const char *command,
                                        struct buffer *response,
                                        struct error_message *error_message);

/* Accepts a client and reads its `command`. Returns the client's descriptor, or -1. */
[[nodiscard]] int control_accept(int listener, char command[CONTROL_COMMAND_SIZE]);

/* Closes `client`, which may be -1. */
void control_respond(int client, bool success, struct str text);

/* A FIFO queue of clients whose command must wait. It survives an upgrade. */
void control_defer(int client, const char *command);
int control_dequeue_deferred(char command[CONTROL_COMMAND_SIZE]); /* -1 if there is none */
void control_save(struct upgrade_state *state);
void control_restore(struct upgrade_state *state);
