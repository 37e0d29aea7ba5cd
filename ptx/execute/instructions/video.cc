// The video instructions, which work on the bytes or halves of a register, one or all at a time.
#include <algorithm>
#include <array>
#include <cstdlib>

#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

using Function = int64_t (*)(int64_t a, int64_t b);

struct Operation {
  std::string_view name;
  Function function;
};

int64_t ShiftLeft(int64_t a, int64_t by) { return static_cast<uint32_t>(a << by); }

// clang-format off
constexpr Operation kOperations[] = {
    {"add", [](int64_t a, int64_t b) { return a + b; }},
    {"sub", [](int64_t a, int64_t b) { return a - b; }},
    {"absdiff", [](int64_t a, int64_t b) { return std::abs(a - b); }},
    {"avrg", [](int64_t a, int64_t b) { return (a + b + (a + b >= 0)) >> 1; }},
    {"min", [](int64_t a, int64_t b) { return std::min(a, b); }},
    {"max", [](int64_t a, int64_t b) { return std::max(a, b); }},
    {"shl.clamp", [](int64_t a, int64_t b) { return ShiftLeft(a, std::min<int64_t>(b, 32)); }},
    {"shl.wrap", [](int64_t a, int64_t b) { return ShiftLeft(a, b & 31); }},
    {"shr.clamp", [](int64_t a, int64_t b) { return a >> std::min<int64_t>(b, 32); }},
    {"shr.wrap", [](int64_t a, int64_t b) { return a >> (b & 31); }},
    {"set.eq", [](int64_t a, int64_t b) -> int64_t { return a == b; }},
    {"set.ne", [](int64_t a, int64_t b) -> int64_t { return a != b; }},
    {"set.lt", [](int64_t a, int64_t b) -> int64_t { return a < b; }},
    {"set.le", [](int64_t a, int64_t b) -> int64_t { return a <= b; }},
    {"set.gt", [](int64_t a, int64_t b) -> int64_t { return a > b; }},
    {"set.ge", [](int64_t a, int64_t b) -> int64_t { return a >= b; }},
};
// clang-format on

// Some bits of the result, or of the 64 that `a` and then `b` make.
struct Part {
  int64_t ValueIn(uint64_t word) const {
    const uint64_t top = word << (64 - bits - shift);
    return is_signed ? static_cast<int64_t>(top) >> (64 - bits)
                     : static_cast<int64_t>(top >> (64 - bits));
  }
  int64_t Saturated(int64_t value) const {
    const int64_t least = is_signed ? -(int64_t{1} << (bits - 1)) : 0;
    return std::clamp(value, least, least + (int64_t{1} << bits) - 1);
  }
  uint32_t Merged(int64_t value, uint32_t word) const {
    const uint32_t mask = UINT32_MAX >> (32 - bits) << shift;
    return (word & ~mask) | (static_cast<uint32_t>(value) << shift & mask);
  }

  uint32_t shift = 0;
  uint32_t bits = 32;
  bool is_signed = false;
};

struct Video {
  struct Element {
    Part result;
    Part a;
    Part b;
  };

  uint32_t operator()(uint32_t a, uint32_t b, uint32_t c) const {
    const uint64_t both = uint64_t{b} << 32 | a;
    for (const Element& element : elements) {
      int64_t value = first(element.a.ValueIn(both), element.b.ValueIn(both));
      if (saturates) value = element.result.Saturated(value);
      const Part whole = {.is_signed = element.result.is_signed};
      c = second != nullptr ? second(value, whole.ValueIn(c)) : element.result.Merged(value, c);
    }
    return c;
  }

  Function first = nullptr;
  Function second =
      nullptr;  // It joins each element with `c`. Without one, they replace its parts.
  bool saturates = false;
  std::vector<Element> elements;
};

const Op* RunVideo(Warp& warp, const Op* op) {
  const auto lanes = [&](int slot) { return warp.At<uint32_t>(op->slots[slot]); };
  ForEachLane(warp.active, [&](int lane) {
    lanes(0)[lane] = op->details<Video>()(lanes(1)[lane], lanes(2)[lane], lanes(3)[lane]);
  });
  warp.extra_steps += op->details<Video>().elements.size() * std::popcount(warp.active) / 2;
  return op + 1;
}

Function FunctionOf(Decoder& d, std::string_view name) {
  const auto* operation = std::ranges::find(kOperations, name, &Operation::name);
  d.Require(operation != std::end(kOperations));
  return operation->function;
}

bool TakeSign(Decoder& d) {
  const std::string_view type = d.TakeOneOf({"u32", "s32"});
  d.Require(!type.empty());
  return type == "s32";
}

// Such as "b3210", or `otherwise` if the operand has none.
std::string_view SelectorOf(const ptx::Operand& operand, std::string_view otherwise) {
  const bool has_one = operand.kind == ptx::Operand::Kind::kRegister && !operand.name.empty();
  return has_one ? operand.name : otherwise;
}

