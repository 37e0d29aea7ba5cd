// Copies and memsets.
#include "capture/api/cuda/handlers.h"

namespace racecheck::api::cuda {
namespace {

using log::Copy;

// Only the entry points that have "Async" in their names take a stream.
template <typename Parameters>
constexpr bool kIsAsync = requires(Parameters p) { p.hStream; };

template <typename Parameters>
Destination DestinationOf(const DriverCall& call, const Parameters& p) {
  if constexpr (kIsAsync<Parameters>) return call.On(p.hStream);
  return call.On(nullptr);
}

template <typename Parameters>
void AskCopy(DriverCall& call, const Parameters& p, CopyWork copy) {
  if (!kIsAsync<Parameters>) copy.record.flags |= Copy::kBlocking;
  call.Ask(DestinationOf(call, p), copy);
}

CopyWork BetweenContexts(const CopyWork& copy, CUcontext to, CUcontext from) {
  return BetweenPeers(copy, IdOf(to).device, IdOf(from).device);
}

CopyKind KindOf(CUmemorytype to, CUmemorytype from) {
  if (to == CU_MEMORYTYPE_UNIFIED || from == CU_MEMORYTYPE_UNIFIED) return kDefaultKind;
  if (from == CU_MEMORYTYPE_HOST) return to == CU_MEMORYTYPE_HOST ? kHostToHost : kHostToDevice;
  return to == CU_MEMORYTYPE_HOST ? kDeviceToHost : kDeviceToDevice;
}

// An array has no address.
log::Pitched SideOf(CUmemorytype type, const void* host, CUdeviceptr device, std::size_t pitch,
                    std::size_t rows, std::size_t x, std::size_t y, std::size_t z) {
  if (type == CU_MEMORYTYPE_ARRAY) return {};
  return PitchedAt(type == CU_MEMORYTYPE_HOST ? Word(host) : device, pitch, rows, x, y, z);
}

template <typename Volume>
CopyWork VolumeOf(const Volume& c) {
  return {{{},
           SideOf(c.dstMemoryType, c.dstHost, c.dstDevice, c.dstPitch, c.dstHeight, c.dstXInBytes,
                  c.dstY, c.dstZ),
           SideOf(c.srcMemoryType, c.srcHost, c.srcDevice, c.srcPitch, c.srcHeight, c.srcXInBytes,
                  c.srcY, c.srcZ),
           c.WidthInBytes,
           c.Height,
           c.Depth},
          KindOf(c.dstMemoryType, c.srcMemoryType)};
}

CopyWork PlaneOf(const CUDA_MEMCPY2D& c) {
  return {{{},
           SideOf(c.dstMemoryType, c.dstHost, c.dstDevice, c.dstPitch, 0, c.dstXInBytes, c.dstY, 0),
           SideOf(c.srcMemoryType, c.srcHost, c.srcDevice, c.srcPitch, 0, c.srcXInBytes, c.srcY, 0),
           c.WidthInBytes,
           c.Height},
          KindOf(c.dstMemoryType, c.srcMemoryType)};
}

// A length of 0 stands for "as tight as the copy".
log::Pitched SideOf(const CUmemcpy3DOperand& operand, const CUextent3D& extent) {
  if (operand.type != CU_MEMCPY_OPERAND_TYPE_POINTER) Unmodelled("with an array");
  const auto& side = operand.op.ptr;
  return PitchedAt(side.ptr, side.rowLength != 0 ? side.rowLength : extent.width,
                   side.layerHeight != 0 ? side.layerHeight : extent.height, 0, 0, 0);
}

std::vector<CopyWork> BatchOfVolumes(const CUDA_MEMCPY3D_BATCH_OP* operations, Size count) {
  std::vector<CopyWork> copies;
  for (const auto& [from, to, extent, order, flags] : std::span(&Given(operations), count)) {
    const CopyWork copy = {
        {{}, SideOf(to, extent), SideOf(from, extent), extent.width, extent.height, extent.depth}};
    copies.push_back(InBatch(copy, static_cast<CopyAttributes::Order>(order)));
  }
  EndBatch(copies);
  return copies;
}

template <typename Parameters>
auto ValueOf(const Parameters& p) {
  if constexpr (requires { p.uc; }) {
    return p.uc;
  } else if constexpr (requires { p.us; }) {
    return p.us;
  } else {
    return p.ui;
  }
}

template <typename Parameters>
void AskFill(DriverCall& call, const Parameters& p) {
  const auto value = ValueOf(p);
  log::Fill fill{.to = {p.dstDevice},
                 .value = value,
                 .element_bytes = sizeof value,
                 .blocking = !kIsAsync<Parameters>};
  if constexpr (requires { p.N; }) {
    fill.width_bytes = p.N * sizeof value;
  } else {
    fill.width_bytes = p.Width * sizeof value;
    fill.height = p.Height;
    fill.to.row_bytes = p.dstPitch;
  }
  call.Ask(DestinationOf(call, p), fill);
}

}  // namespace

CopyWork CopyOf(const CUDA_MEMCPY3D& copy) { return VolumeOf(copy); }

// The form that blocks and the one that does not, each with its twin for the per-thread stream.
#define RACECHECK_FORMS(blocking, async, ...) \
  RACECHECK_WORK(blocking, __VA_ARGS__);      \
  RACECHECK_PER_THREAD(blocking, _ptds);      \
  RACECHECK_STREAM_WORK(async, __VA_ARGS__)

void DefineCopies() {
  RACECHECK_FORMS(cuMemcpy, cuMemcpyAsync, [](DriverCall& call, auto& p) {
    AskCopy(call, p, CopyOf(p.dst, p.src, p.ByteCount, kDefaultKind));
  });
  RACECHECK_FORMS(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, [](DriverCall& call, auto& p) {
    AskCopy(call, p, CopyOf(p.dstDevice, Word(p.srcHost), p.ByteCount, kHostToDevice));
  });
  RACECHECK_FORMS(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, [](DriverCall& call, auto& p) {
    AskCopy(call, p, CopyOf(Word(p.dstHost), p.srcDevice, p.ByteCount, kDeviceToHost));
  });
  RACECHECK_FORMS(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, [](DriverCall& call, auto& p) {
    AskCopy(call, p, CopyOf(p.dstDevice, p.srcDevice, p.ByteCount, kDeviceToDevice));
  });
  RACECHECK_FORMS(cuMemcpyPeer, cuMemcpyPeerAsync, [](DriverCall& call, auto& p) {
    const CopyWork copy = CopyOf(p.dstDevice, p.srcDevice, p.ByteCount, kDeviceToDevice);
    AskCopy(call, p, BetweenContexts(copy, p.dstContext, p.srcContext));
  });
  const auto plane = [](DriverCall& call, auto& p) { AskCopy(call, p, PlaneOf(Given(p.pCopy))); };
  RACECHECK_FORMS(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, plane);
  RACECHECK_WORK(cuMemcpy2DUnaligned_v2, plane);
  RACECHECK_PER_THREAD(cuMemcpy2DUnaligned_v2, _ptds);
  RACECHECK_FORMS(cuMemcpy3D_v2, cuMemcpy3DAsync_v2,
                  [](DriverCall& call, auto& p) { AskCopy(call, p, VolumeOf(Given(p.pCopy))); });
  RACECHECK_FORMS(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, [](DriverCall& call, auto& p) {
    const CUDA_MEMCPY3D_PEER& copy = Given(p.pCopy);
    AskCopy(call, p, BetweenContexts(VolumeOf(copy), copy.dstContext, copy.srcContext));
  });
  const auto batch = [](DriverCall& call, auto& p) {
    for (const CopyWork& copy :
         BatchOf(As<Address>(p.dsts), As<Address>(p.srcs), {p.sizes, p.count},
                 As<CopyAttributes>(p.attrs), {p.attrsIdxs, p.numAttrs})) {
      AskCopy(call, p, copy);
    }
  };
  RACECHECK_STREAM_WORK(cuMemcpyBatchAsync, batch);
  RACECHECK_STREAM_WORK(cuMemcpyBatchAsync_v2, batch);
  const auto volumes = [](DriverCall& call, auto& p) {
    for (const CopyWork& copy : BatchOfVolumes(p.opList, p.numOps)) AskCopy(call, p, copy);
  };
  RACECHECK_STREAM_WORK(cuMemcpy3DBatchAsync, volumes);
  RACECHECK_STREAM_WORK(cuMemcpy3DBatchAsync_v2, volumes);

  const auto fill = [](DriverCall& call, auto& p) { AskFill(call, p); };
  RACECHECK_FORMS(cuMemsetD8_v2, cuMemsetD8Async, fill);
  RACECHECK_FORMS(cuMemsetD16_v2, cuMemsetD16Async, fill);
  RACECHECK_FORMS(cuMemsetD32_v2, cuMemsetD32Async, fill);
  RACECHECK_FORMS(cuMemsetD2D8_v2, cuMemsetD2D8Async, fill);
  RACECHECK_FORMS(cuMemsetD2D16_v2, cuMemsetD2D16Async, fill);
  RACECHECK_FORMS(cuMemsetD2D32_v2, cuMemsetD2D32Async, fill);

  // These move pages and change no byte, but they do take their place in the stream.
  const auto move = [](DriverCall& call, auto& p) { call.Ask(call.On(p.hStream), log::Empty{}); };
  RACECHECK_STREAM_WORK(cuMemPrefetchAsync, move);
  RACECHECK_STREAM_WORK(cuMemPrefetchAsync_v2, move);
  RACECHECK_STREAM_WORK(cuMemPrefetchBatchAsync, move);
  RACECHECK_STREAM_WORK(cuStreamAttachMemAsync, move);
}

}  // namespace racecheck::api::cuda
