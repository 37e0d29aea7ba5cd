#include "runtime/generate.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "runtime/status.h"

namespace racecheck::runtime {

absl::StatusOr<uint64_t> Generate(Engine& engine, std::span<const int32_t> prompt, int count,
                                  std::span<const int32_t> stop_tokens,
                                  const std::function<void(int32_t)>& emit) {
  uint64_t digest = 0;
  int32_t token = 0;
  for (int i = 0; i < count; ++i) {
    RUNTIME_ASSIGN_OR_RETURN(const std::vector<float> logits,
                             engine.Feed(i == 0 ? prompt : std::span(&token, 1)));
    digest = XXH64(logits.data(), std::span(logits).size_bytes(), digest);
    token = static_cast<int32_t>(std::max_element(logits.begin(), logits.end()) - logits.begin());
    if (std::find(stop_tokens.begin(), stop_tokens.end(), token) != stop_tokens.end()) break;
    emit(token);
  }
  return digest;
}

}  // namespace racecheck::runtime
