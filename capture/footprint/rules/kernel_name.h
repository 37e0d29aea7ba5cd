// The names by which a user may know a kernel, and a pattern that matches any of them.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace re2 {
class RE2;
}  // namespace re2

namespace racecheck::footprint {

struct KernelName {
  explicit KernelName(std::string_view mangled_name);

  std::string mangled;
  std::string signature;  // void ops::scale<float>(float*, int)
  std::string instance;   // ops::scale<float>
  std::string qualified;  // ops::scale
  std::string bare;       // scale
};

class KernelPattern {
 public:
  static absl::StatusOr<KernelPattern> Parse(std::string_view regex);

  // The whole of one of the names must match.
  bool Matches(const KernelName& name) const;

 private:
  std::shared_ptr<const re2::RE2> regex_;
};

}  // namespace racecheck::footprint
