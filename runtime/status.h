// Early returns for absl::Status, and a short way to say that input is bad.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RUNTIME_RETURN_IF_ERROR(expression)                                    \
  do {                                                                         \
    if (absl::Status failure_ = (expression); !failure_.ok()) return failure_; \
  } while (false)

#define RUNTIME_JOIN_NOW(a, b) a##b
#define RUNTIME_JOIN(a, b) RUNTIME_JOIN_NOW(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define RUNTIME_ASSIGN_OR_RETURN(target, expression)                                          \
  auto RUNTIME_JOIN(result_, __LINE__) = (expression);                                        \
  if (!RUNTIME_JOIN(result_, __LINE__).ok()) return RUNTIME_JOIN(result_, __LINE__).status(); \
  target = *std::move(RUNTIME_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace racecheck::runtime {

template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// Puts the name of a file, or of some other place, before a failure's message.
inline absl::Status At(const std::string& place, const absl::Status& status) {
  return status.ok() ? status : Invalid(place, ": ", status.message());
}

}  // namespace racecheck::runtime
