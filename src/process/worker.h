/* A worker process: a libuv loop and its thread pool. */
#pragma once

/* The entry point of a process that a supervisor started. Returns the exit status. */
int worker_main(void);
