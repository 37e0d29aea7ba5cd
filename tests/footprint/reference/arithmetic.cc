#include "tests/footprint/reference/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace racecheck::reference {
namespace {

using Wide = __int128;

Wide Number(uint64_t value, Type type) {
  value = Extend(value, type);
  return type.kind == 's' ? Wide{static_cast<int64_t>(value)} : Wide{value};
}

double Real(uint64_t bits, Type type) {
  return type.bits == 64 ? std::bit_cast<double>(bits)
                         : std::bit_cast<float>(static_cast<uint32_t>(bits));
}

Wide Saturate(Wide value, Type type) {
  const bool is_signed = type.kind == 's';
  const Wide limit = Wide{1} << (type.bits - (is_signed ? 1 : 0));
  return std::clamp(value, is_signed ? -limit : 0, limit - 1);
}

[[noreturn]] void Lacks(const Step& step) {
  throw Stop{absl::UnimplementedError(std::string(step.text->mnemonic))};
}

uint64_t ComputeFloat(const Step& step, const Values& in) {
  const double a = Real(in[0], step.type);
  const double b = Real(in[1], step.type);
  const double value = [&] {
    switch (step.op) {
        // clang-format off
      case Op::kAdd: return a + b;
      case Op::kSub: return a - b;
      case Op::kMul: return a * b;
      case Op::kMad: return a * b + Real(in[2], step.type);
      case Op::kDiv: return a / b;
      case Op::kMin: return std::fmin(a, b);
      case Op::kMax: return std::fmax(a, b);
      case Op::kAbs: return std::fabs(a);
      case Op::kNeg: return -a;
      case Op::kRcp: return 1 / a;
      case Op::kSqrt: return std::sqrt(a);
      default: Lacks(step);
        // clang-format on
    }
  }();
  return FloatBits(value, step.type);
}

uint64_t Convert(const Step& step, uint64_t in) {
  const Type from = step.source_type;
  if (from.kind != 'f') {
    const Wide value = Number(in, from);
    if (step.type.kind == 'f') return FloatBits(static_cast<double>(value), step.type);
    return Extend(step.Has(kSat) ? Saturate(value, step.type) : value, step.type);
  }
  double value = Real(in, from);
  if (step.Has(kNearest)) value = std::nearbyint(value);
  if (step.Has(kDown)) value = std::floor(value);
  if (step.Has(kUp)) value = std::ceil(value);
  if (step.Has(kToZero)) value = std::trunc(value);
  if (step.type.kind == 'f') {
    return FloatBits(step.Has(kSat) ? std::clamp(value, 0.0, 1.0) : value, step.type);
  }
  if (std::isnan(value)) return 0;
  return Saturate(static_cast<Wide>(std::clamp(value, -1e30, 1e30)), step.type);
}

uint64_t Multiply(const Step& step, uint64_t a, uint64_t b) {
  const bool short_form = step.op == Op::kMul24 || step.op == Op::kMad24;
  const Type type = {step.type.kind, short_form ? 24 : step.type.bits};
  const auto product = static_cast<unsigned __int128>(Number(a, type)) * Number(b, type);
  return step.Has(kHi) ? product >> (short_form ? 16 : type.bits) : product;
}

// Builds a result from a function of each bit's position.
template <typename Bit>
uint64_t EachBit(uint32_t bits, Bit bit) {
  uint64_t result = 0;
  for (uint32_t i = 0; i < bits; ++i) result |= uint64_t{bit(i) & 1} << i;
  return result;
}

uint64_t ComputeBits(const Step& step, const Values& in) {
  const uint32_t bits = step.type.bits;
  const uint64_t a = Truncate(in[0], bits);
  const uint64_t pair = Truncate(in[1], 32) << 32 | a;
  auto amount = [&](uint64_t n) {
    return step.Has(kClamp) ? std::min<uint64_t>(Truncate(n, 32), 32) : n % 32;
  };
  switch (step.op) {
    case Op::kShf:
      return step.Has(kLeft) ? pair << amount(in[2]) >> 32 : pair >> amount(in[2]);
    case Op::kLop3:
      return EachBit(bits, [&](uint32_t i) {
        return in[3] >> ((a >> i & 1) * 4 + (in[1] >> i & 1) * 2 + (in[2] >> i & 1));
      });
    case Op::kPrmt:
      return EachBit(bits, [&](uint32_t i) {
        const uint64_t choice = in[2] >> (i / 8 * 4);
        return pair >> (choice % 8 * 8 + ((choice & 8) != 0 ? 7 : i % 8));
      });
    case Op::kBfe:
      return EachBit(bits, [&, start = in[1] % 256, size = in[2] % 256](uint32_t i) -> uint64_t {
        if (i < size && start + i < bits) return a >> (start + i);
        if (step.type.kind != 's' || size == 0) return 0;
        return a >> std::min<uint64_t>(start + size - 1, bits - 1);
      });
    case Op::kBfi:
      return EachBit(bits, [&, start = in[2] % 256, size = in[3] % 256](uint32_t i) {
        return i >= start && i < start + size ? a >> (i - start) : in[1] >> i;
      });
    case Op::kBfind: {
      const uint64_t width = std::bit_width(Number(a, step.type) < 0 ? Truncate(~a, bits) : a);
      return width != 0 && step.Has(kShiftAmount) ? bits - width : width - 1;
    }
    case Op::kBrev:
      return EachBit(bits, [&](uint32_t i) { return a >> (bits - 1 - i); });
    case Op::kPopc:
      return std::popcount(a);
    case Op::kClz:
      return bits - std::bit_width(a);
    case Op::kSzext: {
      const auto size = static_cast<uint32_t>(amount(in[1]));
      return size == 0 ? 0 : Extend(a, {step.type.kind, size});
    }
    case Op::kBmsk:
      return Truncate(UINT64_MAX, amount(in[1])) << amount(in[0]);
    case Op::kDp4a: {
      uint64_t sum = in[2];
      for (int i = 0; i < 32; i += 8) {
        sum += Extend(a >> i, {step.type.kind, 8}) * Extend(in[1] >> i, {step.source_type.kind, 8});
      }
      return sum;
    }
    default:
      Lacks(step);
  }
}

}  // namespace

