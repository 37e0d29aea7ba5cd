#include <algorithm>
#include <cstdlib>
#include <string>

#include "tests/execute/forms/meaning.h"

namespace racecheck::execute::forms {
namespace {

using Number = __int128;

Number Saturated(Number value) { return std::clamp<Number>(value, INT32_MIN, INT32_MAX); }

// The part of a word that starts at a bit.
Number Field(uint64_t word, uint32_t first, uint32_t bits, bool is_signed) {
  const Number field = word >> first & ((uint64_t{1} << bits) - 1);
  return is_signed && field >> (bits - 1) != 0 ? field - (Number{1} << bits) : field;
}

Number Product(const Form& form, Number a, Number b) {
  if (form.opcode().ends_with("24")) {
    const bool is_signed = form.Has("s32");
    return Field(a, 0, 24, is_signed) * Field(b, 0, 24, is_signed) >> (form.Has("hi") ? 16 : 0);
  }
  const auto product = static_cast<Number>(static_cast<unsigned __int128>(a) * b);
  return form.Has("hi") ? product >> BitsOf(form.result) : product;
}

// The flag is the carry out of an adder, which is given the complement of what it subtracts.
Outputs WithCarry(const Form& form, const Inputs& in) {
  const uint32_t bits = BitsOf(form.result);
  const Number all = (Number{1} << bits) - 1;
  const bool subtracts = form.opcode().starts_with("sub");
  Number sum = in[0] + (subtracts ? all - in[1] : in[1]);
  if (form.opcode().starts_with("mad")) {
    sum = (Product(form, NumberOf(in[0], form.result), NumberOf(in[1], form.result)) & all) + in[2];
  }
  sum += form.opcode().ends_with('c') ? in[3] : subtracts;
  return {static_cast<uint64_t>(sum), form.Has("cc") ? sum > all : in[3]};
}

Number DotProduct(const Form& form, const Inputs& in) {
  const uint32_t count = form.opcode() == "dp4a" ? 4 : 2;
  Number sum = in[2];
  for (uint32_t i = 0; i < count; ++i) {
    sum += Field(in[0], i * 32 / count, 32 / count, form.sources[0] == "s32") *
           Field(in[1], 8 * (form.Has("hi") ? i + 2 : i), 8, form.sources[1] == "s32");
  }
  return sum;
}

Number Distances(const Form& form, const Inputs& in) {
  const uint32_t bits = form.opcode() == "vabsdiff4" ? 8 : 16;
  Number sum = in[2];
  Number merged = 0;
  for (uint32_t first = 0; first < 32; first += bits) {
    const auto [less, more] =
        std::minmax({Field(in[0], first, bits, false), Field(in[1], first, bits, false)});
    sum += more - less;
    merged |= (more - less) << first;
  }
  return form.Has("add") ? sum : merged;
}

std::optional<Number> Arithmetic(const Form& form, Number a, Number b, Number c) {
  const std::string_view opcode = form.opcode();
  const auto finish = [&](Number value) {
    if (form.Has("relu")) return std::max<Number>(value, 0);
    return form.Has("sat") ? Saturated(value) : value;
  };
  if (opcode == "add") return finish(a + b);
  if (opcode == "sub") return finish(a - b);
  if (opcode == "min") return finish(std::min(a, b));
  if (opcode == "max") return finish(std::max(a, b));
  if (opcode.starts_with("mul")) return Product(form, a, b);
  if (opcode.starts_with("mad")) return finish(Product(form, a, b) + c);
  if (opcode == "div") return b == 0 ? 0 : a / b;
  if (opcode == "rem") return b == 0 ? 0 : a % b;
  if (opcode == "sad") return c + (a < b ? b - a : a - b);
  if (opcode == "abs") return a < 0 ? -a : a;
  if (opcode == "neg") return -a;
  if (opcode == "mov") return a;
  if (opcode == "and") return a & b;
  if (opcode == "or") return a | b;
  if (opcode == "xor") return a ^ b;
  if (opcode == "not") return ~a;
  if (opcode == "cnot") return a == 0;
  if (opcode == "shl") return b >= 64 ? 0 : a << b;
  if (opcode == "shr") return a >> std::min<Number>(b, 64);
  return std::nullopt;
}

bool Bit(uint64_t word, uint64_t index) { return index < 64 && (word >> index & 1) != 0; }

// Which of the eight bytes goes to byte `i`.
uint64_t PermutedByte(const Form& form, uint64_t control, uint64_t i) {
  const uint64_t mode = control % 4;
  if (form.Has("f4e")) return mode + i;
  if (form.Has("b4e")) return (mode - i) % 8;
  if (form.Has("rc8")) return mode;
  if (form.Has("ecl")) return std::max(mode, i);
  if (form.Has("ecr")) return std::min(mode, i);
  if (form.Has("rc16")) return mode % 2 * 2 + i % 2;
  return (control >> 4 * i) % 16;
}

// Bit `i` of the result of an instruction that moves bits.
bool MovedBit(const Form& form, const Inputs& in, uint64_t i) {
  const std::string_view opcode = form.opcode();
  const auto [a, b, c, e] = in;
  const uint64_t last = BitsOf(form.result) - 1;
  const bool is_signed = form.result.starts_with('s');
  const auto count = [&](uint64_t of) {
    return form.Has("wrap") ? of % 32 : std::min<uint64_t>(of, 32);
  };
  if (opcode == "brev") return Bit(a, last - i);
  if (opcode == "bfi") return i >= c && i < c + e ? Bit(a, i - c) : Bit(b, i);
  if (opcode == "bmsk") return i >= count(a) && i < count(a) + count(b);
  if (opcode == "szext") return i < count(b) ? Bit(a, i) : is_signed && Bit(a, count(b) - 1);
  if (opcode == "shf") return Bit(b << 32 | a, form.Has("l") ? 32 + i - count(c) : i + count(c));
  if (opcode == "lop3")
    return Bit(std::stoi(form.sources[3]), 4 * Bit(a, i) + 2 * Bit(b, i) + Bit(c, i));
  if (opcode == "bfe") {
    return i < c && b + i <= last ? Bit(a, b + i)
                                  : is_signed && c != 0 && Bit(a, std::min(b + c - 1, last));
  }
  const uint64_t byte = PermutedByte(form, c, i / 8);
  return Bit(b << 32 | a, byte % 8 * 8 + (byte >= 8 ? 7 : i % 8));
}

uint64_t FindNth(uint64_t mask, int64_t base, int64_t offset) {
  if (offset == 0) return Bit(mask, base) ? base : -1;
  int64_t found = 0;
  for (int64_t at = base; at >= 0 && at < 32; at += offset > 0 ? 1 : -1) {
    if (Bit(mask, at) && ++found == std::abs(offset)) return at;
  }
  return -1;
}

uint64_t CountBits(const Form& form, uint64_t word) {
  const int64_t bits = BitsOf(form.sources[0]);
  if (NumberOf(word, form.sources[0]) < 0) word = ~word;
  int64_t ones = 0;
  int64_t highest = -1;
  for (int64_t i = 0; i < bits; ++i) {
    ones += Bit(word, i);
    if (Bit(word, i)) highest = i;
  }
  if (form.opcode() == "popc") return ones;
  return form.opcode() == "clz" || (form.Has("shiftamt") && highest >= 0) ? bits - 1 - highest
                                                                          : highest;
}

}  // namespace

Expected MeaningOnIntegers(const Form& form, const Inputs& in) {
  const std::string_view opcode = form.opcode();
  const auto number = [&](size_t index, uint32_t shift = 0) {
    const std::string_view type =
        index < form.sources.size() ? InputTypeOf(form.sources[index]) : "";
    return type.empty() ? 0 : NumberOf(in[index] >> shift, type);
  };
  if (form.uses_carry()) return {WithCarry(form, in)};
  if (opcode == "dp4a" || opcode == "dp2a") return {{static_cast<uint64_t>(DotProduct(form, in))}};
  if (opcode.starts_with("vabsdiff")) return {{static_cast<uint64_t>(Distances(form, in))}};
  if (opcode == "popc" || opcode == "clz" || opcode == "bfind") return {{CountBits(form, in[0])}};
  if (opcode == "fns") return {{FindNth(in[0], number(1), number(2))}, in[1] > 31};
  if (const std::optional<Number> result = Arithmetic(form, number(0), number(1), number(2))) {
    auto value = static_cast<uint64_t>(*result);
    if (form.result.ends_with("x2"))
      value = value % 0x10000 | *Arithmetic(form, number(0, 16), number(1, 16), 0) << 16;
    const bool divides = opcode == "div" || opcode == "rem";
    return {{value},
            divides && (number(1) == 0 ||
                        NumberOf(number(0) / number(1), form.result) != number(0) / number(1))};
  }
  Outputs outputs;
  for (uint64_t i = 0; i < BitsOf(form.result); ++i)
    outputs.value |= uint64_t{MovedBit(form, in, i)} << i;
  if (form.Has("and")) outputs.second = outputs.value != 0 && in[3] != 0;
  if (form.Has("or")) outputs.second = outputs.value != 0 || in[3] != 0;
  return {outputs};
}

}  // namespace racecheck::execute::forms
