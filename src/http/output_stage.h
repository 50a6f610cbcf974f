/* An output stage observes or transforms a response between its handler and its protocol. Stages
 * run in the order of their registration, with one fragment in flight for all of them, so the
 * handler's back-pressure is unchanged. Loop thread only. */
#pragma once

#include "http/exchange.h"

enum stage_result {
    STAGE_CONTINUE,
    STAGE_DONE,      /* only for the headers: the stage needs no further call, not even `dispose` */
    STAGE_SUSPENDED, /* the real result follows in output_stage_resume */
    STAGE_FAILED,    /* aborts the response, or replaces it with a 503 if its headers are unsent */
};

/* One stage of one response. */
struct output_stage {
    struct exchange *exchange;
    const struct output_stage_kind *kind;
    struct output_stage *next;
    /* The current fragment, valid until the stage continues. The stage may replace it with any
     * bytes, or none, that stay valid until its next callback. */
    struct str data;
    bool is_last; /* `on_end` follows this fragment */
    alignas(max_align_t) char state[];
};

/* Only `on_headers` is required. A stage that has `on_data` or `on_end` never sees a 101. */
struct output_stage_kind {
    /* Evaluated once per route, so that a disabled stage costs a response nothing. */
    bool (*is_enabled)(const struct route *);
    /* It also runs for every status from 400, even if the exchange has no route. */
    bool applies_to_errors;
    size_t state_size; /* zeroed bytes in `state` */

    /* May edit the response's `headers` and `length`. No body follows unless `has_body` is set. */
    enum stage_result (*on_headers)(struct output_stage *);
    /* For each nonempty fragment. */
    enum stage_result (*on_data)(struct output_stage *);
    /* Once, unless the response is aborted, with `data` as the last `on_data` left it. May add
     * trailers. */
    enum stage_result (*on_end)(struct output_stage *);
    /* A job from output_stage_submit_job has completed. Returns the suspended callback's result. */
    enum stage_result (*on_job_done)(struct output_stage *);
    /* When the exchange is freed, and never while a job runs for it. The stage may be suspended, or
     * may not have had any callback. */
    void (*dispose)(struct output_stage *);
};

/* Reports the `result` of a suspended callback, from outside any callback of the stage. Does
 * nothing if the response has been aborted meanwhile. */
void output_stage_resume(struct output_stage *stage, enum stage_result result);

/* Submits `job` and returns STAGE_SUSPENDED, or STAGE_FAILED if `work_queue` is full. A job that
 * times out or stalls fails the stage. */
[[nodiscard]] enum stage_result output_stage_submit_job(struct output_stage *stage,
                                                        struct work_queue *work_queue,
                                                        struct job *job,
                                                        const struct job_kind *kind);
