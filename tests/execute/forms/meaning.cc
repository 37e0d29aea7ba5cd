// Comparisons, atomics and collectives.
#include "tests/execute/forms/meaning.h"

#include <algorithm>
#include <cmath>
#include <string>

namespace racecheck::execute::forms {
namespace {

Real ValueOf(const Form& form, uint64_t bits, std::string_view type) {
  const std::optional<Format> format = Format::Of(type);
  if (!format) return static_cast<Real>(NumberOf(bits, type));
  return format->Decode(form.Has("ftz") ? format->Flush(bits) : bits);
}

bool Compare(const Form& form, const Inputs& in, uint32_t half) {
  const std::string& type = form.sources[0];
  const Real a = ValueOf(form, Halves(type).Get(in[0], half), type);
  const Real b = ValueOf(form, Halves(type).Get(in[1], half), type);
  const size_t start = form.opcode().size() + 1;
  const std::string relation = form.mnemonic.substr(start, form.mnemonic.find('.', start) - start);
  if (std::isnan(a) || std::isnan(b)) return relation.ends_with('u') || relation == "nan";
  if (relation.starts_with("eq")) return a == b;
  if (relation.starts_with("ne")) return a != b;
  if (relation.starts_with("lt") || relation == "lo") return a < b;
  if (relation.starts_with("le") || relation == "ls") return a <= b;
  if (relation.starts_with("gt") || relation == "hi") return a > b;
  if (relation.starts_with("ge") || relation == "hs") return a >= b;
  return relation == "num";
}

Outputs Set(const Form& form, const Inputs& in) {
  const bool other = (in[2] != 0) != (form.sources.back() == "!pred");
  const auto join = [&](bool holds) {
    if (form.Has("and")) return holds && other;
    if (form.Has("or")) return holds || other;
    return form.Has("xor") ? holds != other : holds;
  };
  const bool is_of_pairs = Halves(form.sources[0]).count == 2;
  const bool first = join(Compare(form, in, 0));
  const bool second = join(is_of_pairs ? Compare(form, in, 1) : !Compare(form, in, 0));
  if (form.opcode() == "setp") return {first, form.has_second_result && second};
  const std::optional<Format> format = Format::Of(form.result);
  const uint64_t truth = format ? format->one() : is_of_pairs ? 0xffff : 0xffffffff;
  return {(first ? truth : 0) | (is_of_pairs && second ? truth << 16 : 0)};
}

bool Test(const Form& form, uint64_t bits) {
  const Format format = *Format::Of(form.sources[0]);
  const Real value = format.Decode(bits);
  const bool is_subnormal = format.Flush(bits) != bits;
  if (form.Has("finite")) return std::isfinite(value);
  if (form.Has("infinite")) return std::isinf(value);
  if (form.Has("number")) return !std::isnan(value);
  if (form.Has("notanumber")) return std::isnan(value);
  return form.Has("normal") ? std::isfinite(value) && !is_subnormal : is_subnormal;
}

// The instruction that an atomic or a reduction applies.
uint64_t Apply(const Form& form, uint64_t a, uint64_t b) {
  const std::string& type = form.result;
  for (const std::string operation : {"add", "min", "max", "and", "or", "xor"}) {
    if (!form.Has(operation)) continue;
    const bool flushes = type == "f32" && !form.Has("shared");
    const Form plain = {
        .mnemonic = operation + (flushes ? ".ftz" : ""), .result = type, .sources = {type, type}};
    const Inputs in = {a, b};
    return Meaning(plain, {&in, 1}, 1, 0).outputs.value;
  }
  if (form.Has("inc")) return a >= b ? 0 : a + 1;
  if (form.Has("dec")) return a == 0 || a > b ? b : a - 1;
  return b;
}

Expected Shuffle(const Form& form, std::span<const Inputs> warp, uint32_t mask, int lane) {
  const auto operand = [&](size_t index) {
    return InputTypeOf(form.sources[index]).empty() ? std::stoi(form.sources[index])
                                                    : static_cast<int>(warp[lane][index] & 0xffff);
  };
  const int offset = operand(1) % 32;
  const int segment = (operand(2) >> 8) % 32;
  const int first = lane & segment;
  const int limit = first | (operand(2) % 32 & ~segment);
  int from = first | (offset & ~segment);
  if (form.Has("up")) from = lane - offset;
  if (form.Has("down")) from = lane + offset;
  if (form.Has("bfly")) from = lane ^ offset;
  const bool is_in_range = form.Has("up") ? from >= limit : from <= limit;
  if (!is_in_range) from = lane;
  return {{warp[from][0], is_in_range}, (mask >> from & 1) == 0};
}

Outputs Gather(const Form& form, std::span<const Inputs> warp, uint32_t mask, uint32_t lane) {
  uint64_t yes = 0;
  uint64_t alike = 0;
  uint64_t total = warp[lane][0];
  for (uint32_t other = 0; other < kWarpThreads; ++other) {
    if ((mask >> other & 1) == 0) continue;
    if ((warp[other][0] != 0) != (form.sources[0] == "!pred")) yes |= 1U << other;
    if (warp[other][0] == warp[lane][0]) alike |= 1U << other;
    if (other != lane && form.opcode() == "redux") total = Apply(form, total, warp[other][0]);
  }
  if (form.opcode() == "redux") return {total};
  if (form.opcode() == "match")
    return form.Has("any") ? Outputs{alike} : alike == mask ? Outputs{mask, 1} : Outputs{};
  if (form.Has("ballot")) return {yes};
  return {form.Has("all") ? yes == mask : form.Has("any") ? yes != 0 : yes == 0 || yes == mask};
}

Expected Unmasked(const Form& form, std::span<const Inputs> warp, uint32_t mask, uint32_t lane) {
  const std::string_view opcode = form.opcode();
  const Inputs& in = warp[lane];
  if (opcode == "set" || opcode == "setp") return {Set(form, in)};
  if (opcode == "selp") return {{in[2] != 0 ? in[0] : in[1]}};
  if (opcode == "slct") return {{ValueOf(form, in[2], form.sources[2]) >= 0 ? in[0] : in[1]}};
  if (opcode == "testp") return {{Test(form, in[0])}};
  if (opcode == "cvt") return MeaningOfConversion(form, in);
  if (opcode == "atom" && form.Has("cas")) return {{in[0], in[0] == in[1] ? in[2] : in[0]}};
  if (opcode == "atom") return {{in[0], Apply(form, in[0], in[1])}};
  if (opcode == "shfl") return Shuffle(form, warp, mask, static_cast<int>(lane));
  if (form.Has("sync")) return {Gather(form, warp, mask, lane)};
  return Format::Of(form.result) ? MeaningOnFloats(form, in) : MeaningOnIntegers(form, in);
}

}  // namespace

Expected Meaning(const Form& form, std::span<const Inputs> warp, uint32_t mask, uint32_t lane) {
  Expected expected = Unmasked(form, warp, mask, lane);
  expected.outputs.value &= ~uint64_t{0} >> (64 - BitsOf(form.result));
  return expected;
}

__int128 NumberOf(uint64_t bits, std::string_view type) {
  const __int128 count = __int128{1} << Halves(type).bits;
  const __int128 number = bits % count;
  return type.starts_with('s') && number >= count / 2 ? number - count : number;
}

}  // namespace racecheck::execute::forms
