#include "capture/footprint/rules/kernel_name.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "re2/re2.h"

namespace racecheck::footprint {
namespace {

std::string Demangle(const std::string& name) {
  if (!name.starts_with("_Z")) return name;  // Or a kernel named f would be "float".
  const std::unique_ptr<char, decltype(&std::free)> plain(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return plain ? plain.get() : name;
}

std::string WithoutLastGroup(const std::string& text, char open, char close) {
  if (!text.ends_with(close)) return text;
  int depth = 0;
  for (size_t i = text.size(); i-- > 0;) {
    if (text[i] == close) ++depth;
    if (text[i] == open && --depth == 0) return text.substr(0, i);
  }
  return text;
}

}  // namespace

KernelName::KernelName(std::string_view mangled_name)
    : mangled(mangled_name),
      signature(Demangle(mangled)),
      instance(WithoutLastGroup(signature, '(', ')')) {
  constexpr std::string_view kResult = "void ";
  if (instance.starts_with(kResult)) instance.erase(0, kResult.size());
  qualified = WithoutLastGroup(instance, '<', '>');
  bare = qualified.substr(qualified.rfind(':') + 1);
}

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

bool KernelPattern::Matches(const KernelName& name) const {
  // A pasted signature means itself, though it has brackets and stars.
  if (regex_->pattern() == name.signature || regex_->pattern() == name.instance) return true;
  return std::ranges::any_of(
      std::array{&name.bare, &name.qualified, &name.instance, &name.signature, &name.mangled},
      [&](const std::string* form) { return RE2::FullMatch(*form, *regex_); });
}

}  // namespace racecheck::footprint
