#include "geometry/overlap_cache.h"

#include <cstddef>
#include <optional>

#include "geometry/overlap.h"

namespace racecheck::geometry {

ByteSearch OverlapCache::FindSharedByte(const Region& a, const Region& b) {
  constexpr size_t kMaxAnswers = 28'000;  // Fills a table of 6 MiB.
  if (const std::optional<ByteSearch> plain = FindSharedBytePlainly(a, b)) return *plain;

  std::pair key(a, b);
  key.first.start = 0;
  key.second.start -= a.start;
  auto known = answers_.find(key);
  if (known == answers_.end()) {
    if (answers_.size() == kMaxAnswers) answers_.clear();
    ++solved_;
    const ByteSearch answer = geometry::FindSharedByte(key.first, key.second);
    known = answers_.emplace(std::move(key), answer).first;
  }
  return {known->second.outcome, known->second.byte + a.start};
}

}  // namespace racecheck::geometry
