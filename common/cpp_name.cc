#include "common/cpp_name.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "re2/re2.h"

namespace racecheck {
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

CppName::CppName(std::string_view mangled_name)
    : mangled(mangled_name),
      signature(Demangle(mangled)),
      instance(WithoutLastGroup(signature, '(', ')')) {
  constexpr std::string_view kResult = "void ";
  if (instance.starts_with(kResult)) instance.erase(0, kResult.size());
  qualified = WithoutLastGroup(instance, '<', '>');
  bare = qualified.substr(qualified.rfind(':') + 1);
}

std::string WithoutSignature(std::string_view function) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  std::string name;
  int depth = 0;
  for (size_t i = 0; i < function.size(); ++i) {
    const char c = function[i];
    if (function.substr(i).starts_with(kAnonymous)) {
      i += kAnonymous.size() - 1;
    } else if (depth == 0 && c == '(') {
      break;
    } else if (depth == 0 && c == ' ') {
      name.clear();  // That was the return type.
    } else {
      if (c == '<' || c == '(' || c == '{') ++depth;
      if (c == '>' || c == ')' || c == '}') --depth;
      name += c;
    }
  }
  return name.empty() ? std::string(function) : name;
}

std::string WithoutBuildTags(std::string_view name) {
  static const LazyRE2 kRelocatable = {R"(__nv_static_\d+__[0-9a-f]{8}_\w*?_(_Z\w+)(.*))"};
  std::string mangled;
  std::string rest;
  if (name.starts_with("__nv_static_") &&
      RE2::FullMatch(std::string(name), *kRelocatable, &mangled, &rest)) {
    return WithoutBuildTags(CppName(mangled).instance) + rest;
  }
  // A name that was cut short may end within a tag.
  static const LazyRE2 kTag = {R"(\b_INTERNAL_[0-9a-f]{8}_\w*::|\b_INTERNAL_\w*:?(\.\.\.)|)"
                               R"(\[abi:\w+\]| \[clone [\w.]+\]|)"
                               R"(\.(?:constprop|isra|part|llvm|lto_priv)\.\d+|\.cold\b)"};
  std::string plain(name);
  if (name.find_first_of("[.") != name.npos || name.find("_INTERNAL_") != name.npos) {
    RE2::GlobalReplace(&plain, *kTag, "\\1");
  }
  return plain;
}

std::string WithoutTemplateArguments(std::string_view name) {
  if (name.starts_with('<')) return std::string(name);
  std::string outside;
  int depth = 0;
  for (const char c : name) {
    if (c == '<') ++depth;
    if (depth == 0) outside += c;
    if (c == '>' && depth > 0) --depth;
  }
  // An abridged name closes only its outermost list, and any other is no template's.
  return depth == 0 || name.ends_with("...>") ? outside : std::string(name);
}

bool IsSharedObject(std::string_view path) {
  return path.substr(0, path.find_last_not_of(".0123456789") + 1).ends_with(".so");
}

std::string PortableName(std::string_view function) {
  std::string outside_brackets;
  int depth = 0;
  for (const char c : function) {
    if (c == '(' || c == '<' || c == '[' || c == '{') ++depth;
    if (depth == 0) outside_brackets += c;
    if (depth > 0 && (c == ')' || c == '>' || c == ']' || c == '}')) --depth;
  }
  static const LazyRE2 kNoise = {R"(\b(const|volatile|mutable|noexcept|operator)\b|\+0x\w+|[&*])"};
  RE2::GlobalReplace(&outside_brackets, *kNoise, "");
  std::string name;
  for (const absl::string_view word : absl::StrSplit(outside_brackets, ' ')) {
    std::string parts = absl::StrJoin(absl::StrSplit(word, ':', absl::SkipEmpty()), "::");
    if (!parts.empty()) name = std::move(parts);
  }
  return name;
}

}  // namespace racecheck
