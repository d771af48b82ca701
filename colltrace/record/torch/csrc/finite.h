// Whether a call's input on the host is finite. values/inspector.py decides what this cannot.
#pragma once

#include <ATen/core/ivalue.h>

#include <algorithm>
#include <cstring>

namespace colltrace {

// A NaN or an infinity has all bits of its exponent set, so adding the lowest carries into its sign.
#if defined(__x86_64__) && defined(__GLIBC__)
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
static bool has_full_exponent(const char* bytes, size_t size, uint64_t exponents) {
  using Block = uint64_t __attribute__((vector_size(64)));
  const uint64_t lowest = exponents & ~(exponents << 1), signs = exponents + lowest;
  Block carried{}, block;
  size_t at = 0;
  for (; at + sizeof block <= size; at += sizeof block) {
    std::memcpy(&block, bytes + at, sizeof block);
    carried |= (block & exponents) + lowest;
  }
  block = Block{};
  if (at < size) std::memcpy(&block, bytes + at, size - at);
  carried |= (block & exponents) + lowest;
  uint64_t all = 0;
  for (size_t word = 0; word < sizeof block / sizeof all; word++) all |= carried[word];
  return all & signs;
}

// The exponents' bits in eight bytes of a dtype, or 0.
inline uint64_t exponents_of(c10::ScalarType dtype) {
  switch (dtype) {
    case c10::kDouble: return 0x7FF0'0000'0000'0000;
    case c10::kFloat: return 0x7F80'0000'7F80'0000;
    case c10::kBFloat16: return 0x7F80'7F80'7F80'7F80;
    case c10::kHalf: return 0x7C00'7C00'7C00'7C00;
    default: return 0;
  }
}

inline bool is_surely_finite(const c10::IValue& value) {
  if (value.isList()) {
    auto items = value.toListRef();
    return std::all_of(items.begin(), items.end(), is_surely_finite);
  }
  if (!value.isTensor() || !value.toTensor().defined()) return false;
  const at::Tensor& tensor = value.toTensor();
  uint64_t exponents = exponents_of(tensor.scalar_type());
  if (!exponents || !tensor.is_cpu() || !tensor.has_storage()) return false;
  if (!tensor.is_non_overlapping_and_dense()) return false;
  size_t start = tensor.storage_offset() * tensor.itemsize();
  auto* bytes = static_cast<const char*>(tensor.storage().data());
  if (!bytes || start + tensor.nbytes() > tensor.storage().nbytes()) return false;
  return !has_full_exponent(bytes + start, tensor.nbytes(), exponents);
}

}  // namespace colltrace
