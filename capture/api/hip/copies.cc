// Copies, memsets and the other work on memory that a stream can do.
#include "capture/api/hip/work.h"

namespace racecheck::api::hip {
namespace {

using log::Copy;

// Entry points whose names have "Async" take a stream last. The others are registered with the same
// handlers, so for them that parameter holds nothing.
bool IsAsync() { return CurrentEntryPoint().key.ends_with("Async"); }
Destination OnOptional(Handle stream) { return On(IsAsync() ? stream : 0); }

void SubmitCopy(CopyWork copy, Handle stream) {
  if (!IsAsync()) copy.record.flags |= Copy::kBlocking;
  Submit(OnOptional(stream), copy);
}

void SubmitFill(log::Fill fill, Handle stream) {
  fill.blocking = IsAsync() ? 0 : 1;
  Submit(OnOptional(stream), fill);
}

log::Pitched SideOf(const Copy3D::Side& side) {
  if (side.array != 0) Unmodelled("with an array");
  const auto [x, y, z] = side.position;
  return PitchedAt(side.pointer.address, side.pointer.pitch, side.pointer.height, x, y, z);
}

template <typename Side>
Address BaseOf(const Side& side) {
  const bool is_old = Major() == 5;
  if (side.memory_type == (is_old ? 2 : kArrayMemory)) Unmodelled("with an array");
  return side.memory_type == (is_old ? 0 : kHostMemory) ? side.host : side.device;
}

template <typename Number>
CopyWork DriverCopyOf(const DriverCopy3D<Number>& copy) {
  const auto side_of = [](const auto& side) {
    return PitchedAt(BaseOf(side), side.pitch, side.height, side.x, side.y, side.z);
  };
  return {{{}, side_of(copy.to), side_of(copy.from), copy.width_bytes, copy.height, copy.depth}};
}

template <CopyKind kKind>
void DefineDirectedCopy(std::string_view names) {
  DefineHandler(names, [](Address to, Address from, Size size, Handle stream) {
    SubmitCopy(CopyOf(to, from, size, kKind), stream);
  });
}

template <typename Element>
void DefineFills(std::string_view names, std::string_view names_2d) {
  DefineHandler(names, [](Address to, Element value, Size count, Handle stream) {
    SubmitFill(FillOf({to, sizeof value, 1, 0, value, count}), stream);
  });
  DefineHandler(names_2d,
                [](Address to, Size pitch, Element value, Size width, Size rows, Handle stream) {
                  SubmitFill(FillOf({to, sizeof value, rows, pitch, value, width}), stream);
                });
}

template <typename Value>
void DefineValues(std::string_view write, std::string_view wait) {
  using log::StreamValue;
  DefineHandler(write, [](Handle stream, Address address, Value value, unsigned) {
    Submit(On(stream), StreamValue{{}, address, value, StreamValue::kWrite, sizeof value});
  });
  DefineHandler(
      wait, [](Handle stream, Address address, Value value, unsigned condition, Value mask) {
        if (mask != ~Value{0}) Unmodelled("with a mask");
        Require(condition <= 3);
        const auto what = static_cast<StreamValue::What>(StreamValue::kWaitAtLeast + condition);
        Submit(On(stream), StreamValue{{}, address, value, what, sizeof value});
      });
}

}  // namespace

CopyWork CopyOf(const Copy3D& copy) {
  const auto [width_bytes, height, depth] = copy.extent;
  return {{{}, SideOf(copy.to), SideOf(copy.from), width_bytes, height, depth}, copy.kind};
}

CopyWork DriverCopyOf(const void* copy_3d) {
  Require(copy_3d != nullptr);
  if (Major() == 5) return DriverCopyOf(*static_cast<const DriverCopy3D<unsigned>*>(copy_3d));
  return DriverCopyOf(*static_cast<const DriverCopy3D<Size>*>(copy_3d));
}

log::Fill FillOf(const FillParameters& fill) {
  return {.to = {fill.to, fill.pitch, fill.pitch * fill.height},
          .width_bytes = fill.width * fill.element_bytes,
          .height = fill.height,
          .value = fill.value,
          .element_bytes = static_cast<std::uint16_t>(fill.element_bytes)};
}

void DefineCopies() {
  DefineHandler("hipMemcpy hipMemcpyAsync",
                [](Address to, Address from, Size size, CopyKind kind, Handle stream) {
                  SubmitCopy(CopyOf(to, from, size, kind), stream);
                });
  DefineHandler("hipMemcpyWithStream",
                [](Address to, Address from, Size size, CopyKind kind, Handle stream) {
                  CopyWork copy = CopyOf(to, from, size, kind);
                  copy.record.flags = Copy::kBlocking;
                  Submit(On(stream), copy);
                });
  DefineDirectedCopy<kHostToDevice>("hipMemcpyHtoD hipMemcpyHtoDAsync");
  DefineDirectedCopy<kDeviceToHost>("hipMemcpyDtoH hipMemcpyDtoHAsync");
  DefineDirectedCopy<kDeviceToDevice>("hipMemcpyDtoD hipMemcpyDtoDAsync");
  DefineHandler(
      "hipMemcpyToSymbol hipMemcpyToSymbolAsync",
      [](const void* symbol, Address from, Size size, Size offset, CopyKind kind, Handle stream) {
        SubmitCopy(CopyOf(AddressOf(symbol, offset, size), from, size, kind), stream);
      });
  DefineHandler(
      "hipMemcpyFromSymbol hipMemcpyFromSymbolAsync",
      [](Address to, const void* symbol, Size size, Size offset, CopyKind kind, Handle stream) {
        SubmitCopy(CopyOf(to, AddressOf(symbol, offset, size), size, kind), stream);
      });
  DefineHandler("hipMemcpyPeer hipMemcpyPeerAsync", [](Address to, int to_device, Address from,
                                                       int from_device, Size size, Handle stream) {
    SubmitCopy(BetweenPeers(CopyOf(to, from, size, kDeviceToDevice), to_device, from_device),
               stream);
  });
  DefineHandler("hipMemcpy2D hipMemcpy2DAsync",
                [](Address to, Size to_pitch, Address from, Size from_pitch, Size width, Size rows,
                   CopyKind kind, Handle stream) {
                  SubmitCopy({{{}, {to, to_pitch}, {from, from_pitch}, width, rows}, kind}, stream);
                });
  DefineHandler("hipMemcpyParam2D hipMemcpyParam2DAsync hipDrvMemcpy2DUnaligned",
                [](const DriverCopy2D* copy, Handle stream) {
                  const auto side_of = [](const DriverCopy2D::Side& side) {
                    return PitchedAt(BaseOf(side), side.pitch, 0, side.x, side.y, 0);
                  };
                  const auto& [from, to, width_bytes, height] = Given(copy);
                  SubmitCopy({{{}, side_of(to), side_of(from), width_bytes, height}}, stream);
                });
  DefineHandler("hipMemcpy3D hipMemcpy3DAsync",
                [](const Copy3D* copy, Handle stream) { SubmitCopy(CopyOf(Given(copy)), stream); });
  DefineHandler("hipDrvMemcpy3D hipDrvMemcpy3DAsync",
                [](const void* copy, Handle stream) { SubmitCopy(DriverCopyOf(copy), stream); });
  DefineHandler("hipMemcpy3DPeer hipMemcpy3DPeerAsync", [](const PeerCopy3D* copy, Handle stream) {
    const auto& [from, from_device, to, to_device, extent] = Given(copy);
    SubmitCopy(BetweenPeers(CopyOf({from, to, extent, kDeviceToDevice}), to_device, from_device),
               stream);
  });
  DefineHandler("hipMemcpyBatchAsync",
                [](Address* to, Address* from, Size* sizes, Size count, CopyAttributes* attributes,
                   Size* starts, Size attribute_count, Size*, Handle stream) {
                  ForwardIfReal();
                  for (const CopyWork& copy :
                       BatchOf(to, from, {sizes, count}, attributes, {starts, attribute_count})) {
                    Submit(On(stream), copy);
                  }
                });

  DefineFills<std::uint8_t>("hipMemset hipMemsetAsync hipMemsetD8 hipMemsetD8Async",
                            "hipMemset2D hipMemset2DAsync hipMemsetD2D8 hipMemsetD2D8Async");
  DefineFills<std::uint16_t>("hipMemsetD16 hipMemsetD16Async",
                             "hipMemsetD2D16 hipMemsetD2D16Async");
  DefineFills<std::uint32_t>("hipMemsetD32 hipMemsetD32Async",
                             "hipMemsetD2D32 hipMemsetD2D32Async");
  DefineHandler("hipMemset3D hipMemset3DAsync", [](PitchedPointer to, std::uint8_t value,
                                                   Triple extent, Handle stream) {
    SubmitFill(
        {{}, {to.address, to.pitch, to.pitch * to.height}, extent.x, extent.y, extent.z, value},
        stream);
  });

  DefineValues<std::uint32_t>("hipStreamWriteValue32", "hipStreamWaitValue32");
  DefineValues<std::uint64_t>("hipStreamWriteValue64", "hipStreamWaitValue64");

  // These move pages and change no byte, but they do take their place in the stream.
  DefineHandler("hipMemPrefetchAsync",
                [](Address, Size, int, Handle stream) { Submit(On(stream), log::Empty{}); });
  DefineHandler("hipMemPrefetchAsync_v2", [](Address, Size, Location, unsigned, Handle stream) {
    Submit(On(stream), log::Empty{});
  });
  DefineHandler("hipStreamAttachMemAsync",
                [](Handle stream, Address, Size, unsigned) { Submit(On(stream), log::Empty{}); });
}

}  // namespace racecheck::api::hip
