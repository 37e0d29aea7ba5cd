// Copies and memsets, in all their forms. Memory is told by its address, as with unified
// addressing.
#include <algorithm>
#include <utility>

#include "capture/probe/virtual/cuda/work.h"

namespace racecheck::virtual_cuda {
namespace {

using virtual_device::SpanOf;

template <typename Record>
bool IsEmpty(const Record& record) {
  return record.width_bytes == 0 || record.height == 0 || record.depth == 0;
}

template <typename Record>
Place PlaceOfSide(const Record& record, const log::Pitched& side) {
  Require(record.height * record.depth == 1 || side.row_bytes >= record.width_bytes,
          cudaErrorInvalidPitchValue);
  return PlaceOf(side.address, SpanOf(side, record.width_bytes, record.height, record.depth));
}

void MarkWritten(std::uint64_t address) {
  if (Allocation* allocation = AllocationAt(address)) allocation->written = true;
}

CopyWork Checked(const log::Copy& record, cudaMemcpyKind kind) {
  Require(kind >= cudaMemcpyHostToHost && kind <= cudaMemcpyDefault,
          cudaErrorInvalidMemcpyDirection);
  CopyWork copy{record, kind};
  if (IsEmpty(record)) return copy;
  copy.to = PlaceOfSide(record, record.to);
  copy.from = PlaceOfSide(record, record.from);
  const bool both = kind == cudaMemcpyDeviceToDevice;
  Require(copy.to != Place::kPageable || !(both || kind == cudaMemcpyHostToDevice));
  Require(copy.from != Place::kPageable || !(both || kind == cudaMemcpyDeviceToHost));
  MarkWritten(record.to.address);
  return copy;
}

FillWork Checked(const log::Fill& record) {
  FillWork fill{record};
  if (IsEmpty(record)) return fill;
  fill.to = PlaceOfSide(record, record.to);
  Require(fill.to != Place::kPageable);
  if (record.value != 0) MarkWritten(record.to.address);
  return fill;
}

log::Pitched SideOf(const cudaPitchedPtr& pointer, const cudaPos& position,
                    const cudaExtent& extent) {
  Require(extent.depth <= 1 || position.y + extent.height <= pointer.ysize);
  const std::uint64_t slice = pointer.pitch * pointer.ysize;
  return {Word(pointer.ptr) + position.x + position.y * pointer.pitch + position.z * slice,
          pointer.pitch, slice};
}

template <typename Parameters>
CopyWork CopyOfBox(const Parameters& box, cudaMemcpyKind kind) {
  if (box.srcArray != nullptr || box.dstArray != nullptr) Unmodelled("with an array");
  return Checked({.to = SideOf(box.dstPtr, box.dstPos, box.extent),
                  .from = SideOf(box.srcPtr, box.srcPos, box.extent),
                  .width_bytes = box.extent.width,
                  .height = box.extent.height,
                  .depth = box.extent.depth},
                 kind);
}

CopyWork BetweenPeers(CopyWork copy, int to, int from) {
  copy.record.flags |= log::Copy::kPeer;
  copy.record.to_device = static_cast<std::uint16_t>(FindDevice(to).ordinal);
  copy.record.from_device = static_cast<std::uint16_t>(FindDevice(from).ordinal);
  return copy;
}

CopyWork Linear(void* to, const void* from, std::size_t size, cudaMemcpyKind kind) {
  return CopyOf(to, from, size, kind);
}

CopyWork Box(const cudaMemcpy3DParms* box) { return CopyOf(Given(box)); }

CopyWork Peer(void* to, int to_device, const void* from, int from_device, std::size_t size) {
  return BetweenPeers(CopyOf(to, from, size, cudaMemcpyDeviceToDevice), to_device, from_device);
}

CopyWork PeerBox(const cudaMemcpy3DPeerParms* box) {
  return BetweenPeers(CopyOfBox(Given(box), cudaMemcpyDeviceToDevice), box->dstDevice,
                      box->srcDevice);
}

template <cudaMemcpyKind kKind>
CopyWork Directed(void* to, const void* from, std::size_t size) {
  return CopyOf(to, from, size, kKind);
}

CopyWork BetweenContexts(void* to, const void* to_context, const void* from,
                         const void* from_context, std::size_t size) {
  return Peer(to, Find<Context>(to_context).device->ordinal, from,
              Find<Context>(from_context).device->ordinal, size);
}

FillWork SetBox(cudaPitchedPtr to, int value, cudaExtent extent) {
  return Checked({.to = SideOf(to, {}, extent),
                  .width_bytes = extent.width,
                  .height = extent.height,
                  .depth = extent.depth,
                  .value = static_cast<std::uint8_t>(value)});
}

template <typename Element, typename Value = Element>
FillWork SetRows(void* to, std::size_t pitch, Value value, std::size_t width, std::size_t height) {
  return FillOf({to, pitch, static_cast<Element>(value), sizeof(Element), width, height});
}

template <typename Element, typename Value = Element>
FillWork SetRun(void* to, Value value, std::size_t count) {
  return SetRows<Element, Value>(to, 0, value, count, 1);
}

// The two entry points for one way of describing a copy or a memset.
template <auto kDescribe>
struct Forms;

template <typename Described, typename... Parameters, Described (*kDescribe)(Parameters...)>
struct Forms<kDescribe> {
  static void Blocking(Parameters... arguments) { Perform(kDescribe(arguments...)); }
  static void Async(Parameters... arguments, cudaStream_t stream) {
    Enqueue(kDescribe(arguments...), stream);
  }
};

template <auto kDescribe>
void DefineForms(std::string_view blocking, std::string_view async) {
  Define<&Forms<kDescribe>::Blocking>(blocking);
  Define<&Forms<kDescribe>::Async>(async);
}

#define RACECHECK_FORMS(X, describe)                                             \
  static_assert(std::is_same_v<Guarded<&Forms<&(describe)>::Async>::Declaration, \
                               decltype(&cuda##X##Async)>);                      \
  DefineForms<&(describe)>("cuda" #X, "cuda" #X "Async")

CopyWork InBatch(CopyWork copy, cudaMemcpySrcAccessOrder order) {
  Require(order >= cudaMemcpySrcAccessOrderStream && order <= cudaMemcpySrcAccessOrderAny);
  copy.record.flags = log::Copy::kBatched;
  if (order == cudaMemcpySrcAccessOrderDuringApiCall)
    copy.record.flags |= log::Copy::kSourceDuringCall;
  if (order == cudaMemcpySrcAccessOrderAny) copy.record.flags |= log::Copy::kSourceAnyTime;
  return copy;
}

void SubmitBatch(std::vector<CopyWork> copies, cudaStream_t handle) {
  Stream& stream = FindStream(handle);
  Require(stream.logged != log::kLegacyStream);
  RequireUncaptured(stream.position);
  std::erase_if(copies, [](const CopyWork& copy) { return IsEmpty(copy.record); });
  if (!copies.empty()) copies.back().record.flags |= log::Copy::kLastOfBatch;
  for (const CopyWork& copy : copies) Submit(stream, copy);
}

void MemcpyBatch(void* const* to, const void* const* from, const std::size_t* sizes,
                 std::size_t count, const cudaMemcpyAttributes* attributes,
                 const std::size_t* firsts, std::size_t attribute_count, cudaStream_t stream) {
  Require(to != nullptr && from != nullptr && sizes != nullptr && attributes != nullptr &&
          attribute_count != 0 && attribute_count <= count && Given(firsts) == 0);
  std::vector<CopyWork> copies;
  for (std::size_t i = 0, current = 0; i < count; ++i) {
    if (current + 1 < attribute_count && firsts[current + 1] == i) ++current;
    copies.push_back(InBatch(CopyOf(to[i], from[i], sizes[i], cudaMemcpyDefault),
                             attributes[current].srcAccessOrder));
  }
  SubmitBatch(std::move(copies), stream);
}

void Memcpy3DBatch(std::size_t count, const cudaMemcpy3DBatchOp* operations, std::uint64_t flags,
                   cudaStream_t stream) {
  Require(operations != nullptr && flags == 0);
  std::vector<CopyWork> copies;
  for (const cudaMemcpy3DBatchOp& operation : std::span(operations, count)) {
    const auto pointer = [&](const cudaMemcpy3DOperand& operand) {
      if (operand.type != cudaMemcpyOperandTypePointer) Unmodelled("with an array");
      const auto& side = operand.op.ptr;  // 0 stands for "as tight as the copy".
      return cudaPitchedPtr{side.ptr, side.rowLength != 0 ? side.rowLength : operation.extent.width,
                            0, side.layerHeight != 0 ? side.layerHeight : operation.extent.height};
    };
    copies.push_back(InBatch(CopyOf({.srcPtr = pointer(operation.src),
                                     .dstPtr = pointer(operation.dst),
                                     .extent = operation.extent,
                                     .kind = cudaMemcpyDefault}),
                             operation.srcAccessOrder));
  }
  SubmitBatch(std::move(copies), stream);
}

// CUDA 12 also names the copy that failed, or none.
void MemcpyBatch12(void* const* to, const void* const* from, const std::size_t* sizes,
                   std::size_t count, const cudaMemcpyAttributes* attributes,
                   const std::size_t* firsts, std::size_t attribute_count, std::size_t* failed,
                   cudaStream_t stream) {
  if (failed != nullptr) *failed = SIZE_MAX;
  MemcpyBatch(to, from, sizes, count, attributes, firsts, attribute_count, stream);
}

void Memcpy3DBatch12(std::size_t count, const cudaMemcpy3DBatchOp* operations, std::size_t* failed,
                     std::uint64_t flags, cudaStream_t stream) {
  if (failed != nullptr) *failed = SIZE_MAX;
  Memcpy3DBatch(count, operations, flags, stream);
}

char* InVariable(const void* symbol, std::size_t size, std::size_t offset) {
  const Allocation& variable = FindVariable(symbol);
  Require(offset <= variable.size && size <= variable.size - offset);
  return At(variable.address + offset);
}

}  // namespace

CopyWork CopyOf(void* to, const void* from, std::size_t size, cudaMemcpyKind kind) {
  return Checked({.to = {Word(to)}, .from = {Word(from)}, .width_bytes = size}, kind);
}

CopyWork CopyOf(const cudaMemcpy3DParms& parameters) {
  return CopyOfBox(parameters, parameters.kind);
}

CopyWork CopyOfRows(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                    std::size_t width, std::size_t height, cudaMemcpyKind kind) {
  return Checked({.to = {Word(to), to_pitch},
                  .from = {Word(from), from_pitch},
                  .width_bytes = width,
                  .height = height},
                 kind);
}

CopyWork CopyToSymbol(const void* symbol, const void* from, std::size_t size, std::size_t offset,
                      cudaMemcpyKind kind) {
  Require(kind != cudaMemcpyHostToHost && kind != cudaMemcpyDeviceToHost,
          cudaErrorInvalidMemcpyDirection);
  return CopyOf(InVariable(symbol, size, offset), from, size, kind);
}

CopyWork CopyFromSymbol(void* to, const void* symbol, std::size_t size, std::size_t offset,
                        cudaMemcpyKind kind) {
  Require(kind != cudaMemcpyHostToHost && kind != cudaMemcpyHostToDevice,
          cudaErrorInvalidMemcpyDirection);
  return CopyOf(to, InVariable(symbol, size, offset), size, kind);
}

FillWork FillOf(const cudaMemsetParams& parameters) {
  const unsigned bytes = parameters.elementSize;
  Require((bytes == 1 || bytes == 2 || bytes == 4) && Word(parameters.dst) % bytes == 0);
  Require(parameters.width <= SIZE_MAX / bytes);
  Require(parameters.height <= 1 || parameters.pitch >= parameters.width * bytes);
  return Checked({.to = {Word(parameters.dst), parameters.pitch},
                  .width_bytes = parameters.width * bytes,
                  .height = parameters.height,
                  .value = parameters.value & (~0U >> (32 - 8 * bytes)),
                  .element_bytes = static_cast<std::uint16_t>(bytes)});
}

void Enqueue(CopyWork copy, cudaStream_t stream) {
  Stream& target = FindStream(stream);
  if (IsEmpty(copy.record)) return;
  const bool blocking = (copy.record.flags & log::Copy::kBlocking) != 0;
  if (blocking) RequireUncaptured(target.position);
  Submit(target, copy);
  if (target.position.capture != nullptr) return;
  // Programs count on a pageable destination being filled, though CUDA no longer promises it.
  const bool on_device = copy.to == Place::kDevice && copy.from == Place::kDevice;
  const bool on_host = copy.to <= Place::kPinned && copy.from <= Place::kPinned;
  if (copy.to == Place::kPageable || on_host || (blocking && !on_device)) {
    Await(target.position.pending);
  }
}

void Enqueue(FillWork fill, cudaStream_t stream) {
  Stream& target = FindStream(stream);
  if (IsEmpty(fill.record)) return;
  if (fill.record.blocking != 0) RequireUncaptured(target.position);
  Submit(target, fill);
  if (fill.record.blocking != 0 && fill.to != Place::kDevice) Await(target.position.pending);
}

void Perform(CopyWork copy) {
  copy.record.flags |= log::Copy::kBlocking;
  Enqueue(copy, nullptr);
}

void Perform(FillWork fill) {
  fill.record.blocking = 1;
  Enqueue(fill, nullptr);
}

void DefineCopies() {
  RACECHECK_FORMS(Memcpy, Linear);
  RACECHECK_FORMS(Memcpy2D, CopyOfRows);
  RACECHECK_FORMS(Memcpy3D, Box);
  RACECHECK_FORMS(MemcpyPeer, Peer);
  RACECHECK_FORMS(Memcpy3DPeer, PeerBox);
  RACECHECK_FORMS(MemcpyToSymbol, CopyToSymbol);
  RACECHECK_FORMS(MemcpyFromSymbol, CopyFromSymbol);
  RACECHECK_FORMS(Memset, (SetRun<std::uint8_t, int>));
  RACECHECK_FORMS(Memset2D, (SetRows<std::uint8_t, int>));
  RACECHECK_FORMS(Memset3D, SetBox);
  Define<&MemcpyBatch>("cudaMemcpyBatchAsync cuMemcpyBatchAsync_v2");
  Define<&MemcpyBatch12>("cudaMemcpyBatchAsync@12 cuMemcpyBatchAsync");
  Define<&Memcpy3DBatch>("cudaMemcpy3DBatchAsync");
  Define<&Memcpy3DBatch12>("cudaMemcpy3DBatchAsync@12");

  DefineForms<&Directed<cudaMemcpyDefault>>("cuMemcpy", "cuMemcpyAsync");
  DefineForms<&Directed<cudaMemcpyHostToDevice>>("cuMemcpyHtoD_v2", "cuMemcpyHtoDAsync_v2");
  DefineForms<&Directed<cudaMemcpyDeviceToHost>>("cuMemcpyDtoH_v2", "cuMemcpyDtoHAsync_v2");
  DefineForms<&Directed<cudaMemcpyDeviceToDevice>>("cuMemcpyDtoD_v2", "cuMemcpyDtoDAsync_v2");
  DefineForms<&BetweenContexts>("cuMemcpyPeer", "cuMemcpyPeerAsync");
  DefineForms<&SetRun<std::uint8_t>>("cuMemsetD8_v2", "cuMemsetD8Async");
  DefineForms<&SetRun<std::uint16_t>>("cuMemsetD16_v2", "cuMemsetD16Async");
  DefineForms<&SetRun<std::uint32_t>>("cuMemsetD32_v2", "cuMemsetD32Async");
  DefineForms<&SetRows<std::uint8_t>>("cuMemsetD2D8_v2", "cuMemsetD2D8Async");
  DefineForms<&SetRows<std::uint16_t>>("cuMemsetD2D16_v2", "cuMemsetD2D16Async");
  DefineForms<&SetRows<std::uint32_t>>("cuMemsetD2D32_v2", "cuMemsetD2D32Async");
}

}  // namespace racecheck::virtual_cuda
