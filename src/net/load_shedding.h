/* Accounts for the memory and descriptors of a worker's connections, and closes connections when a
 * limit is near. Loop thread only. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct connection;

struct resource_usage {
    uint32_t bytes, descriptors;
};

void load_shedding_init(size_t byte_limit, size_t descriptor_limit);

/* Closes one connection: preferably an idle one, then one that is slow to send a request, then one
 * that is slow to transfer a body. Returns false if there is none. */
bool load_shedding_close_one(void);

/* Updates the usage of `connection` after a dispatch. It may fail any connection, even this one. */
void load_shedding_account(struct connection *connection);

void load_shedding_remove(struct connection *connection);
