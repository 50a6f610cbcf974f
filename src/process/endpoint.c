#include "process/endpoint.h"

#include "base/address.h"
#include "base/log.h"
#include "process/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static struct list endpoints = LIST_INITIALIZER(endpoints);

static struct endpoint *create_endpoint(enum endpoint_kind kind, struct str key)
{
    struct endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return nullptr;
    buffer_append(&endpoint->key, key);
    if (endpoint->key.failed) {
        free(endpoint);
        return nullptr;
    }
    endpoint->kind = kind;
    endpoint->sockets_per_worker = 1;
    endpoint->reference_count = kind == ENDPOINT_SYSTEMD;
    list_append(&endpoints, &endpoint->link);
    return endpoint;
}

/* Takes ownership of `descriptor`, which may be the -1 of a failed call. */
static bool add_slot(struct endpoint *endpoint, int descriptor)
{
    if (descriptor < 0)
        return false;
    struct endpoint_slot *slots =
        reallocarray(endpoint->slots, endpoint->slot_count + 1, sizeof *slots);
    if (!slots) {
        close(descriptor);
        return false;
    }
    slots[endpoint->slot_count++] = (struct endpoint_slot){.descriptor = descriptor};
    endpoint->slots = slots;
    return true;
}

static struct endpoint *find_endpoint(enum endpoint_kind kind, struct str key)
{
    list_for_each (struct endpoint, endpoint, &endpoints, link) {
        if (endpoint->kind == kind && str_equal(buffer_get_view(&endpoint->key), key))
            return endpoint;
    }
    return nullptr;
}

static bool is_wildcard(struct address address)
{
    return memcmp(address.bytes, &in6addr_any, sizeof address.bytes) == 0;
}

/* A reload may move a listener from :80 to 127.0.0.1:80, where the probe would find the daemon's
 * own socket. */
static bool overlaps_existing_endpoint(const struct sockaddr_storage *socket)
{
    struct address requested = address_from_socket(socket);
    list_for_each (const struct endpoint, endpoint, &endpoints, link) {
        if (endpoint->kind != ENDPOINT_TCP || endpoint->slot_count == 0)
            continue;
        struct sockaddr_storage bound = socket_get_address(endpoint->slots[0].descriptor);
        struct address existing = address_from_socket(&bound);
        if (existing.port == requested.port && (is_wildcard(existing) || is_wildcard(requested)))
            return true;
    }
    return false;
}

static int open_first_socket(enum endpoint_kind kind, const struct config_address *address)
{
    if (kind == ENDPOINT_TCP)
        return socket_listen_tcp(address, !overlaps_existing_endpoint(&address->socket));
    return socket_listen_unix((const void *)&address->socket, kind == ENDPOINT_UNIX ? 0666 : 0600);
}

static struct endpoint *acquire_endpoint(enum endpoint_kind kind, struct str key,
                                         const struct config_address *address,
                                         struct error_message *error_message)
{
    struct endpoint *endpoint = find_endpoint(kind, key);
    if (!endpoint && kind == ENDPOINT_SYSTEMD) {
        error_message_set(error_message,
                          "systemd passed no socket named %.*s (see FileDescriptorName=)",
                          STR_PRINTED(key));
        return nullptr;
    }
    if (endpoint || (endpoint = create_endpoint(kind, key))) {
        endpoint->reference_count++;
        if (endpoint->slot_count || add_slot(endpoint, open_first_socket(kind, address)))
            return endpoint;
    }
    error_message_set(error_message, "cannot listen on %s: %s", address->text.data,
                      strerror(errno));
    if (endpoint)
        endpoint_release(endpoint);
    return nullptr;
}

struct endpoint *endpoint_acquire(const struct config_address *address,
                                  struct error_message *error_message)
{
    if (address->systemd.data)
        return acquire_endpoint(ENDPOINT_SYSTEMD, address->systemd, address, error_message);
    if (address->socket.ss_family == AF_UNIX) {
        const struct sockaddr_un *local = (const void *)&address->socket;
        return acquire_endpoint(ENDPOINT_UNIX, str_from(local->sun_path), address, error_message);
    }
    /* `:80` and `[::]:80` are one socket address, but not one kind of socket. */
    char key[sizeof address->socket + 1] = {(char)address->every_family};
    memcpy(key + 1, &address->socket, address->length);
    return acquire_endpoint(ENDPOINT_TCP, (struct str){key, address->length + 1}, address,
                            error_message);
}

