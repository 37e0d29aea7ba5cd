// lanes.cuh on a GPU: first what CUDA and HIP spell alike, then each one's own.
#pragma once

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#endif

namespace racecheck::kernels::gpu {

GPU_FUNCTION int Thread() { return threadIdx.x; }
GPU_FUNCTION int Threads() { return blockDim.x; }
GPU_FUNCTION int BlockX() { return blockIdx.x; }
GPU_FUNCTION int BlockY() { return blockIdx.y; }
GPU_FUNCTION int BlockZ() { return blockIdx.z; }
GPU_FUNCTION int BlocksX() { return gridDim.x; }
GPU_FUNCTION int BlocksY() { return gridDim.y; }
GPU_FUNCTION int BlocksZ() { return gridDim.z; }

// The block's on-chip memory. A kernel asks for one type.
template <typename T>
GPU_FUNCTION T& Shared() {
  __shared__ T shared;
  return shared;
}

GPU_FUNCTION void SyncBlock() { __syncthreads(); }

template <Scope kScope>
GPU_FUNCTION void Fence() {
  kScope == Scope::kSystem ? __threadfence_system() : __threadfence();
}

GPU_FUNCTION Vector LoadVector(const void* from) {
  const uint4 words = *static_cast<const uint4*>(from);
  return {{words.x, words.y, words.z, words.w}};
}

GPU_FUNCTION void StoreVector(void* to, const Vector& vector) {
  *static_cast<uint4*>(to) =
      make_uint4(vector.words[0], vector.words[1], vector.words[2], vector.words[3]);
}

GPU_FUNCTION void AddAtomically(float* sum, float value) { atomicAdd(sum, value); }

#ifdef __HIPCC__

inline constexpr bool kHasMatrixInstructions = false;
// Declared only so that the products which use it parse.
__device__ void MultiplyFragments(const Fragments& fragments, float (&sums)[4]);

// The value of the lane whose number differs in the bits of `mask`.
template <typename T>
GPU_FUNCTION T Shuffle(T value, int mask) {
  return __shfl_xor(value, mask, kLanes);
}

template <Scope kScope>
inline constexpr int kHipScope =
    kScope == Scope::kSystem ? __HIP_MEMORY_SCOPE_SYSTEM : __HIP_MEMORY_SCOPE_AGENT;

template <Scope kScope>
GPU_FUNCTION int32_t LoadAcquire(const int32_t* flag) {
  return __hip_atomic_load(flag, __ATOMIC_ACQUIRE, kHipScope<kScope>);
}

template <Scope kScope>
GPU_FUNCTION void StoreRelease(int32_t* flag, int32_t value) {
  __hip_atomic_store(flag, value, __ATOMIC_RELEASE, kHipScope<kScope>);
}

GPU_FUNCTION void Pause() { __builtin_amdgcn_s_sleep(1); }
// gfx90a's constant clock runs at 25 MHz.
GPU_FUNCTION uint64_t Nanoseconds() { return __builtin_amdgcn_s_memrealtime() * 40; }

GPU_FUNCTION float WidenF16(uint32_t bits) {
  return __builtin_bit_cast(_Float16, static_cast<uint16_t>(bits));
}

GPU_FUNCTION uint32_t RoundToF16(float value) {
  return __builtin_bit_cast(uint16_t, static_cast<_Float16>(value));
}

GPU_FUNCTION uint32_t RoundToBf16(float value) {
  const uint32_t bits = __float_as_uint(value);
  return value != value ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

GPU_FUNCTION uint32_t RoundToBf16Pair(float low, float high) {
  return RoundToBf16(low) | RoundToBf16(high) << 16;
}

#else

inline constexpr bool kHasMatrixInstructions = true;

GPU_FUNCTION void MultiplyFragments(const Fragments& fragments, float (&sums)[4]) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(fragments.a[0]), "r"(fragments.a[1]), "r"(fragments.a[2]), "r"(fragments.a[3]),
        "r"(fragments.b[0]), "r"(fragments.b[1]));
}

template <typename T>
GPU_FUNCTION T Shuffle(T value, int mask) {
  return __shfl_xor_sync(~0U, value, mask);
}

template <Scope kScope>
GPU_FUNCTION int32_t LoadAcquire(const int32_t* flag) {
  int32_t value;
  if constexpr (kScope == Scope::kSystem) {
    asm volatile("ld.acquire.sys.b32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  } else {
    asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
  }
  return value;
}

template <Scope kScope>
GPU_FUNCTION void StoreRelease(int32_t* flag, int32_t value) {
  if constexpr (kScope == Scope::kSystem) {
    asm volatile("st.release.sys.b32 [%0], %1;" : : "l"(flag), "r"(value) : "memory");
  } else {
    asm volatile("st.release.gpu.b32 [%0], %1;" : : "l"(flag), "r"(value) : "memory");
  }
}

GPU_FUNCTION void Pause() { __nanosleep(32); }

GPU_FUNCTION uint64_t Nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

GPU_FUNCTION float WidenF16(uint32_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(bits)));
  return value;
}

GPU_FUNCTION uint32_t RoundToF16(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

GPU_FUNCTION uint32_t RoundToBf16Pair(float low, float high) {
  uint32_t bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

#endif

}  // namespace racecheck::kernels::gpu
