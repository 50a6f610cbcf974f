/* A directory listing, shared by the requests of one second unless the directory changes. Loop
 * thread only. */
#pragma once

#include "files/listing_text.h"
#include "files/lookup.h"

/* Pool threads advance it until LISTING_FORMATTED, and the loop thread afterwards. */
enum listing_state {
    LISTING_READING,
    LISTING_SORTING,
    LISTING_FORMATTING,
    LISTING_FORMATTED,
    LISTING_READY, /* counted in the worker's total */
};

struct listing {
    struct buffer text;
    char etag[ETAG_LENGTH];

    /* Private. */
    struct shared_job shared;
    struct directory_reader directory;
    struct listing_style style;

    struct deadline expiry;
    size_t written_count;
    enum listing_state state;
    int error; /* an errno value; `state` is then final */
    char key[];
};

/* Calls `on_listing` with the listing of the directory that the lookup found, synchronously if it
 * is cached, or fails the exchange. */
void listing_start(struct lookup *lookup, enum listing_format format,
                   lookup_listing_fn *on_listing);

/* Releases the reference that `on_listing` received. `listing` may be nullptr. */
void listing_release(struct listing *listing);

void listing_init(void);
void listing_free_all(void);
