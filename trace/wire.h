// Small helpers for decoding messages with protozero as libprotobuf would: repeated numbers may be
// packed or not, and strings must be UTF-8. They throw; see invalid.h.
#pragma once

#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <string_view>

#include "trace/invalid.h"

namespace racecheck::trace {

using Wire = protozero::pbf_reader;

// Case labels for Wire::tag_and_type().
constexpr uint32_t Varint(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::varint);
}
constexpr uint32_t Bytes(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::length_delimited);
}
constexpr uint32_t Fixed64(uint32_t number) {
  return protozero::tag_and_type(number, protozero::pbf_wire_type::fixed64);
}

inline Wire WireOf(std::string_view bytes) { return {bytes.data(), bytes.size()}; }

inline std::string_view GetBytes(Wire& wire) {
  const protozero::data_view view = wire.get_view();
  return {view.data(), view.size()};
}

// protozero's own get_bool looks at the first byte alone.
inline bool GetBool(Wire& wire) { return wire.get_uint64() != 0; }

void RequireUtf8(std::string_view text);

inline std::string_view GetString(Wire& wire) {
  const std::string_view text = GetBytes(wire);
  RequireUtf8(text);
  return text;
}

template <typename Add>
void ForEachVarint(Wire& wire, const Add& add) {
  if (wire.wire_type() == protozero::pbf_wire_type::varint) {
    add(wire.get_uint64());
    return;
  }
  const std::string_view packed = GetBytes(wire);
  const char* const end = packed.data() + packed.size();
  for (const char* at = packed.data(); at != end;) add(protozero::decode_varint(&at, end));
}

// For a field that no case matched, in a message whose fields are numbered 1 to `last_known`.
// Ignoring a known field of the wrong type could hide a finding.
inline void SkipUnknown(Wire& wire, uint32_t last_known) {
  if (wire.tag() <= last_known) Reject("its bytes are malformed (a field has the wrong type)");
  wire.skip();
}

}  // namespace racecheck::trace
