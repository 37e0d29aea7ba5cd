#include "trace/wire.h"

#include <utf8proc.h>

namespace racecheck::trace {

void RequireUtf8(std::string_view text) {
  const auto* at = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  const auto* const end = at + text.size();
  while (at != end) {
    utf8proc_int32_t code_point = 0;
    const utf8proc_ssize_t size = *at < 0x80 ? 1 : utf8proc_iterate(at, end - at, &code_point);
    if (size < 0) Reject("a string is not UTF-8");
    at += size;
  }
}

}  // namespace racecheck::trace
