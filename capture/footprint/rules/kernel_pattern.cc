#include "capture/footprint/rules/kernel_pattern.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "re2/re2.h"

namespace racecheck::footprint {

absl::StatusOr<KernelPattern> KernelPattern::Parse(std::string_view regex) {
  RE2::Options options;
  options.set_log_errors(false);
  KernelPattern pattern;
  pattern.regex_ = std::make_shared<RE2>(std::string(regex), options);
  if (pattern.regex_->ok()) return pattern;
  return absl::InvalidArgumentError(absl::StrCat("`", std::string(regex),
                                                 "` is not an RE2 pattern (",
                                                 pattern.regex_->error(), "); any text is `.*`"));
}

bool KernelPattern::Matches(const CppName& name) const {
  // A pasted signature means itself, though it has brackets and stars.
  if (regex_->pattern() == name.signature || regex_->pattern() == name.instance) return true;
  if (regex_->pattern() == WithoutBuildTags(name.instance)) return true;
  return std::ranges::any_of(
      std::array{&name.bare, &name.qualified, &name.instance, &name.signature, &name.mangled},
      [&](const std::string* form) { return RE2::FullMatch(*form, *regex_); });
}

}  // namespace racecheck::footprint
