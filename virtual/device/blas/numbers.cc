#include "virtual/device/blas/numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "ptx/execute/floats.h"

namespace racecheck::virtual_gpu {
namespace {

using api::Number;

template <typename Stored, typename Real, typename Convert>
void Read(const Line& from, Real* to, Convert convert) {
  const auto read = [=, count = from.count, start = from.address](std::int64_t step_bytes) {
    for (std::int64_t i = 0; i < count; ++i) {
      Stored stored;
      std::memcpy(&stored, reinterpret_cast<const char*>(start) + i * step_bytes, sizeof stored);
      to[i] = static_cast<Real>(convert(stored));
    }
  };
  // The loop is vectorised only if its step is a constant.
  if (from.step_bytes == sizeof(Stored)) return read(sizeof(Stored));
  read(from.step_bytes);
}

template <typename Stored, typename Real, typename Convert>
void Write(const Real* from, const Line& to, Convert convert) {
  const auto write = [=, count = to.count, start = to.address](std::int64_t step_bytes) {
    for (std::int64_t i = 0; i < count; ++i) {
      const auto stored = static_cast<Stored>(convert(from[i]));
      std::memcpy(reinterpret_cast<char*>(start) + i * step_bytes, &stored, sizeof stored);
    }
  };
  if (to.step_bytes == sizeof(Stored)) return write(sizeof(Stored));
  write(to.step_bytes);
}

template <const execute::FloatFormat& kFormat>
auto FromByte() {
  static const std::array<float, 256> values = [] {
    std::array<float, 256> all;
    for (std::size_t bits = 0; bits < all.size(); ++bits) {
      all[bits] = static_cast<float>(execute::ValueOf(bits, kFormat));
    }
    return all;
  }();
  return [](std::uint8_t bits) { return values[bits]; };
}

auto ToByte(execute::FloatFormat format) {
  return [format](double value) {
    return execute::Encode(value, format, execute::Rounding::kNearestEven, /*saturates=*/true);
  };
}

auto ToWhole(double least = -0x1p62, double most = 0x1p62) {
  return [=](double value) {
    return static_cast<std::int64_t>(std::isnan(value) ? 0
                                                       : std::rint(std::clamp(value, least, most)));
  };
}

}  // namespace

template <typename Real>
void Widen(const Line& from, Real* to) {
  const auto same = [](auto value) { return value; };
  switch (from.type) {
      // clang-format off
    case Number::kI8:   return Read<std::int8_t>(from, to, same);
    case Number::kU8:   return Read<std::uint8_t>(from, to, same);
    case Number::kI32:  return Read<std::int32_t>(from, to, same);
    case Number::kU32:  return Read<std::uint32_t>(from, to, same);
    case Number::kI64:  return Read<std::int64_t>(from, to, same);
    case Number::kU64:  return Read<std::uint64_t>(from, to, same);
    case Number::kF32:  return Read<float>(from, to, same);
    case Number::kF64:  return Read<double>(from, to, same);
    case Number::kE4m3: return Read<std::uint8_t>(from, to, FromByte<execute::kE4m3>());
    case Number::kE5m2: return Read<std::uint8_t>(from, to, FromByte<execute::kE5m2>());
      // clang-format on
    case Number::kF16:
      return Read<std::uint16_t>(from, to, [](auto bits) { return execute::FromF16(bits); });
    case Number::kBf16:
      return Read<std::uint16_t>(from, to, [](auto bits) { return execute::FromBf16(bits); });
  }
}

template <typename Real>
void Narrow(const Real* from, const Line& to) {
  switch (to.type) {
    case Number::kI8:
      return Write<std::int8_t>(from, to, ToWhole(INT8_MIN, INT8_MAX));
    case Number::kU8:
      return Write<std::uint8_t>(from, to, ToWhole(0, UINT8_MAX));
    case Number::kI32:
    case Number::kU32:
      return Write<std::uint32_t>(from, to, ToWhole());
    case Number::kI64:
    case Number::kU64:
      return Write<std::uint64_t>(from, to, ToWhole());
    case Number::kF16:
      return Write<std::uint16_t>(from, to, [](float value) { return execute::ToF16(value); });
    case Number::kBf16:
      return Write<std::uint16_t>(from, to, [](float value) { return execute::ToBf16(value); });
    case Number::kF32:
      return Write<float>(from, to, [](float value) { return execute::Canonical(value); });
    case Number::kF64:
      return Write<double>(from, to, [](double value) { return execute::Canonical(value); });
    case Number::kE4m3:
      return Write<std::uint8_t>(from, to, ToByte(execute::kE4m3));
    case Number::kE5m2:
      return Write<std::uint8_t>(from, to, ToByte(execute::kE5m2));
  }
}

template void Widen(const Line&, float*);
template void Widen(const Line&, double*);
template void Narrow(const float*, const Line&);
template void Narrow(const double*, const Line&);

}  // namespace racecheck::virtual_gpu
