// Tensor maps. No device reads one, so its bytes need only be unlike those of any other.
#include <algorithm>
#include <cstring>

#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

constexpr unsigned kMaxRank = 5;

constexpr unsigned kDataTypes = 16;

struct Encoding {
  std::uint64_t address;
  std::uint64_t flags;  // Unused. CUTLASS and Triton clear a bit of this word.
  std::uint64_t extent[kMaxRank];
  std::uint64_t stride_bytes[kMaxRank];
  std::uint32_t box[kMaxRank];
  std::uint16_t rank;
  std::uint16_t type;
};

void Store(CUtensorMap* map, const Encoding& encoding) {
  static_assert(sizeof(Encoding) <= sizeof(CUtensorMap));
  Require(encoding.address % 16 == 0 && Word(map) % 64 == 0);
  Given(map) = {};
  std::memcpy(map, &encoding, sizeof encoding);
}

// `box` is null unless the map is tiled.
void Encode(CUtensorMap* map, unsigned type, unsigned rank, Address address,
            const std::uint64_t* extents, const std::uint64_t* strides, const std::uint32_t* box) {
  Require(type < kDataTypes && rank != 0 && rank <= kMaxRank && extents != nullptr &&
          (rank == 1 || strides != nullptr));
  Encoding encoding = {.address = address,
                       .rank = static_cast<std::uint16_t>(rank),
                       .type = static_cast<std::uint16_t>(type)};
  for (unsigned axis = 0; axis < rank; ++axis) {
    encoding.extent[axis] = extents[axis];
    encoding.stride_bytes[axis] = axis == 0 ? 0 : strides[axis - 1];
    encoding.box[axis] = box == nullptr ? 0 : box[axis];
    Require(extents[axis] != 0 && extents[axis] <= std::uint64_t{1} << 32);
    Require(encoding.stride_bytes[axis] % 16 == 0 && encoding.stride_bytes[axis] < std::uint64_t{1}
                                                                                       << 40);
    Require(box == nullptr || (box[axis] != 0 && box[axis] <= 256));
  }
  Store(map, encoding);
}

// With a stride between elements a box is not all that is touched, so such a map must differ.
void EncodeTiled(CUtensorMap* map, unsigned type, unsigned rank, Address address,
                 const std::uint64_t* extents, const std::uint64_t* strides,
                 const std::uint32_t* box, const std::uint32_t* element_strides) {
  Require(box != nullptr && element_strides != nullptr && rank <= kMaxRank);
  const bool dense = std::all_of(element_strides, element_strides + rank,
                                 [](std::uint32_t stride) { return stride <= 1; });
  Encode(map, type, rank, address, extents, strides, dense ? box : nullptr);
}

void EncodeIm2col(CUtensorMap* map, unsigned type, unsigned rank, Address address,
                  const std::uint64_t* extents, const std::uint64_t* strides) {
  Encode(map, type, rank, address, extents, strides, nullptr);
}

void ReplaceAddress(CUtensorMap* map, Address address) {
  Encoding encoding;
  std::memcpy(&encoding, &Given(map), sizeof encoding);
  Require(encoding.rank != 0 && encoding.rank <= kMaxRank);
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