struct endpoint *endpoint_acquire_control(struct str path, struct error_message *error_message)
{
    struct config_address address = {.text = path};
    if (!socket_make_unix_address((void *)&address.socket, path, error_message))
        return nullptr;
    /* Unless systemd creates it, a directory under /run is missing after each boot. */
    char directory[PATH_MAX];
    snprintf(directory, sizeof directory, "%.*s", STR_PRINTED(path));
    mkdir(dirname(directory), 0755);
    return acquire_endpoint(ENDPOINT_CONTROL, path, &address, error_message);
}

void endpoint_release(struct endpoint *endpoint)
{
    if (--endpoint->reference_count)
        return;
    if (endpoint->slot_count && endpoint->kind != ENDPOINT_TCP)
        socket_unlink(endpoint->slots[0].descriptor);
    for (size_t index = 0; index < endpoint->slot_count; index++)
        close(endpoint->slots[index].descriptor);
    list_remove(&endpoint->link);
    buffer_free(&endpoint->key);
    free(endpoint->slots);
    free(endpoint);
}

bool endpoint_adopt(struct str name, int descriptor, struct error_message *error_message)
{
    if (!socket_prepare_passed(descriptor))
        return error_message_set(error_message,
                                 "systemd's socket %.*s is not a listening stream socket",
                                 STR_PRINTED(name));
    struct endpoint *endpoint = find_endpoint(ENDPOINT_SYSTEMD, name);
    if (!endpoint)
        endpoint = create_endpoint(ENDPOINT_SYSTEMD, name);
    if (!endpoint || !add_slot(endpoint, descriptor))
        return error_message_set(error_message, "out of memory");
    endpoint->sockets_per_worker = endpoint->slot_count;
    return true;
}

void endpoints_warn_about_unused(void)
{
    list_for_each (const struct endpoint, endpoint, &endpoints, link) {
        if (endpoint->kind == ENDPOINT_SYSTEMD && endpoint->reference_count == 1)
            log_warning(
                "a socket from systemd is unused, so its clients will time out: no listener has "
                "'address = systemd:%.*s'",
                STR_PRINTED(buffer_get_view(&endpoint->key)));
    }
}

bool endpoint_reserve_slots(struct endpoint *endpoint, size_t worker_count)
{
    while (endpoint->slot_count < worker_count * endpoint->sockets_per_worker) {
        int sibling =
            endpoint->slots[endpoint->slot_count - endpoint->sockets_per_worker].descriptor;
        if (!add_slot(endpoint, endpoint->kind == ENDPOINT_TCP
                                    ? socket_listen_on_same_port(sibling)
                                    : fcntl(sibling, F_DUPFD_CLOEXEC, 0)))
            return false;
    }
    return true;
}

void endpoint_describe(const struct endpoint *endpoint, const char *scheme, struct buffer *text)
{
    for (size_t index = 0; index < endpoint->sockets_per_worker; index++) {
        char address_text[ADDRESS_TEXT_SIZE];
        struct sockaddr_storage bound = socket_get_address(endpoint->slots[index].descriptor);
        struct address address = address_from_socket(&bound);
        if (address.family == AF_UNIX)
            buffer_printf(text, " unix:%s", ((struct sockaddr_un *)&bound)->sun_path);
        else
            buffer_printf(text, address.family == AF_INET6 ? " %s://[%s]:%u/" : " %s://%s:%u/",
                          scheme, address_format(&address, address_text).data, address.port);
    }
}

void endpoints_save(struct upgrade_state *state)
{
    list_for_each (const struct endpoint, endpoint, &endpoints, link) {
        upgrade_state_write_number(state, endpoint->slot_count);
        upgrade_state_write_number(state, endpoint->kind);
        upgrade_state_write_text(state, buffer_get_view(&endpoint->key));
        upgrade_state_write_number(state, endpoint->sockets_per_worker);
        for (size_t index = 0; index < endpoint->slot_count; index++) {
            upgrade_state_write_descriptor(state, endpoint->slots[index].descriptor);
            upgrade_state_write_number(state, endpoint->slots[index].worker_pid);
        }
    }
    upgrade_state_write_number(state, 0);
}

bool endpoints_restore(struct upgrade_state *state)
{
    for (size_t count; (count = upgrade_state_read_number(state));) {
        enum endpoint_kind kind = upgrade_state_read_number(state);
        struct endpoint *endpoint = create_endpoint(kind, upgrade_state_read_text(state));
        if (!endpoint)
            return false;
        endpoint->sockets_per_worker = upgrade_state_read_number(state);
        for (size_t index = 0; index < count; index++) {
            if (!add_slot(endpoint, upgrade_state_read_descriptor(state)))
                return false;
            endpoint->slots[index].worker_pid = (pid_t)upgrade_state_read_number(state);
        }
    }
    return true;
}
