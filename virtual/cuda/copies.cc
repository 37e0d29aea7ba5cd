// The runtime's copies and memsets, as the calls of the driver that they come to.
#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

// The forms without it are served by the same models, and their last parameter holds nothing.
bool IsAsync() { return CurrentEntryPoint().key.ends_with("Async"); }

// Calls the form of the driver's that suits the current entry point.
#define RACECHECK_EITHER(blocking, async, stream, ...)      \
  (IsAsync() ? RACECHECK_DRIVER(async)(__VA_ARGS__, stream) \
             : RACECHECK_DRIVER(blocking)(__VA_ARGS__))

CUcontext ContextOf(int device) {
  return reinterpret_cast<CUcontext>(PrimaryContext(FindDevice(device)).handle);
}

void CopyRun(Address to, Address from, Size size, cudaMemcpyKind kind, cudaStream_t stream) {
  switch (kind) {
    case cudaMemcpyHostToDevice:
      return RACECHECK_EITHER(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, stream, to, At(from), size);
    case cudaMemcpyDeviceToHost:
      return RACECHECK_EITHER(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, stream, At(to), from, size);
    case cudaMemcpyDeviceToDevice:
      return RACECHECK_EITHER(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, stream, to, from, size);
    case cudaMemcpyHostToHost:
    case cudaMemcpyDefault:
      return RACECHECK_EITHER(cuMemcpy, cuMemcpyAsync, stream, to, from, size);
  }
  Fail(cudaErrorInvalidMemcpyDirection);
}

// The driver's two structs for a volume have these members in common.
template <typename Volume, typename Copy>
Volume VolumeAs(const Copy& copy, cudaMemcpyKind kind) {
  if (copy.srcArray != nullptr || copy.dstArray != nullptr) Unmodelled("with an array");
  Require(kind >= cudaMemcpyHostToHost && kind <= cudaMemcpyDefault,
          cudaErrorInvalidMemcpyDirection);
  const auto [width, height, depth] = copy.extent;
  Require(depth <= 1 || (copy.srcPos.y + height <= copy.srcPtr.ysize &&
                         copy.dstPos.y + height <= copy.dstPtr.ysize));
  const auto type_of_side = [kind](cudaMemcpyKind on_device) {
    if (kind == cudaMemcpyDefault) return CU_MEMORYTYPE_UNIFIED;
    return kind == on_device || kind == cudaMemcpyDeviceToDevice ? CU_MEMORYTYPE_DEVICE
                                                                 : CU_MEMORYTYPE_HOST;
  };
  return {.srcXInBytes = copy.srcPos.x,
          .srcY = copy.srcPos.y,
          .srcZ = copy.srcPos.z,
          .srcMemoryType = type_of_side(cudaMemcpyDeviceToHost),
          .srcHost = copy.srcPtr.ptr,
          .srcDevice = Word(copy.srcPtr.ptr),
          .srcPitch = copy.srcPtr.pitch,
          .srcHeight = copy.srcPtr.ysize,
          .dstXInBytes = copy.dstPos.x,
          .dstY = copy.dstPos.y,
          .dstZ = copy.dstPos.z,
          .dstMemoryType = type_of_side(cudaMemcpyHostToDevice),
          .dstHost = copy.dstPtr.ptr,
          .dstDevice = Word(copy.dstPtr.ptr),
          .dstPitch = copy.dstPtr.pitch,
          .dstHeight = copy.dstPtr.ysize,
          .WidthInBytes = width,
          .Height = height,
          .Depth = depth};
}

void CopyVolumeBetweenPeers(const cudaMemcpy3DPeerParms* copy, cudaStream_t stream) {
  auto volume = VolumeAs<CUDA_MEMCPY3D_PEER>(Given(copy), cudaMemcpyDeviceToDevice);
  volume.srcContext = ContextOf(copy->srcDevice);
  volume.dstContext = ContextOf(copy->dstDevice);
  RACECHECK_EITHER(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, stream, &volume);
}

void SetRows(Address to, Size pitch, int value, Size width, Size height, cudaStream_t stream) {
  RACECHECK_EITHER(cuMemsetD2D8_v2, cuMemsetD2D8Async, stream, to, pitch, value, width, height);
}

// The driver sets only planes.
void SetVolume(cudaPitchedPtr to, int value, cudaExtent extent, cudaStream_t stream) {
  const auto [width, height, depth] = extent;
  Require(depth <= 1 || height <= to.ysize);
  if (height == to.ysize)
    return SetRows(Word(to.ptr), to.pitch, value, width, height * depth, stream);
  for (Size z = 0; z < depth; ++z) {
    SetRows(Word(to.ptr) + z * to.pitch * to.ysize, to.pitch, value, width, height, stream);
  }
}

