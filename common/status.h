// Early returns for absl::Status, which is how errors travel outside the code that runs in a user's
// process.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(...)                                                    \
  do {                                                                          \
    if (absl::Status failure_ = (__VA_ARGS__); !failure_.ok()) return failure_; \
  } while (false)

#define RACECHECK_JOIN_NOW(a, b) a##b
#define RACECHECK_JOIN(a, b) RACECHECK_JOIN_NOW(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSIGN_OR_RETURN(target, ...)                                                             \
  auto RACECHECK_JOIN(result_, __LINE__) = (__VA_ARGS__);                                         \
  if (!RACECHECK_JOIN(result_, __LINE__).ok()) return RACECHECK_JOIN(result_, __LINE__).status(); \
  target = *std::move(RACECHECK_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace racecheck {

template <typename... Pieces>
absl::Status InvalidInput(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// Puts the name of a file, or of some other place, before a failure's message.
inline absl::Status FailureAt(const std::string& place, const absl::Status& status) {
  return status.ok() ? status : InvalidInput(place, ": ", status.message());
}

}  // namespace racecheck
