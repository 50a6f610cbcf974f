/* The probe is a timerfd: it becomes readable at a known instant, so its wait is exactly that of a
 * socket, whereas libuv's timers round to milliseconds. Utilisation comes from the thread's clock,
 * since libuv's idle time costs an extra epoll_wait in each loop iteration. */
#include "process/loop_monitor.h"

#include "base/log.h"
#include "log/access_log.h"
#include "stats/stats.h"

#include <errno.h>
#include <sys/timerfd.h>
#include <unistd.h>
#include <uv.h>

static constexpr uint64_t SECOND_NS = 1000000000;
static constexpr uint64_t PROBE_INTERVAL_NS = SECOND_NS / 10;

static struct {
    uv_poll_t poll;
    int timer;
    uint64_t due_at_ns, max_lag_ns;
    uint64_t period_start_ns, busy_total_ns;
    struct counter *lag, *lag_total, *utilisation, *busy;
} monitor;

static uint64_t get_thread_cpu_time_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * SECOND_NS + time.tv_nsec;
}

static void finish_period(uint64_t now_ns)
{
    uint64_t busy = get_thread_cpu_time_ns() - monitor.busy_total_ns;
    double utilisation = MIN((double)busy / (double)(now_ns - monitor.period_start_ns), 1);
    counter_add(monitor.busy, (int64_t)busy);
    counter_set(monitor.utilisation, (uint64_t)(utilisation * SECOND_NS));
    counter_set(monitor.lag, monitor.max_lag_ns);
    monitor.busy_total_ns += busy;
    monitor.period_start_ns = now_ns;
    monitor.max_lag_ns = 0;
    access_log_tick();
    log_tick();
}

static void on_probe(uv_poll_t *, int, int)
{
    uint64_t expirations;
    if (read(monitor.timer, &expirations, sizeof expirations) != sizeof expirations)
        return;
    uint64_t now_ns = uv_hrtime(), lag_ns = now_ns - monitor.due_at_ns;
    monitor.due_at_ns += expirations * PROBE_INTERVAL_NS;
    monitor.max_lag_ns = MAX(monitor.max_lag_ns, lag_ns);
    counter_add(monitor.lag_total, (int64_t)lag_ns);
    if (now_ns - monitor.period_start_ns > SECOND_NS - PROBE_INTERVAL_NS / 2)
        finish_period(now_ns);
}

static void open_counters(unsigned number)
{
    char digits[STR_NUMBER_SIZE];
    struct str label = str_format_number(digits, number);
    monitor.lag = stats_open(METRIC_LOOP_LAG, label);
    monitor.lag_total = stats_open(METRIC_LOOP_LAG_TOTAL, label);
    monitor.utilisation = stats_open(METRIC_LOOP_UTILISATION, label);
    monitor.busy = stats_open(METRIC_LOOP_BUSY, label);
}

bool loop_monitor_start(unsigned number, struct error_message *error_message)
{
    open_counters(number);
    monitor.period_start_ns = uv_hrtime();
    monitor.busy_total_ns = get_thread_cpu_time_ns();
    monitor.due_at_ns = monitor.period_start_ns + PROBE_INTERVAL_NS;
    struct itimerspec times = {
        .it_value = {monitor.due_at_ns / SECOND_NS, monitor.due_at_ns % SECOND_NS},
        .it_interval = {.tv_nsec = PROBE_INTERVAL_NS}};
    monitor.timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    int error =
        monitor.timer < 0 || timerfd_settime(monitor.timer, TFD_TIMER_ABSTIME, &times, nullptr) < 0
            ? errno
            : -uv_poll_init(uv_default_loop(), &monitor.poll, monitor.timer);
    if (error)
        return error_message_set(error_message, "cannot create a timerfd: %s", strerror(error));
    uv_poll_start(&monitor.poll, UV_READABLE, on_probe);
    uv_unref((uv_handle_t *)&monitor.poll);
    return true;
}
