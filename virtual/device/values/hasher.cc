#include "virtual/device/values/hasher.h"

#include <algorithm>
#include <cstring>

namespace racecheck::virtual_gpu {
namespace {

constexpr std::uint64_t kAnyPointer = 0x7265746e696f7061;
// So that the hash finds in the cache what the search for pointers has just read.
constexpr std::uint64_t kBytesAtOnce = 1 << 14;

}  // namespace

Hasher::Hasher(geometry::Range addresses, bool (*is_pointer)(std::uint64_t word))
    : state_(), addresses_(addresses), is_pointer_(is_pointer) {
  XXH3_64bits_reset(&state_);
}

void Hasher::Add(geometry::Range run, const char* copy) {
  constexpr std::uint64_t kWord = sizeof(std::uint64_t);
  const char* bytes = copy != nullptr ? copy : reinterpret_cast<const char*>(run.begin);
  const std::uint64_t size = run.size();
  const std::uint64_t lowest = addresses_.begin;
  const std::uint64_t reach = addresses_.size();
  std::uint64_t hashed = 0;
  for (std::uint64_t at = -run.begin % kWord; at + kWord <= size;) {
    for (const std::uint64_t end = std::min(size, at + kBytesAtOnce); at + kWord <= end;
         at += kWord) {
      std::uint64_t word = 0;
      std::memcpy(&word, bytes + at, kWord);
      if (word - lowest > reach || !is_pointer_(word)) [[likely]] {
        continue;
      }
      XXH3_64bits_update(&state_, bytes + hashed, at - hashed);
      XXH3_64bits_update(&state_, &kAnyPointer, kWord);
      hashed = at + kWord;
    }
    XXH3_64bits_update(&state_, bytes + hashed, at - hashed);
    hashed = at;
  }
  if (hashed < size) XXH3_64bits_update(&state_, bytes + hashed, size - hashed);
}

std::uint64_t Hasher::Finish() {
  const std::uint64_t digest = XXH3_64bits_digest(&state_);
  XXH3_64bits_reset(&state_);
  return digest;
}

}  // namespace racecheck::virtual_gpu