uint64_t FloatBits(double value, Type type) {
  return type.bits == 64 ? std::bit_cast<uint64_t>(value)
                         : std::bit_cast<uint32_t>(static_cast<float>(value));
}

uint64_t Compute(const Step& step, const Values& in) {
  if (step.op == Op::kSelp) return (in[2] & 1) != 0 ? in[0] : in[1];
  if (step.op == Op::kCvt) return Convert(step, in[0]);
  if (step.type.kind == 'f') return ComputeFloat(step, in);
  const Wide a = Number(in[0], step.type);
  const Wide b = Number(in[1], step.type);
  const uint64_t shift = std::min<uint64_t>(Truncate(in[1], 32), 64);
  switch (step.op) {
      // clang-format off
    case Op::kAdd: return step.Has(kSat) ? Saturate(a + b, step.type) : a + b;
    case Op::kSub: return step.Has(kSat) ? Saturate(a - b, step.type) : a - b;
    case Op::kMul: case Op::kMul24: return Multiply(step, in[0], in[1]);
    case Op::kMad: case Op::kMad24: return Multiply(step, in[0], in[1]) + in[2];
    case Op::kMin: return std::min(a, b);
    case Op::kMax: return std::max(a, b);
    case Op::kAbs: return a < 0 ? -a : a;
    case Op::kNeg: return -a;
    case Op::kAnd: return a & b;
    case Op::kOr: return a | b;
    case Op::kXor: return a ^ b;
    case Op::kNot: return ~a;
    case Op::kCnot: return a == 0 ? 1 : 0;
    case Op::kShl: return static_cast<unsigned __int128>(a) << shift;
    case Op::kShr: return a >> shift;
    // clang-format on
    case Op::kDiv:
    case Op::kRem:
      if (b == 0) throw Stop{absl::OutOfRangeError("it divides by zero")};
      return step.op == Op::kDiv ? a / b : a % b;
    case Op::kCvta:
      if (!step.Has(kShared)) return a;
      return step.Has(kTo) ? a - kSharedWindow : a + kSharedWindow;
    case Op::kIsspacep:
      if (Names(*step.text, "global")) return in[0] < kSharedWindow ? 1 : 0;
      return in[0] - (step.Has(kShared) ? kSharedWindow : kStackWindow) < kWindowBytes ? 1 : 0;
    default:
      return ComputeBits(step, in);
  }
}

bool Compare(const Step& step, uint64_t a, uint64_t b) {
  auto outcome = [](auto x, auto y) {
    if (x < y) return 1;
    if (x == y) return 2;
    return x > y ? 4 : 8;
  };
  const Type type = step.source_type;
  return (step.outcomes & (type.kind == 'f' ? outcome(Real(a, type), Real(b, type))
                                            : outcome(Number(a, type), Number(b, type)))) != 0;
}

uint64_t WithCarry(const Step& step, const Values& in, bool& carry) {
  const std::string_view opcode = step.text->opcode;
  const bool multiplies = opcode.starts_with("mad");
  const Wide a = Truncate(multiplies ? Multiply(step, in[0], in[1]) : in[0], step.type.bits);
  const Wide b = Wide{Truncate(multiplies ? in[2] : in[1], step.type.bits)} +
                 (opcode.ends_with('c') && carry ? 1 : 0);
  const Wide result = opcode.starts_with("sub") ? a - b : a + b;
  if (Names(*step.text, "cc")) carry = result >> step.type.bits != 0;
  return result;
}

uint64_t AtomicResult(const Step& step, uint64_t old, uint64_t b, uint64_t c) {
  const ptx::Instruction& text = *step.text;
  const Wide held = Number(old, step.type);
  const Wide given = Number(b, step.type);
  if (Names(text, "exch") || step.type.kind == 'h') return b;
  if (Names(text, "cas")) return held == given ? c : old;
  if (Names(text, "inc")) return held >= given ? 0 : old + 1;
  if (Names(text, "dec")) return held == 0 || held > given ? b : old - 1;
  for (const auto& [name, op] :
       {std::pair("add", Op::kAdd), std::pair("min", Op::kMin), std::pair("max", Op::kMax),
        std::pair("and", Op::kAnd), std::pair("or", Op::kOr), std::pair("xor", Op::kXor)}) {
    if (Names(text, name)) return Compute({.text = &text, .op = op, .type = step.type}, {old, b});
  }
  Lacks(step);
}

}  // namespace racecheck::reference
