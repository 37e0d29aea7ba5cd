#include "checker/report/printable.h"

#include <utf8proc.h>

#include <cstdint>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "checker/report/words.h"

namespace racecheck::report {
namespace {

constexpr int32_t kNotUtf8 = -1;

struct Character {
  std::string_view bytes;
  int32_t code = kNotUtf8;
};

Character TakeCharacter(std::string_view& text) {
  int32_t code = kNotUtf8;
  const utf8proc_ssize_t size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                                                 static_cast<utf8proc_ssize_t>(text.size()), &code);
  const Character taken{text.substr(0, size > 0 ? size : 1), size > 0 ? code : kNotUtf8};
  text.remove_prefix(taken.bytes.size());
  return taken;
}

bool IsHidden(int32_t code) {
  if (code == kNotUtf8 || code == 0xfffe || code == 0xffff) return true;
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

// Copies `text`, but with `escape`'s text for each hidden character from `lowest` up.
template <class Escape>
std::string Escaped(std::string_view text, uint8_t lowest, Escape escape) {
  std::string escaped;
  escaped.reserve(text.size());
  while (!text.empty()) {
    size_t plain = 0;
    for (; plain < text.size(); ++plain) {
      const auto byte = static_cast<uint8_t>(text[plain]);
      if (byte >= 0x7f || (byte >= lowest && byte < ' ')) break;
    }
    escaped += text.substr(0, plain);
    text.remove_prefix(plain);
    if (text.empty()) break;
    const Character next = TakeCharacter(text);
    escaped += IsHidden(next.code) ? escape(next) : std::string(next.bytes);
  }
  return escaped;
}

}  // namespace

std::string Printable(std::string_view text) {
  return Escaped(text, 0, [](const Character& c) { return absl::CHexEscape(View(c.bytes)); });
}

size_t Width(std::string_view text) {
  const std::string printable = Printable(text);
  size_t width = 0;
  for (std::string_view rest = printable; !rest.empty();) {
    width += utf8proc_charwidth(TakeCharacter(rest).code);
  }
  return width;
}

std::string PrintableJson(std::string_view json) {
  return Escaped(json, ' ', [](const Character& c) {
    const auto unit = [](int32_t n) { return absl::StrCat("\\u", absl::Hex(n, absl::kZeroPad4)); };
    if (c.code == kNotUtf8) return unit(0xfffd);
    if (c.code < 0x10000) return unit(c.code);
    return unit(0xd800 + ((c.code - 0x10000) >> 10)) + unit(0xdc00 + (c.code & 0x3ff));
  });
}

std::string Markup(std::string_view text) { return MarkupLines(Printable(text)); }

std::string MarkupLines(std::string_view lines) {
  return absl::StrReplaceAll(View(lines),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

}  // namespace racecheck::report
