// Which bytes of a tensor a tile holds, and where it holds them.
//
// A tile is the tensor map's box, put at a corner. In shared memory its rows follow each other with
// no gaps, and a swizzle may exchange pieces within each row.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "ptx/execute/instructions/places.h"
#include "ptx/execute/tensor_map.h"
#include "ptx/syntax/instruction.h"

namespace racecheck::execute {

// Of no bits if such elements are not interpreted.
ptx::Type TypeOfElement(TensorMap::Element element);

class Tile {
 public:
  // It ends the launch, as `access`, for a map that is not valid or not interpreted.
  Tile(const Access& access, const TensorMap& map, std::span<const int32_t> corner);

  uint32_t size() const { return rows_ * row_bytes_; }

  // Calls visit(address, part) for the part of each row that lies inside the tensor.
  void ForEachRun(std::span<std::byte> bytes,
                  const std::function<void(uint64_t, std::span<std::byte>)>& visit) const;
  // Makes zeroed bytes stand for elements outside the tensor.
  void Fill(std::span<std::byte> bytes) const;
  // As a load does, if the elements are tf32.
  void Round(std::span<std::byte> bytes) const;
  // For a tile at that address in shared memory. Doing it again undoes it.
  void Swizzle(std::span<std::byte> bytes, uint32_t address) const;

 private:
  void Require(bool holds, const char* otherwise) const;
  uint32_t StepOf(size_t axis) const;
  uint32_t CountOf(size_t axis) const { return (map_.box[axis] - 1) / StepOf(axis) + 1; }

  const Access& access_;
  const TensorMap& map_;
  const std::span<const int32_t> corner_;
  const uint32_t element_bytes_;
  uint32_t row_bytes_ = 0;
  uint64_t rows_ = 1;
};

}  // namespace racecheck::execute
