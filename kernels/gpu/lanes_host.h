// lanes.cuh on the host, where a thread is a fibre of emulator.cc. Only one runs at a time, so
// memory is always in order: the emulation tests arithmetic, addresses and barriers, not fences.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/gpu/arguments.h"
#include "kernels/numeric.h"

namespace racecheck::kernels::gpu {

struct Vector;
struct Fragments;
enum class Scope : uint8_t;

// Where the running fibre stands.
struct ThreadContext {
  const Call* call;
  Extent block;
  int thread;
  std::byte* shared;
  uint64_t nanoseconds;  // Passes only while this thread pauses.
};

inline constexpr size_t kSharedBytes = 32 << 10;  // Two blocks fit in gfx90a's 64 KiB.
inline constexpr bool kHasMatrixInstructions = true;

inline thread_local ThreadContext* running = nullptr;

inline int Thread() { return running->thread; }
inline int Threads() { return running->call->threads; }
inline int BlockX() { return running->block.x; }
inline int BlockY() { return running->block.y; }
inline int BlockZ() { return running->block.z; }
inline int BlocksX() { return running->call->grid.x; }
inline int BlocksY() { return running->call->grid.y; }
inline int BlocksZ() { return running->call->grid.z; }
inline uint64_t Nanoseconds() { return running->nanoseconds; }

template <typename T>
T& Shared() {
  static_assert(sizeof(T) <= kSharedBytes);
  return *reinterpret_cast<T*>(running->shared);
}

void SyncBlock();
void Pause();
uint32_t ShuffleBits(uint32_t bits, int mask);
void MultiplyFragments(const Fragments& fragments, float (&sums)[4]);
// These two abort on an address that a GPU would refuse.
Vector LoadVector(const void* from);
void StoreVector(void* to, const Vector& vector);

template <typename T>
T Shuffle(T value, int mask) {
  return std::bit_cast<T>(ShuffleBits(std::bit_cast<uint32_t>(value), mask));
}

template <Scope>
void Fence() {}

template <Scope>
int32_t LoadAcquire(const int32_t* flag) {
  return *flag;
}

template <Scope>
void StoreRelease(int32_t* flag, int32_t value) {
  *flag = value;
}

inline void AddAtomically(float* sum, float value) { *sum += value; }

inline float WidenF16(uint32_t bits) { return F16ToFloat(bits); }
inline uint32_t RoundToF16(float value) { return FloatToF16(value); }
inline uint32_t RoundToBf16Pair(float low, float high) {
  return FloatToBf16(low) | uint32_t{FloatToBf16(high)} << 16;
}

}  // namespace racecheck::kernels::gpu
