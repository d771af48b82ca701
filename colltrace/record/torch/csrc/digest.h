// A 64-bit digest of a call.
#pragma once

#include <cstdint>

namespace colltrace {

struct Digest {
  uint64_t value = 0x243F6A8885A308D3;

  void add(uint64_t word) {
    auto product = static_cast<unsigned __int128>(value ^ word) * 0x9E3779B97F4A7C15;
    value = static_cast<uint64_t>(product) + static_cast<uint64_t>(product >> 64) + 1;
  }

  void add(const void* address) { add(reinterpret_cast<uintptr_t>(address)); }
};

}  // namespace colltrace
