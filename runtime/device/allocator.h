// A stream-ordered caching allocator. It keeps one reserved buffer and hands out the lowest free
// stretch that fits, so it never calls the device and never waits. Allocating and freeing take
// effect at their place in the stream: a freed address is reused at once, while earlier kernels may
// not have run yet. Another stream may use a block only between waits that order it after the
// allocation and before the free. Each call costs O(live blocks).
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/matrix.h"
#include "runtime/device/machine.h"

namespace racecheck::runtime {

class Allocator;

// A view that frees its memory when it goes. One made during a capture must go during that capture.
class Block : public kernels::Matrix {
 public:
  Block(Block&& other) noexcept
      : Matrix(other), owner_(std::exchange(other.owner_, nullptr)), where_(other.where_) {}
  Block& operator=(Block&&) = delete;
  ~Block() { Free(where_); }

  void Free(Where where = Where::current());

 private:
  friend class Allocator;
  Block(const Matrix& view, Allocator* owner, Where where)
      : Matrix(view), owner_(owner), where_(where) {}

  Allocator* owner_;
  Where where_;
};

class Allocator {
 public:
  static constexpr int64_t kAlignment = 64;

  // `reserve` is contiguous and aligned. It and the stream outlive the allocator.
  Allocator(Stream& stream, const kernels::Matrix& reserve) : stream_(stream), reserve_(reserve) {}

  // The contents are undefined.
  absl::StatusOr<Block> Allocate(const char* name, int64_t rows, int64_t cols,
                                 kernels::DType type = kernels::DType::kF32,
                                 Where where = Where::current());

 private:
  friend class Block;

  struct Stretch {
    int64_t begin;
    int64_t end;
  };

  void Free(const kernels::Matrix& block, Where where);

  Stream& stream_;
  kernels::Matrix reserve_;
  std::vector<Stretch> live_;  // In order of address.
};

}  // namespace racecheck::runtime
