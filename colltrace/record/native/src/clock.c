/* Asking the system is a third of a call's cost. Where its clock is the processor's counter, the
 * counter alone serves for about 100 microseconds after each answer, at the rate last seen. */

#include "clock.h"

#include <string.h>
#include <time.h>

#include "text.h"

enum { SPAN_TICKS = 1 << 18, MAX_ASKING_TICKS = 1 << 10 };

#ifdef __x86_64__
static word ticks(void) { return __builtin_ia32_rdtsc(); }
#else
static word ticks(void) { return 0; }
#endif

static bool counter_is_clock;
static word anchor_ticks, anchor_ns, span, last_ns;
static word rate; /* nanoseconds in 2**32 ticks */

void clock_begin(void) {
    char source[16];
    read_kernel_file("/sys/devices/system/clocksource/clocksource0/current_clocksource", source,
                     sizeof source);
    counter_is_clock = ticks() && !strcmp(source, "tsc\n");
}

static word system_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (word)now.tv_sec * SECOND + now.tv_nsec;
}

SELDOM static word set_anchor(word before) {
    word time_ns = system_ns(), asking = ticks() - before, middle = before + asking / 2;
    span = 0;
    if (asking > MAX_ASKING_TICKS || middle - anchor_ticks < SPAN_TICKS)
        return time_ns; /* interrupted, or too soon to tell a rate */
    word seen = ((__uint128_t)(time_ns - anchor_ns) << 32) / (middle - anchor_ticks);
    if (seen - rate + rate / 512 < rate / 256) /* two rates agree, so neither clock has jumped */
        span = SPAN_TICKS;
    rate = seen;
    anchor_ticks = middle;
    return anchor_ns = time_ns;
}

word now_ns(void) {
    if (!counter_is_clock)
        return system_ns();
    word now = ticks(), passed = now - anchor_ticks;
    word time_ns = passed < span ? anchor_ns + (passed * rate >> 32) : set_anchor(now);
    return last_ns = time_ns > last_ns ? time_ns : last_ns + 1;
}
