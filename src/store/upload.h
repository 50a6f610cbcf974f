/* The loop thread's part of a PUT: passes the body to the thread pool in slices. One thread hashes
 * a slice while another writes it. */
#pragma once

#include "http/exchange.h"
#include "store/store.h"

struct upload;

/* Returns nullptr, having failed the exchange, if allocation fails. */
[[nodiscard]] struct upload *upload_start(struct store *store, struct exchange *exchange);

void upload_on_body(struct upload *upload, struct str fragment, bool is_last);

/* For the handler's `dispose`. The upload is freed after its clean-up job. */
void upload_end(struct upload *upload);
