// tensormap.replace and tensormap.cp_fenceproxy, by which a kernel builds tensor maps of its own.
#include <algorithm>
#include <cstddef>
#include <cstring>

#include "ptx/execute/instructions/families.h"
#include "ptx/execute/instructions/places.h"
#include "ptx/execute/tensor_map.h"

namespace racecheck::execute {
namespace {

using ptx::Space;
using Mode = AccessKind::Mode;
using MapBytes = std::array<std::byte, sizeof(TensorMap)>;

struct Field {
  std::string_view name;
  uint32_t offset;
  uint32_t size;       // Of one, in an array.
  uint32_t count = 1;  // An operand says which.
  uint32_t operand_bits = 32;
};

constexpr uint32_t kAxes = TensorMap::kMostAxes;
constexpr Field kFields[] = {
    {"global_address", offsetof(TensorMap, address), 8, 1, 64},
    {"global_dim", offsetof(TensorMap, extents), 8, kAxes},
    {"global_stride", offsetof(TensorMap, stride_bytes), 8, kAxes - 1, 64},
    {"box_dim", offsetof(TensorMap, box), 4, kAxes},
    {"element_stride", offsetof(TensorMap, element_strides), 1, kAxes},
    {"rank", offsetof(TensorMap, last_axis), 1},
    {"elemtype", offsetof(TensorMap, element), 1},
    {"interleave_layout", offsetof(TensorMap, interleave), 1},
    {"swizzle_mode", offsetof(TensorMap, swizzle), 1},
    {"swizzle_atomicity", offsetof(TensorMap, atom), 1},
    {"fill_mode", offsetof(TensorMap, fills_with_nan), 1},
};

struct Addresses {
  Pointer to;
  Pointer from;
  uint32_t reads;  // In Program::access_kinds.
};

// Copies a map, with the value in slot 0 in place of its `size` bytes at `immediate`. PTX counts a
// replacement as an access to the whole.
const Op* Rewrite(Warp& warp, const Op* op) {
  const Addresses& map = op->details<Addresses>();
  ForEachLane(warp.active, [&](int lane) {
    MapBytes bytes;
    const Access reading = {warp, op, lane, map.from.space, map.reads};
    reading.Read(AddressOfLane(warp, map.from, lane), bytes);
    uint64_t value = warp.At<uint64_t>(op->slots[0])[lane];
    if (op->size == 1) value = std::min<uint64_t>(value, UINT8_MAX);  // It stays invalid.
    std::memcpy(bytes.data() + op->immediate, &value, op->size);
    const Access writing = {warp, op, lane, map.to.space, op->kind};
    writing.Write(AddressOfLane(warp, map.to, lane), bytes);
    warp.extra_steps += 3;
  });
  return op + 1;
}

Op& EmitRewrite(Decoder& d, const Pointer& to, const Pointer& from, Slot value) {
  Op& op = d.Emit(Rewrite, {value});
  op.kind = d.IndexOf({Mode::kWrite});
  op.more = d.Keep(Addresses{to, from, d.IndexOf({Mode::kRead})});
  return op;
}

void DecodeReplacement(Decoder& d) {
  const Field* field = std::ranges::find_if(kFields, [&](auto& one) { return d.Take(one.name); });
  d.Require(field != std::end(kFields) && d.Take("tile") && d.Take("b1024") &&
            d.Take(field->operand_bits == 64 ? "b64" : "b32"));
  // Programs divide it by 16 for the assemblers before CUDA 12.5, which do not.
  if (field->name == "global_stride" && d.code.VersionOf(d.routine().unit) < std::pair(8, 5)) {
    throw Refusal{"racecheck does not interpret `tensormap.replace` of a stride before PTX 8.5"};
  }
  const uint64_t which = field->count == 1 ? 0 : d.Immediate(1);
  d.Require(which < field->count);
  const Pointer map = d.AddressOf(d.operand(0), d.TakeSpace());
  Slot value = d.In(field->count == 1 ? 1 : 2, field->operand_bits);
  if (field->operand_bits == 32) {
    const auto widen = +[](uint32_t narrow) { return uint64_t{narrow}; };
    value = d.ApplyRare(widen, {d.Temporary(64), value}).slots[0];
  }
  Op& op = EmitRewrite(d, map, map, value);
  op.size = field->size;
  op.immediate = field->offset + which * field->size;
}

void DecodeTensorMap(Decoder& d) {
  if (d.Take("replace")) return DecodeReplacement(d);
  for (const std::string_view modifier : {"cp_fenceproxy", "global", "shared::cta",
                                          "tensormap::generic", "release", "sync", "aligned"}) {
    d.Require(d.Take(modifier));
  }
  d.TakeOneOf({"cta", "cluster", "gpu", "sys"});
  d.Require(d.Immediate(2) == sizeof(TensorMap));
  EmitWaitForLanes(d, d.Constant(kAllLanes, 32));
  EmitRewrite(d, d.AddressOf(d.operand(0), Space::kGlobal),
              d.AddressOf(d.operand(1), Space::kShared), d.Constant(0, 64));
}

constexpr Row kRows[] = {{"tensormap", DecodeTensorMap}};

}  // namespace

std::span<const Row> TensorMapInstructions() { return kRows; }

}  // namespace racecheck::execute
