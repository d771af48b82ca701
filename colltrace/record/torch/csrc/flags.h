// The numbers that the native build shares with Python. A test compares the two.
#pragma once

#include <cstddef>
#include <cstdint>

namespace colltrace {

// flags.py
constexpr int kIndexShift = 26, kDeviceShift = 18;
constexpr uint64_t kDeviceMask = 0xFF;
constexpr uint64_t kFromPython = 1 << 1, kFunctional = 1 << 2, kOnTorchThread = 1 << 3;
constexpr uint64_t kBlocking = 1 << 4, kHandle = 1 << 5, kQueued = 1 << 6, kGradients = 1 << 7;
constexpr uint64_t kAnySource = 1 << 8, kBarrier = 1 << 9;
constexpr uint64_t kCoalesced = 1 << 10, kSynchronous = 1 << 11;
constexpr uint64_t kUsesEvents = 1 << 12, kUsesFuture = 1 << 13;
constexpr uint64_t kInHandler = 1 << 14, kFollowed = 1 << 15, kTimed = 1 << 16;
constexpr uint64_t kChecked = 1 << 17;
constexpr uint64_t kCaptured = uint64_t{1} << 62;

constexpr size_t kMaxShapes = 16, kMaxForms = 1 << 16, kMaxUnawaited = 1 << 12;
constexpr uint64_t kMaxSize = uint64_t{1} << 60;

// format/journal.py
constexpr uint8_t kCall = 1, kWait = 2, kDone = 3, kRelease = 6, kSizes = 17;
constexpr uint8_t kObserved = 0, kUpperBound = 1, kEnqueued = 2, kDropped = 0;
constexpr size_t kSlotSize = 32, kSizesPerSlot = 3;

// device/markers.py
constexpr int kBeforeCall = 0, kLaunched = 1, kAfterCall = 2, kBeforeWait = 3, kAfterWait = 4;
constexpr int kWithdrawn = 5;
constexpr int kTimeAll = 1, kTimeByIndex = 2;
constexpr size_t kMaxEvents = 1 << 15, kMaxMarkers = 1 << 17;
constexpr uint64_t kFirstCalls = 8192, kCallPeriod = 20011, kCallWindow = 2048;

}  // namespace colltrace
