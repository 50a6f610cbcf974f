/* A real worker on the fuzzer's single thread. Its clock advances and its pool jobs run only on
 * request, so that each input is deterministic. */
#pragma once

/* Idempotent. */
void harness_start(void);

/* Returns a socket that is connected to the worker's listener. */
int harness_connect(void);

/* Returns the listening socket of the worker's backend. */
int harness_get_backend_listener(void);

/* Runs one loop iteration. Returns false if the loop is then idle. */
bool harness_run_loop_once(void);

/* Runs the oldest pool job. Returns false if there was none. */
bool harness_run_next_job(void);

/* Advances the clock past every armed deadline. */
void harness_advance_clock(void);
