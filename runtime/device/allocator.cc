#include "runtime/device/allocator.h"

#include "absl/strings/str_cat.h"

namespace racecheck::runtime {

void Block::Free(Where where) {
  if (owner_ != nullptr) std::exchange(owner_, nullptr)->Free(*this, where);
}

absl::StatusOr<Block> Allocator::Allocate(const char* name, int64_t rows, int64_t cols,
                                          kernels::DType type, Where where) {
  kernels::Matrix part = kernels::Matrix::Dense(reserve_.buffer, reserve_.base, type, rows, cols);
  if (part.empty()) return Block(part, nullptr, where);
  const int64_t size = (rows * part.row_bytes() + kAlignment - 1) / kAlignment * kAlignment;
  int64_t begin = 0;
  auto next = live_.begin();
  for (; next != live_.end() && next->begin - begin < size; ++next) begin = next->end;
  if (begin + size > reserve_.rows * reserve_.row_bytes()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the reserve has no room for the ", size, " bytes of ", name));
  }
  live_.insert(next, {begin, begin + size});
  part.offset_bytes = reserve_.offset_bytes + begin;
  return Block(stream_.BeginLife(name, part, where), this, where);
}

void Allocator::Free(const kernels::Matrix& block, Where where) {
  stream_.EndLife(block, where);
  const int64_t begin = block.Row<std::byte>(0) - reserve_.Row<std::byte>(0);
  std::erase_if(live_, [begin](const Stretch& stretch) { return stretch.begin == begin; });
}

}  // namespace racecheck::runtime
