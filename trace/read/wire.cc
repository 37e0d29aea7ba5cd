#include "trace/read/wire.h"

#include <utf8proc.h>

#include <protozero/pbf_reader.hpp>
#include <protozero/varint.hpp>

#include "trace/read/invalid.h"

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

Wire::LongVarint Wire::ReadLongVarint(const char* at, const char* end) {
  const uint64_t value = protozero::decode_varint(&at, end);
  return {value, at};
}

const char* Wire::EndOfField(const char* field, const char* end) {
  protozero::pbf_reader reader(field, end - field);
  reader.next();
  reader.skip();
  return end - reader.length();
}

void Wire::RejectOverrun() { Reject("its bytes are malformed (a field runs past its end)"); }

void Wire::RejectType() { Reject("its bytes are malformed (a field has the wrong type)"); }

}  // namespace racecheck::trace
