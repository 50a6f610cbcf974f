/* The input epoch orders network input against observations of external state, such as a read of
 * the inotify queue. A response must reflect every change that was made before its request was
 * sent, so an observation is valid for a request only if it began after the request was received.
 * Requests that were received together share an epoch, and therefore one observation.
 *
 * Sharing is opt-in: outside input_epoch_begin_batch and input_epoch_end_batch, each stamp is a new
 * epoch. An input path that calls nothing here costs one observation per request, but is correct.
 *
 * Loop thread only. */
#pragma once

#include <stdint.h>

/* For input paths. */

/* Starts a new epoch, which all stamps share until input_epoch_end_batch. Call it after reading a
 * batch of input and before dispatching that input. Batches do not nest. */
void input_epoch_begin_batch(void);
void input_epoch_end_batch(void);

/* Starts a new epoch. Required after any read that happens inside a batch. */
void input_epoch_advance(void);

/* For requests. Returns the stamp, never 0, for a request whose last header has been received. */
[[nodiscard]] uint64_t input_epoch_get_stamp(void);

/* For observers. Record the result immediately before the observation; 0 stands for none. */
[[nodiscard]] uint64_t input_epoch_get_current(void);

/* Whether an observation that began in `observation_epoch` is valid for a request with `stamp`.
 * False for a request that was never stamped. */
static inline bool input_epoch_is_observed(uint64_t stamp, uint64_t observation_epoch)
{
    return stamp != 0 && stamp <= observation_epoch;
}
