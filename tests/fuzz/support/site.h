/* A temporary directory with a config, two document roots, and files that no request may access. */
#pragma once

#include "config/config.h"

/* Creates the directory, which is removed at exit, and returns the parsed config. */
struct config *site_create(void);

/* Returns the absolute path of `name`, allocated in `fuzz_arena`. */
const char *site_get_path(const char *name);

/* Fails if anything outside the roots, or hidden in them, was accessed. Resets the store. */
void site_check_and_reset(void);

/* Invalidates the worker's file cache through an inotify event. */
void site_invalidate_cache(void);