char* InVariable(const void* symbol, Size size, Size offset) {
  const Allocation& variable = FindVariable(symbol);
  Require(offset <= variable.size && size <= variable.size - offset);
  return At(variable.address + offset);
}

// The model of the entry points for one way of describing a copy.
template <auto kDescribe>
struct Described;

template <typename... Parameters, cudaMemcpy3DParms (*kDescribe)(Parameters...)>
struct Described<kDescribe> {
  static void Call(Parameters... arguments, cudaStream_t stream) {
    Copy(kDescribe(arguments...), stream);
  }
};

}  // namespace

CUDA_MEMCPY3D VolumeOf(const cudaMemcpy3DParms& copy) {
  return VolumeAs<CUDA_MEMCPY3D>(copy, copy.kind);
}

cudaMemcpy3DParms Rows(void* to, Size to_pitch, const void* from, Size from_pitch, Size width,
                       Size height, cudaMemcpyKind kind) {
  return {.srcPtr = {At(Word(from)), from_pitch, width, height},
          .dstPtr = {to, to_pitch, width, height},
          .extent = {width, height, 1},
          .kind = kind};
}

cudaMemcpy3DParms Linear(void* to, const void* from, Size size, cudaMemcpyKind kind) {
  return Rows(to, size, from, size, size, 1, kind);
}

cudaMemcpy3DParms ToSymbol(const void* symbol, const void* from, Size size, Size offset,
                           cudaMemcpyKind kind) {
  Require(kind != cudaMemcpyHostToHost && kind != cudaMemcpyDeviceToHost,
          cudaErrorInvalidMemcpyDirection);
  return Linear(InVariable(symbol, size, offset), from, size, kind);
}

cudaMemcpy3DParms FromSymbol(void* to, const void* symbol, Size size, Size offset,
                             cudaMemcpyKind kind) {
  Require(kind != cudaMemcpyHostToHost && kind != cudaMemcpyHostToDevice,
          cudaErrorInvalidMemcpyDirection);
  return Linear(to, InVariable(symbol, size, offset), size, kind);
}

void Copy(const cudaMemcpy3DParms& copy, cudaStream_t stream) {
  const CUDA_MEMCPY3D volume = VolumeOf(copy);
  RACECHECK_EITHER(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, stream, &volume);
}

void DefineCopies() {
  Define("cudaMemcpy cudaMemcpyAsync", CopyRun);
  Define("cudaMemcpyToSymbol cudaMemcpyToSymbolAsync", Described<ToSymbol>::Call);
  Define("cudaMemcpyFromSymbol cudaMemcpyFromSymbolAsync", Described<FromSymbol>::Call);
  Define("cudaMemcpy2D cudaMemcpy2DAsync", Described<Rows>::Call);
  Define("cudaMemcpy3D cudaMemcpy3DAsync",
         [](const cudaMemcpy3DParms* copy, cudaStream_t stream) { Copy(Given(copy), stream); });
  Define("cudaMemcpyPeer cudaMemcpyPeerAsync", [](Address to, int to_device, Address from,
                                                  int from_device, Size size, cudaStream_t stream) {
    RACECHECK_EITHER(cuMemcpyPeer, cuMemcpyPeerAsync, stream, to, ContextOf(to_device), from,
                     ContextOf(from_device), size);
  });
  Define("cudaMemcpy3DPeer cudaMemcpy3DPeerAsync", CopyVolumeBetweenPeers);
  DefineSameWork("cuMemcpyBatchAsync_v2 cudaMemcpyBatchAsync");
  DefineSameWork("cuMemcpy3DBatchAsync_v2 cudaMemcpy3DBatchAsync");
  // CUDA 12 also names the copy that failed, or none.
  Define("cuMemcpyBatchAsync cudaMemcpyBatchAsync@12",
         [](void*, void*, void*, Size, void*, void*, Size, Size* failed) {
           if (failed != nullptr) *failed = SIZE_MAX;
         });
  Define("cuMemcpy3DBatchAsync cudaMemcpy3DBatchAsync@12", [](Size, void*, Size* failed) {
    if (failed != nullptr) *failed = SIZE_MAX;
  });
  Define("cudaMemset cudaMemsetAsync", [](Address to, int value, Size count, cudaStream_t stream) {
    RACECHECK_EITHER(cuMemsetD8_v2, cuMemsetD8Async, stream, to, value, count);
  });
  Define("cudaMemset2D cudaMemset2DAsync", SetRows);
  Define("cudaMemset3D cudaMemset3DAsync", SetVolume);
}

}  // namespace racecheck::virtual_gpu