ptx::Operand WithoutSelector(ptx::Operand operand) {
  if (operand.kind == ptx::Operand::Kind::kRegister) operand.name = {};
  return operand;
}

// Those that a selector names among `width` bits, the lowest first. No selector names a word.
std::vector<Part> PartsOf(Decoder& d, std::string_view selector, uint32_t width, bool is_signed) {
  if (selector.empty()) return {{.is_signed = is_signed}};
  d.Require(selector.size() > 1 && (selector[0] == 'b' || selector[0] == 'h'));
  const uint32_t bits = selector[0] == 'b' ? 8 : 16;
  std::vector<Part> parts;
  for (size_t at = selector.size() - 1; at > 0; --at) {
    const uint32_t index = selector[at] - '0';
    d.Require(index < width / bits);
    parts.push_back({index * bits, bits, is_signed});
  }
  return parts;
}

// The signs are those of the result and the two sources.
std::vector<Video::Element> ScalarElements(Decoder& d, const std::array<bool, 3>& signs) {
  std::array<Part, 3> parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::vector<Part> named = PartsOf(d, SelectorOf(d.operand(i), ""), 32, signs[i]);
    d.Require(named.size() == 1);
    parts[i] = named[0];
  }
  parts[2].shift += 32;
  return {{parts[0], parts[1], parts[2]}};
}

std::vector<Video::Element> SimdElements(Decoder& d, uint32_t count,
                                         const std::array<bool, 3>& signs) {
  const std::string_view low = count == 4 ? "b3210" : "h10";
  const std::string_view high = count == 4 ? "b7654" : "h32";
  const std::vector<Part> a = PartsOf(d, SelectorOf(d.operand(1), low), 64, signs[1]);
  const std::vector<Part> b = PartsOf(d, SelectorOf(d.operand(2), high), 64, signs[2]);
  const uint32_t bits = 32 / count;
  d.Require(a.size() == count && b.size() == count && a[0].bits == bits && b[0].bits == bits);
  std::vector<Video::Element> elements;
  for (const Part& result : PartsOf(d, SelectorOf(d.operand(0), low), 32, signs[0])) {
    d.Require(result.bits == bits && elements.size() < count);
    elements.push_back({result, a[result.shift / bits], b[result.shift / bits]});
  }
  return elements;
}

void DecodeVideo(Decoder& d) {
  std::string name(d.instruction().opcode.substr(1));
  const uint32_t count = name.ends_with('2') || name.ends_with('4') ? name.back() - '0' : 1;
  if (count != 1) name.pop_back();
  const std::array<bool, 3> signs = {name != "set" && TakeSign(d), TakeSign(d), TakeSign(d)};
  const std::string_view variant =
      d.TakeOneOf({"clamp", "wrap", "eq", "ne", "lt", "le", "gt", "ge"});
  const std::string_view second = d.TakeOneOf({"add", "min", "max"});
  Video video = {.first = FunctionOf(d, variant.empty() ? name : name + "." + std::string(variant)),
                 .second = second.empty() ? nullptr : FunctionOf(d, second),
                 .saturates = d.Take("sat"),
                 .elements = count == 1 ? ScalarElements(d, signs) : SimdElements(d, count, signs)};
  const bool wraps = !video.saturates && !second.starts_with('m');
  d.Require(!name.starts_with("sh") || !signs[2]);
  d.Require(name != "shl" || wraps);  // PTX does not say what it keeps of the bits above 32.
  d.Require(count == 1 || second.empty() || wraps);
  const bool has_c = count != 1 || !second.empty() || video.elements[0].result.bits != 32;
  d.Emit(RunVideo,
         {d.Out(WithoutSelector(d.operand(0)), 32), d.In(WithoutSelector(d.operand(1)), 32),
          d.In(WithoutSelector(d.operand(2)), 32), has_c ? d.In(3, 32) : d.Constant(0, 32)})
      .more = d.Keep(std::move(video));
}

constexpr Row kRows[] = {
    {"vadd", DecodeVideo},     {"vadd2", DecodeVideo},     {"vadd4", DecodeVideo},
    {"vsub", DecodeVideo},     {"vsub2", DecodeVideo},     {"vsub4", DecodeVideo},
    {"vmin", DecodeVideo},     {"vmin2", DecodeVideo},     {"vmin4", DecodeVideo},
    {"vmax", DecodeVideo},     {"vmax2", DecodeVideo},     {"vmax4", DecodeVideo},
    {"vset", DecodeVideo},     {"vset2", DecodeVideo},     {"vset4", DecodeVideo},
    {"vabsdiff", DecodeVideo}, {"vabsdiff2", DecodeVideo}, {"vabsdiff4", DecodeVideo},
    {"vavrg2", DecodeVideo},   {"vavrg4", DecodeVideo},    {"vshl", DecodeVideo},
    {"vshr", DecodeVideo},
};

}  // namespace

std::span<const Row> VideoInstructions() { return kRows; }

}  // namespace racecheck::execute
