// All that a kernel may ask of the machine, for nvcc and hipcc. The kernels themselves hold no test
// of the compiler. Every lane of a warp must reach a shuffle or a matrix instruction, and every
// thread of a block a barrier.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/gpu/arguments.h"
#include "kernels/gpu/lanes_device.cuh"

namespace racecheck::kernels::gpu {

template <typename T>
GPU_FUNCTION T Min(T a, T b) {
  return a < b ? a : b;
}

template <typename To, typename From>
GPU_FUNCTION To BitsAs(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

GPU_FUNCTION int Lane() { return Thread() % kLanes; }
GPU_FUNCTION int Warp() { return Thread() / kLanes; }

template <typename T = float>
GPU_FUNCTION T* Row(const View& view, int64_t row) {
  return reinterpret_cast<T*>(view.data + row * view.stride_bytes);
}

GPU_FUNCTION View From(const View& view, int64_t row, int64_t column_bytes = 0) {
  return {Row<char>(view, row) + column_bytes, view.stride_bytes};
}

// Of the low 16 bits.
GPU_FUNCTION float WidenHalf(uint32_t bits, DType type) {
  return type == DType::kBF16 ? BitsAs<float>(bits << 16) : WidenF16(bits);
}

GPU_FUNCTION float WeightAt(const Weights& weights, int64_t row, int column) {
  if (weights.type == DType::kF32) return Row(weights, row)[column];
  return WidenHalf(Row<uint16_t>(weights, row)[column], weights.type);
}

// Calls `visit` with this thread's columns of the row that its block has.
template <typename Visit>
GPU_FUNCTION void ForEachColumn(int cols, Visit visit) {
  GPU_ROLLED
  for (int column = BlockY() * Threads() + Thread(); column < cols;
       column += BlocksY() * Threads()) {
    visit(column);
  }
}

// Every lane gets the same bits.
GPU_FUNCTION float WarpSum(float value) {
  GPU_UNROLL
  for (int mask = kLanes / 2; mask > 0; mask /= 2) value += Shuffle(value, mask);
  return value;
}

GPU_FUNCTION float Logistic(float x) { return 1 / (1 + expf(-x)); }

// Spins until the flag has this value, and acquires what its setter released. A wait that outlasts
// the watchdog raises the alarm and gives up, and so does any wait that sees the alarm raised.
template <Scope kScope>
GPU_FUNCTION void Await(const int32_t* flag, int32_t value, int32_t* alarm) {
  constexpr uint32_t kSpinsPerLook = 256;  // The alarm is in the host's memory, so far away.
  const uint64_t start = Nanoseconds();
  for (uint32_t spins = 1; LoadAcquire<kScope>(flag) != value; ++spins) {
    Pause();
    if (spins % kSpinsPerLook != 0) continue;
    if (LoadAcquire<Scope::kSystem>(alarm) != 0) return;
    if (Nanoseconds() > start + kWatchdogSeconds * uint64_t{1'000'000'000}) {
      return StoreRelease<Scope::kSystem>(alarm, 1);
    }
  }
}

}  // namespace racecheck::kernels::gpu
