// NCCL's side of its profiler interface: which reports a plugin gets, in which order and on which thread.
// $FAKE_NCCL_INTERFACE is the newest version that this NCCL has.
#pragma once
#include <dlfcn.h>
#include <cstdlib>
#include <mutex>
#include <string>
#include <vector>

#include "../../../colltrace/record/nccl/src/interface.h"

namespace profiler {

enum { CHANNELS = 2, CHANNEL_ENDS = 22, GROUP_HAS_BEGUN = 23, GROUP_WILL_END = 24 };
enum { BELOW_A_LAUNCH = PROXY_WORK | PROXY_STEP | CHANNEL | NETWORK_WORK };

struct Call {
  void* context;
  const char* function;
  size_t count, width;
  const char* datatype;
  int party;  // the root or the peer
  void* stream;
  bool captured;
  int mask = 0;  // as it was at the call
  void *handle = nullptr, *launch = nullptr, *channels[CHANNELS] = {};

  bool is_message() const { return function == std::string("Send") || function == std::string("Recv"); }
};
using Calls = std::vector<Call>;

inline Interface* plugin;
inline int version, mask;
inline thread_local bool group_is_open;
inline thread_local void* group;

inline void load() {
  const char *name = getenv("NCCL_PROFILER_PLUGIN"), *newest = getenv("FAKE_NCCL_INTERFACE");
  void* library = name ? dlopen(name, RTLD_NOW | RTLD_LOCAL) : nullptr;
  for (version = newest ? atoi(newest) : NEWEST_VERSION; library && version >= OLDEST_VERSION; version--)
    if ((plugin = (Interface*)dlsym(library, ("ncclProfiler_v" + std::to_string(version)).c_str()))) return;
}

inline void* join(uint64_t id, int size, int rank) {
  static std::once_flag loaded;
  std::call_once(loaded, load);
  void* context = nullptr;
  if (plugin && version == 4) plugin->init_v4(&context, &mask, nullptr, id, 1, size, rank, nullptr);
  else if (plugin) plugin->init(&context, id, &mask, nullptr, 1, size, rank, nullptr);
  return context;
}
inline void leave(void* context) { if (context) plugin->finalize(context); }

inline void* start(void* context, int kind, void* parent, Report report = {}) {
  void* handle = nullptr;
  report.kind = version == 4 ? kind | ~0xffull : kind;  // one byte, and then padding
  report.parent = parent;
  if (version > 4 || kind < GROUP_CALL) plugin->start(context, &handle, &report);
  return handle;
}
inline void update(void* handle, int state) { if (uint64_t arguments[4] = {}; handle) plugin->update(handle, state, arguments); }
inline void stop(void* handle) { if (handle) plugin->stop(handle); }

// On the caller's thread, inside the call. `depth` counts the group that NCCL puts around it.
inline void made(Call& call, int depth) {
  call.mask = plugin ? __atomic_load_n(&mask, __ATOMIC_RELAXED) : 0;
  if (!(call.mask & ~PROXY_LOOP)) return;
  Report report = {};
  if (!group_is_open) {
    report.group_call = {call.captured, depth};
    group_is_open = true, group = start(call.context, GROUP_CALL, nullptr, report);
    update(group, GROUP_HAS_BEGUN);
  }
  bool is_message = call.is_message();
  if (is_message) report.message_call = {call.function, call.count, call.datatype, call.stream, call.captured};
  else report.collective_call = {call.function, call.count, call.datatype, call.party, call.stream, call.captured};
  int kind = is_message ? MESSAGE_CALL : COLLECTIVE_CALL, launch = is_message ? MESSAGE_LAUNCH : COLLECTIVE_LAUNCH;
  if (call.mask & (kind | launch | BELOW_A_LAUNCH)) stop(call.handle = start(call.context, kind, group, report));
}

inline void will_end_group() { update(group, GROUP_WILL_END); }
inline void ended_group() { stop(group), group = nullptr, group_is_open = false; }

inline void* launch_of(const Call& call, void* plan) {
  Report report = {};
  void* parent = version == 4 ? plan : call.handle;
  if (call.is_message()) {
    report.message_launch = {call.function, nullptr, call.datatype, call.count, call.party, CHANNELS, plan};
    return call.mask & (MESSAGE_LAUNCH | BELOW_A_LAUNCH) ? start(call.context, MESSAGE_LAUNCH, parent, report) : nullptr;
  }
  bool as_bytes = call.function == std::string("AllGather") || call.function == std::string("Broadcast");
  report.collective_launch = {0, call.function, nullptr, nullptr, as_bytes ? call.count * call.width : call.count, call.party,
                              as_bytes ? "ncclInt8" : call.datatype, CHANNELS, 16, "RING", "SIMPLE", plan};
  return call.mask & (COLLECTIVE_LAUNCH | BELOW_A_LAUNCH) ? start(call.context, COLLECTIVE_LAUNCH, parent, report) : nullptr;
}

// At the end of the group. If channels are asked for, a captured call's comes at each replay, from the driver's thread.
inline void launched(Calls& calls) {
  if (calls.empty() || !(calls[0].mask & (PLAN | COLLECTIVE_LAUNCH | MESSAGE_LAUNCH | BELOW_A_LAUNCH))) return;
  void* plan = start(calls[0].context, PLAN, nullptr);
  if (version == 4 && !plan) return;
  for (Call& call : calls) call.launch = launch_of(call, plan);
  for (Call& call : calls) stop(call.launch);
  stop(plan);
}
inline bool reports_replays(const Calls& calls) { return !calls.empty() && calls[0].captured && calls[0].mask & CHANNEL; }

// On a thread of NCCL's, as the device begins and ends the calls.
inline void began(Calls& calls) {
  for (Call& call : calls)
    for (void*& channel : call.channels)
      channel = call.mask & CHANNEL ? start(call.context, CHANNEL, call.launch) : nullptr;
}
inline void ended(Calls& calls) {
  for (Call& call : calls)
    for (void* channel : call.channels) update(channel, CHANNEL_ENDS), stop(channel);
}

}  // namespace profiler
