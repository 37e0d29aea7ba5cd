// Tensor maps, in the encoding that the interpreter reads.
#include <algorithm>
#include <bit>
#include <cstring>

#include "ptx/execute/tensor_map.h"
#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

using execute::TensorMap;

TensorMap::Element ElementOf(unsigned data_type) {
  using enum TensorMap::Element;
  // By CUtensorMapDataType.
  constexpr TensorMap::Element kElements[] = {
      kU8,  kU16,  kU32,        kS32,  kU64,         kS64,     kF16,     kF32,
      kF64, kBf16, kF32Flushed, kTf32, kTf32Flushed, kPacked4, kPadded4, kPadded6};
  Require(data_type < std::size(kElements));
  return kElements[data_type];
}

void Store(CUtensorMap* map, const TensorMap& encoding) {
  static_assert(sizeof(TensorMap) == sizeof(CUtensorMap));
  Require(encoding.address % 16 == 0 && Word(map) % 64 == 0);
  std::memcpy(&Given(map), &encoding, sizeof encoding);
}

TensorMap EncodeTensor(unsigned type, unsigned rank, Address address, const std::uint64_t* extents,
                       const std::uint64_t* strides) {
  constexpr std::uint64_t kMostExtent = std::uint64_t{1} << 32;
  constexpr std::uint64_t kStrideLimit = std::uint64_t{1} << 40;
  Require(rank != 0 && rank <= TensorMap::kMostAxes && extents != nullptr &&
          (rank == 1 || strides != nullptr));
  TensorMap encoding = {.address = address,
                        .last_axis = static_cast<std::uint8_t>(rank - 1),
                        .element = ElementOf(type)};
  for (unsigned axis = 0; axis < rank; ++axis) {
    Require(extents[axis] != 0 && extents[axis] <= kMostExtent);
    encoding.extents[axis] = extents[axis];
    if (axis == 0) continue;
    Require(strides[axis - 1] % 16 == 0 && strides[axis - 1] < kStrideLimit);
    encoding.stride_bytes[axis - 1] = strides[axis - 1];
  }
  return encoding;
}

void EncodeTiled(CUtensorMap* map, unsigned type, unsigned rank, Address address,
                 const std::uint64_t* extents, const std::uint64_t* strides,
                 const std::uint32_t* box, const std::uint32_t* element_strides,
                 unsigned interleave, unsigned swizzle, unsigned /*promotion*/, unsigned fill) {
  // In CUtensorMapSwizzle, those of 128 bytes come last, in the order of their atoms.
  constexpr auto kWidest = static_cast<unsigned>(TensorMap::Swizzle::k128Bytes);
  constexpr auto kLastAtom = static_cast<unsigned>(TensorMap::Atom::k64Bytes);
  TensorMap encoding = EncodeTensor(type, rank, address, extents, strides);
  Require(box != nullptr && element_strides != nullptr &&
          interleave <= CU_TENSOR_MAP_INTERLEAVE_32B && swizzle <= kWidest + kLastAtom &&
          fill <= 1);
  for (unsigned axis = 0; axis < rank; ++axis) {
    Require(box[axis] != 0 && box[axis] <= 256 && element_strides[axis] <= 8);
    encoding.box[axis] = box[axis];
    encoding.element_strides[axis] = element_strides[axis];
  }
  encoding.interleave = interleave;
  encoding.swizzle = static_cast<TensorMap::Swizzle>(std::min(swizzle, kWidest));
  encoding.atom = static_cast<TensorMap::Atom>(std::max(swizzle, kWidest) - kWidest);
  encoding.fills_with_nan = fill;
  Store(map, encoding);
}

void EncodeIm2col(CUtensorMap* map, unsigned type, unsigned rank, Address address,
                  const std::uint64_t* extents, const std::uint64_t* strides) {
  TensorMap encoding = EncodeTensor(type, rank, address, extents, strides);
  encoding.is_im2col = 1;
  Store(map, encoding);
}

void ReplaceAddress(CUtensorMap* map, Address address) {
  auto encoding = std::bit_cast<TensorMap>(Given(map));
  Require(encoding.extents[0] != 0 && encoding.last_axis < TensorMap::kMostAxes);
  encoding.address = address;
  Store(map, encoding);
}

}  // namespace

void DefineTensorMaps() {
  Define("cuTensorMapEncodeTiled", EncodeTiled);
  Define("cuTensorMapEncodeIm2col cuTensorMapEncodeIm2colWide", EncodeIm2col);
  Define("cuTensorMapReplaceAddress", ReplaceAddress);
}

}  // namespace racecheck::virtual_gpu
