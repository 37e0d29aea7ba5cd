#include "checker/report/printable.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"

namespace racecheck::report {

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    // Terminals obey U+0080 to U+009F too.
    const bool wide_control = text.size() > 1 && text[0] == '\xc2' && (text[1] & 0xe0) == 0x80;
    const std::string unit(text.substr(0, wide_control ? 2 : 1));
    printable += wide_control || absl::ascii_iscntrl(text[0]) ? absl::CHexEscape(unit) : unit;
    text.remove_prefix(unit.size());
  }
  return printable;
}

}  // namespace racecheck::report
