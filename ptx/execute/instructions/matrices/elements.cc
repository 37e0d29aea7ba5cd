#include "ptx/execute/instructions/matrices/elements.h"

#include <optional>

namespace racecheck::execute {
namespace {

Element Listed(FloatFormat format, uint32_t bits, uint32_t shift) {
  Element element = {Element::Coding::kListed, bits};
  for (uint32_t code = 0; code < 1U << bits; ++code) {
    element.list.push_back(static_cast<float>(ValueOf(code >> shift, format)));
  }
  return element;
}

}  // namespace

Element Element::Named(Decoder& d, std::string_view type) {
  const uint32_t bits = BitsOfType(type);
  if (type == "f16") return {Coding::kF16, 16};
  if (type == "bf16") return {Coding::kBf16, 16};
  if (type == "tf32") return {Coding::kTf32, 32};
  if (type == "s8" || type == "s4") return {Coding::kSigned, bits};
  if (type == "u8" || type == "u4" || type == "b1") return {Coding::kUnsigned, bits};
  d.Require(type == "e4m3" || type == "e5m2");
  return InByte(d, type);
}

Element Element::InByte(Decoder& d, std::string_view type) {
  const std::optional<FloatFormat> format = FormatOf(type);
  if (!format || format->bits() > 8 || type.ends_with("x2")) d.Refuse();
  return Listed(*format, 8, type == "e2m1" ? 2 : 0);
}

Element Element::InNibble(Decoder& d, std::string_view type) {
  const std::optional<FloatFormat> format = FormatOf(type);
  if (!format || type != "e2m1") d.Refuse();
  return Listed(*format, 4, 0);
}

}  // namespace racecheck::execute
