// The text of another tool's file, as UTF-8 with "\n" line ends, however it was saved.
//
// The importers give up by throwing a Refusal that names the file and the line. Import catches it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace racecheck::trace {

struct Refusal {
  std::string message;
};

// Abseil's view is a type of its own in the version we build with.
inline absl::string_view ForAbsl(std::string_view text) { return {text.data(), text.size()}; }

class Source {
 public:
  Source(std::string name, std::string utf8);

  const std::string& name() const { return name_; }
  std::string_view text() const { return text_; }

  // Lines count from 1.
  size_t line_count() const { return line_starts_.size(); }
  std::string_view Line(size_t number) const;
  size_t LineAt(size_t offset) const;

  template <class... Parts>
  [[noreturn]] void Reject(size_t line, const Parts&... cause) const {
    throw Refusal{absl::StrCat(name_, ": line ", line, ": ", cause...)};
  }

 private:
  std::string name_;
  std::string text_;
  std::vector<size_t> line_starts_;
};

std::string_view Trim(std::string_view text);

// Decimal, or hexadecimal after "0x". Nothing unless the whole text is a number that fits.
std::optional<uint64_t> ParseUnsigned(std::string_view text);
std::optional<int64_t> ParseSigned(std::string_view text);

// In quotes and cut short, for a message.
std::string Excerpt(std::string_view text);

// With "?" for each byte that is not UTF-8, which a trace's strings must be.
std::string ValidUtf8(std::string_view text);

}  // namespace racecheck::trace
