// A pattern that matches any of the names by which a user may know a kernel.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/cpp_name.h"

namespace re2 {
class RE2;
}  // namespace re2

namespace racecheck::footprint {

class KernelPattern {
 public:
  static absl::StatusOr<KernelPattern> Parse(std::string_view regex);

  // The whole of one of the names must match.
  bool Matches(const CppName& name) const;

 private:
  std::shared_ptr<const re2::RE2> regex_;
};

}  // namespace racecheck::footprint
