#include "second.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "warning.h"

enum { BELOW_A_LAUNCH = PROXY_WORK | PROXY_STEP | CHANNEL | NETWORK_WORK };
enum { PHASES = ~(FIRST_KIND_OF_V7 - 1), COPIES = ~(FIRST_KIND_OF_V6 - 1) & ~PHASES };

static void *library;
static bool was_named;
static const Interface *_Atomic plugin;
static _Atomic int known_kinds;
static int mask; /* which it may change at any time, as it would NCCL's */

/* By NCCL's rules: a name that is no file stands for PREFIX-NAME.so. */
static void *open_named(const char *prefix, const char *name, int flags) {
    char path[PATH_MAX];
    bool is_given = name && *name;
    if (is_given && !strcasecmp(name, "none"))
        return NULL;
    if (is_given && !strcasecmp(name, "STATIC_PLUGIN"))
        return dlopen(NULL, flags);
    void *found = is_given ? dlopen(name, flags) : NULL;
    if (found)
        return found;
    snprintf(path, sizeof path, "%s%s%s.so", prefix, is_given ? "-" : "", is_given ? name : "");
    return dlopen(path, flags);
}

/* Where NCCL finds no profiler, it asks the network's plugin, which it has loaded by now. */
static void open_library(void) {
    const char *name = getenv("COLLTRACE_NCCL_FORWARD");
    if (name && !strcasecmp(name, "none"))
        return;
    was_named = name && *name;
    library = open_named("libnccl-profiler", name, RTLD_NOW | RTLD_LOCAL);
    if (!library && !was_named)
        library = open_named("libnccl-net", getenv("NCCL_NET_PLUGIN"), RTLD_NOW | RTLD_NOLOAD);
}

static const Interface *interface_of(int version) {
    char symbol[32];
    sprintf(symbol, "ncclProfiler_v%d", version);
    const Interface *found = library ? dlsym(library, symbol) : NULL;
    bool is_ours = found && dlsym(library, "colltrace_nccl_listen");
    return is_ours ? NULL : found;
}

static int kinds_of(int version) {
    static const int FIRST_UNKNOWN[] = {[4] = GROUP_CALL, FIRST_KIND_OF_V6, FIRST_KIND_OF_V7};
    return version < NEWEST_VERSION ? FIRST_UNKNOWN[version] - 1 : ~0;
}

/* Its newest version that this NCCL has too. */
static Second choose(int version) {
    for (; version >= OLDEST_VERSION; version--) {
        const Interface *found = interface_of(version);
        if (found)
            return (Second){found, version};
    }
    if (was_named)
        warn_once("the profiler plugin %.200s does not run: it cannot be loaded, or has none of "
                  "this NCCL's interfaces from v4 to v7", getenv("COLLTRACE_NCCL_FORWARD"));
    return (Second){0};
}

Second second_join(const Creation *c) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_library);
    Second second = choose(c->version);
    if (!second.plugin)
        return second;
    plugin = second.plugin;
    known_kinds = kinds_of(second.version);
    int error = second.version == 4
        ? second.plugin->init_v4(&second.context, &mask, c->name, c->id, c->nodes, c->size,
                                 c->rank, c->logger)
        : second.plugin->init(&second.context, c->id, &mask, c->name, c->nodes, c->size, c->rank,
                              c->logger);
    return error ? (Second){0} : second;
}

int second_mask(void) { return __atomic_load_n(&mask, __ATOMIC_RELAXED) & known_kinds; }

/* NCCL makes a report if it is asked for that kind, or for any that has it among its ancestors. */
static int kinds_that_bring(int kind) {
    switch (kind) {
    case GROUP_CALL:
        return ~PROXY_LOOP;
    case COLLECTIVE_CALL:
        return kind | COLLECTIVE_LAUNCH | BELOW_A_LAUNCH | COPIES | PHASES;
    case MESSAGE_CALL:
        return kind | MESSAGE_LAUNCH | BELOW_A_LAUNCH | PHASES;
    case PLAN:
        return kind | COLLECTIVE_LAUNCH | MESSAGE_LAUNCH | BELOW_A_LAUNCH | PHASES;
    case COLLECTIVE_LAUNCH:
    case MESSAGE_LAUNCH:
        return kind | BELOW_A_LAUNCH | PHASES;
    case CHANNEL:
        return kind | PHASES;
    default:
        return ~0; /* we never ask for it */
    }
}

/* In version 4 a launch's parent is its plan. */
static void *plan_of(const Report *report, int kind, void *parent) {
    if (kind == COLLECTIVE_LAUNCH)
        return report->collective_launch.group;
    return kind == MESSAGE_LAUNCH ? report->message_launch.group : parent;
}

void *second_start(const Second *second, Report *report, int kind, void *parent, int version) {
    if (!second->plugin || !(kind & known_kinds) || !(second_mask() & kinds_that_bring(kind)))
        return NULL;
    if (version == 4 && kind & (COLLECTIVE_LAUNCH | MESSAGE_LAUNCH) && !parent)
        return NULL; /* it has declined the plan */
    void *handle = NULL, *given_parent = report->parent;
    report->parent = second->version == 4 && version > 4 ? plan_of(report, kind, parent) : parent;
    second->plugin->start(second->context, &handle, report);
    report->parent = given_parent;
    return handle;
}

void second_stop(void *handle) {
    if (handle && plugin)
        plugin->stop(handle);
}

void second_update(void *handle, int state, void *arguments) {
    if (handle && plugin)
        plugin->update(handle, state, arguments);
}

void second_leave(const Second *second) {
    if (second->plugin && second->context)
        second->plugin->finalize(second->context);
}
