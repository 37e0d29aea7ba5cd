// Reference counting for objects that one thread creates and drops millions of times, where
// std::shared_ptr's control block and atomic operations would dominate.
#pragma once

#include <cstdint>
#include <utility>

namespace racecheck::checker {

struct Counted {
  uint32_t references = 0;
};

// T derives from Counted, and is freed with `delete`.
template <class T>
class Shared {
 public:
  Shared() = default;
  explicit Shared(T* object) : object_(object) {
    if (object_ != nullptr) ++object_->references;
  }
  Shared(const Shared& other) : Shared(other.object_) {}
  Shared(Shared&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Shared& operator=(Shared other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  [[gnu::always_inline]] ~Shared() {
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDelete): the analyzer cannot follow the count.
    if (object_ != nullptr && --object_->references == 0) Delete(object_);
  }

  // NOLINTBEGIN(clang-analyzer-cplusplus.NewDelete)
  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  // NOLINTEND(clang-analyzer-cplusplus.NewDelete)
  explicit operator bool() const { return object_ != nullptr; }

 private:
  [[gnu::noinline]] static void Delete(T* object) { delete object; }

  T* object_ = nullptr;
};

}  // namespace racecheck::checker
