#include "process/drain.h"

#include "base/log.h"
#include "files/cache.h"
#include "net/tunnel.h"
#include "process/services.h"

#include <assert.h>
#include <unistd.h>

/* The time that pool jobs have to finish after their connections are reset. */
static constexpr uint64_t OVERRUN_TIMEOUT_MS = 1000;
/* Replaces drain_idle_timeout once there is a deadline. */
static constexpr uint64_t SHORT_IDLE_TIMEOUT_MS = 5000;

enum drain_state {
    DRAIN_NOT_STARTED,
    DRAIN_WAITING, /* for the connections to finish */
    DRAIN_ABORTED, /* the connections were reset, and only pool jobs remain */
};

static const struct server_config *server;
static void (*overrun_callback)(void);
static uv_timer_t deadline_timer;
static enum drain_state state;

/* An abort may repeat: the deadline and a second stop signal each cause one. */
static void set_state(enum drain_state next_state)
{
    assert(next_state > state || next_state == DRAIN_ABORTED);
    state = next_state;
}

void drain_init(const struct server_config *config, void (*on_overrun)(void))
{
    server = config;
    overrun_callback = on_overrun;
    uv_timer_init(uv_default_loop(), &deadline_timer);
    uv_unref((uv_handle_t *)&deadline_timer);
}

static void on_overrun_timer(uv_timer_t *)
{
    overrun_callback();
}

void drain_abort(void)
{
    if (connections_get_count())
        log_warning("worker %d resets %zu unfinished connections", getpid(),
                    connections_get_count());
    connections_abort();
    set_state(DRAIN_ABORTED);
    uv_timer_start(&deadline_timer, on_overrun_timer, OVERRUN_TIMEOUT_MS, 0);
}

bool drain_is_aborted(void)
{
    return state == DRAIN_ABORTED;
}

static void on_deadline(uv_timer_t *)
{
    drain_abort();
}

static void arm_deadline(uint64_t timeout_ms)
{
    if (state != DRAIN_ABORTED && (!uv_is_active((uv_handle_t *)&deadline_timer) ||
                                   timeout_ms < uv_timer_get_due_in(&deadline_timer)))
        uv_timer_start(&deadline_timer, on_deadline, timeout_ms, 0);
}

void drain_begin(void)
{
    set_state(DRAIN_WAITING);
    services_stop_accepting();
    connections_drain();
    cache_drain();
    if (server->drain_timeout_line)
        arm_deadline(server->drain_timeout);
    else
        tunnels_close_idle(server->drain_idle_timeout, server->drain_idle_timeout);
}

void drain_set_deadline(uint64_t timeout_ms, bool is_stopping)
{
    uint64_t idle_ms = MIN(server->drain_idle_timeout, SHORT_IDLE_TIMEOUT_MS);
    uint64_t delay_ms = is_stopping ? timeout_ms - MIN(timeout_ms / 2, SHORT_IDLE_TIMEOUT_MS) : 0;
    if (delay_ms < server->drain_idle_timeout)
        tunnels_close_idle(delay_ms, idle_ms);
    arm_deadline(timeout_ms);
}

uint32_t drain_poll_activity(void)
{
    if (state == DRAIN_NOT_STARTED)
        return UINT32_MAX;
    /* With no transfer left, a stalled disk or log reader must not keep the worker forever. */
    if (!connections_are_any_alive())
        arm_deadline(server->drain_timeout);
    return MIN(tunnels_score_activity(), UINT32_MAX - 1);
}
