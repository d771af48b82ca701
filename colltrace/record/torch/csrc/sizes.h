// A call's sizes as the numbers of format/layouts.py, which operators.py defines in Python.
#pragma once

#include "flags.h"

#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

#include <algorithm>

namespace colltrace {

using Arguments = c10::ArrayRef<c10::IValue>;

// Where an operator has its input or its output. A position is -1 if it has no such argument.
struct Side {
  int tensors_at, splits_at;
  bool per_member;  // it lists a tensor for each member
};

class Sizes {
 public:
  c10::SmallVector<uint64_t, 32> numbers;
  size_t in_splits, out_splits;  // how many of them there are

  Sizes(Arguments arguments, const Side& in, const Side& out) {
    Tensors inputs, outputs;
    if (in.tensors_at >= 0) collect(inputs, arguments[in.tensors_at]);
    if (out.tensors_at >= 0) collect(outputs, arguments[out.tensors_at]);
    add_shapes(inputs);
    add_shapes(outputs);
    in_splits = add_splits(arguments, in, inputs);
    out_splits = add_splits(arguments, out, outputs);
  }

  // False if a number is negative or absurd, as in a call that torch is about to refuse.
  bool fit_slots() const {
    return std::all_of(numbers.begin(), numbers.end(), [](uint64_t n) { return n < kMaxSize; });
  }

 private:
  using Tensors = c10::SmallVector<const at::Tensor*, 8>;

  static void collect(Tensors& tensors, const c10::IValue& value) {
    if (value.isList()) {
      for (const c10::IValue& item : value.toListRef()) collect(tensors, item);
    } else if (value.isTensor() && value.toTensor().defined()) {
      tensors.push_back(&value.toTensor());
    }
  }

  static uint64_t bytes_of(const at::Tensor* tensor) {
    return tensor->numel() * tensor->element_size();
  }

  void add_shapes(const Tensors& tensors) {
    if (tensors.empty()) return;
    uint64_t bytes = 0;
    for (auto* tensor : tensors) bytes += bytes_of(tensor);
    numbers.push_back(bytes);
    for (auto* tensor : tensors) numbers.append(tensor->sizes().begin(), tensor->sizes().end());
  }

  // Adds the bytes for each member, if they may differ, and returns how many it added.
  size_t add_splits(Arguments arguments, const Side& side, const Tensors& tensors) {
    if (tensors.empty()) return 0;
    c10::IntArrayRef shape = tensors[0]->sizes();
    if (side.splits_at >= 0 && !arguments[side.splits_at].toListRef().empty()) {
      uint64_t row = tensors[0]->element_size();
      for (size_t at = 1; at < shape.size(); at++) row *= shape[at];
      Arguments splits = arguments[side.splits_at].toListRef();
      for (const c10::IValue& rows : splits) numbers.push_back(rows.toInt() * row);
      return splits.size();
    }
    auto differs = [&](auto* tensor) { return tensor->sizes() != shape; };
    if (!side.per_member || std::none_of(tensors.begin(), tensors.end(), differs)) return 0;
    for (auto* tensor : tensors) numbers.push_back(bytes_of(tensor));
    return tensors.size();
  }
};

}  // namespace colltrace
