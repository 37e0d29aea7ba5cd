// The part of lanes.cuh that names the compilers' built-ins: first what CUDA and HIP spell alike,
// then each one's own.
#pragma once

#include <cstdint>

#include "kernels/gpu/arguments.h"

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#endif

#define GPU_FUNCTION __device__ __forceinline__
#define GPU_UNROLL _Pragma("unroll")
#define GPU_ROLLED _Pragma("unroll 1")

namespace racecheck::kernels::gpu {

struct alignas(kVectorSize) Vector {
  uint32_t words[4];
};

// Who may see a flag: one GPU's blocks, or its peers' too.
enum class Scope : uint8_t { kDevice, kSystem };

// A lane's part of D += A * B in bf16, with A 16 x 16 and B 16 x 8, as PTX's mma.m16n8k16 has it.
// Lane 4g + t holds pairs along K: A at (g, 2t), (g + 8, 2t), (g, 2t + 8) and (g + 8, 2t + 8), and
// B at (2t, g) and (2t + 8, g). It holds D at (g, 2t), (g, 2t + 1), and the same of row g + 8.
struct Fragments {
  uint32_t a[4];
  uint32_t b[2];
};

// A GPU may start blocks and warps in any order, but a virtual device starts the lowest first. So a
// test builds the kernels once more, with both numbered from the other end.
#ifdef RACECHECK_REVERSED
GPU_FUNCTION int Thread() {
  return blockDim.x - (threadIdx.x / kLanes + 1) * kLanes + threadIdx.x % kLanes;
}
GPU_FUNCTION int BlockX() { return gridDim.x - 1 - blockIdx.x; }
GPU_FUNCTION int BlockY() { return gridDim.y - 1 - blockIdx.y; }
GPU_FUNCTION int BlockZ() { return gridDim.z - 1 - blockIdx.z; }
#else
GPU_FUNCTION int Thread() { return threadIdx.x; }
GPU_FUNCTION int BlockX() { return blockIdx.x; }
GPU_FUNCTION int BlockY() { return blockIdx.y; }
GPU_FUNCTION int BlockZ() { return blockIdx.z; }
#endif

GPU_FUNCTION int Threads() { return blockDim.x; }
GPU_FUNCTION int BlocksX() { return gridDim.x; }
GPU_FUNCTION int BlocksY() { return gridDim.y; }
GPU_FUNCTION int BlocksZ() { return gridDim.z; }

// The block's on-chip memory. A kernel asks for one type.
template <typename T>
GPU_FUNCTION T& Shared() {
  static_assert(sizeof(T) <= 32 << 10, "two blocks must fit in gfx90a's 64 KiB");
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
