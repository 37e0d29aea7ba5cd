// Containers that take their memory straight from the kernel.
//
// The hooks run inside the program's allocator and in signal handlers, where malloc would deadlock.
// These need no constructor to have run and have no destructor, so they work before and after
// main. They are not thread-safe.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace racecheck::probe {

template <typename T>
T* MapZeroed(std::size_t count) {
  void* memory =
      mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) std::abort();
  return static_cast<T*>(memory);
}

// For trivially copyable values. It stays readable if a fork catches another thread growing it.
template <typename T>
class MappedVector {
 public:
  T* begin() const { return values_; }
  T* end() const { return values_ + size_; }
  T& operator[](std::size_t index) const { return values_[index]; }
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  void Insert(std::size_t index, const T& value) {
    if (size_ == capacity_) Grow();
    std::copy_backward(begin() + index, end(), end() + 1);
    values_[index] = value;
    ++size_;
  }
  void Append(const T& value) { Insert(size_, value); }
  void Erase(T* position) {
    std::copy(position + 1, end(), position);
    --size_;
  }
  template <typename Predicate>
  void EraseIf(Predicate predicate) {
    size_ = std::remove_if(begin(), end(), predicate) - begin();
  }
  void Clear() { size_ = 0; }

 private:
  void Grow() {
    const std::size_t capacity = std::max<std::size_t>(128, 2 * capacity_);
    T* grown = MapZeroed<T>(capacity);
    std::copy(begin(), end(), grown);
    T* old = __atomic_exchange_n(&values_, grown, __ATOMIC_SEQ_CST);
    if (old != nullptr) munmap(old, capacity_ * sizeof(T));
    capacity_ = capacity;
  }

  T* values_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

// Folds a word into a hash. Tables trust two such hashes to differ.
constexpr std::uint64_t Mix(std::uint64_t hash, std::uint64_t word) {
  std::uint64_t x = (hash ^ (hash >> 29)) * 0x9e3779b97f4a7c15 + word;
  x = (x ^ (x >> 32)) * 0xd6e8feb86659fd93;
  return x ^ (x >> 32);
}

// From results of Mix to words. An absent key has the value 0.
class MappedTable {
 public:
  std::uint64_t Get(std::uint64_t key) const { return size_ == 0 ? 0 : Find(key).value; }

  std::uint64_t& At(std::uint64_t key) {
    if (2 * size_ >= capacity_) Grow();
    Entry& entry = Find(key);
    if (entry.key == 0) ++size_;
    entry.key = key;
    return entry.value;
  }

  std::size_t size() const { return size_; }
  void Clear() {
    if (entries_ != nullptr) munmap(entries_, capacity_ * sizeof(Entry));
    *this = {};
  }

 private:
  struct Entry {
    std::uint64_t key;
    std::uint64_t value;
  };

  Entry& Find(std::uint64_t key) const {
    for (std::size_t i = key;; ++i) {
      Entry& entry = entries_[i & (capacity_ - 1)];
      if (entry.key == key || entry.key == 0) return entry;
    }
  }

  void Grow() {
    MappedTable grown;
    grown.capacity_ = std::max<std::size_t>(256, 2 * capacity_);
    grown.entries_ = MapZeroed<Entry>(grown.capacity_);
    grown.size_ = size_;
    for (std::size_t i = 0; i < capacity_; ++i) {
      if (entries_[i].key != 0) grown.Find(entries_[i].key) = entries_[i];
    }
    Clear();
    *this = grown;
  }

  Entry* entries_ = nullptr;
  std::size_t size_ = 0;
  std::size_t capacity_ = 0;
};

}  // namespace racecheck::probe
