// A queue with random access, whose items never move. Unlike std::deque it has large blocks, so
// the table of blocks stays in the cache and finding an item costs no miss of its own.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "common/dcheck.h"

namespace racecheck::checker {

template <class T>
class Window {
 public:
  size_t size() const { return end_ - begin_; }
  bool empty() const { return end_ == begin_; }

  T& operator[](size_t i) { return (*blocks_[(begin_ + i) / kBlock])[(begin_ + i) % kBlock]; }
  const T& operator[](size_t i) const {
    return (*blocks_[(begin_ + i) / kBlock])[(begin_ + i) % kBlock];
  }
  T& front() { return (*this)[0]; }

  T& emplace_back() {
    if (end_ == blocks_.size() * kBlock) blocks_.push_back(std::make_unique<Block>());
    return (*this)[end_++ - begin_];
  }

  // The item is destroyed with the rest of its block.
  void pop_front() {
    DCHECK(!empty());
    if (++begin_ % kBlock != 0) return;
    const size_t spent = begin_ / kBlock;
    blocks_[spent - 1].reset();
    if (2 * spent < blocks_.size()) return;
    blocks_.erase(blocks_.begin(), blocks_.begin() + static_cast<ptrdiff_t>(spent));
    end_ -= begin_;
    begin_ = 0;
  }

 private:
  static constexpr size_t kBlock = 128;
  using Block = std::array<T, kBlock>;

  std::vector<std::unique_ptr<Block>> blocks_;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace racecheck::checker
