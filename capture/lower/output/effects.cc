#include "capture/lower/output/effects.h"

#include "capture/log/reader.h"

namespace racecheck::lower {
namespace {

// It takes its rows from `rest`.
void EncodeValue(const log::Value& value, std::string_view& rest, capture::Payload& out) {
  enum : uint32_t { kWritten = 1, kSize, kDigest, kOnHost, kApproximate, kRow };
  enum : uint32_t { kRequest = 1, kRowDigest, kRowSize };
  out.Number(kWritten, (value.flags & log::Value::kWritten) != 0);
  out.Number(kSize, value.size);
  out.Fixed64(kDigest, value.digest);
  out.Number(kOnHost, (value.flags & log::Value::kOnHost) != 0);
  out.Number(kApproximate, (value.flags & log::Value::kApproximate) != 0);
  for (const log::Value::Row& row : log::Take<log::Value::Row>(rest, value.rows)) {
    out.Nested(kRow, [&] {
      out.Number(kRequest, row.request);
      out.Fixed64(kRowDigest, row.digest);
      out.Number(kRowSize, row.size);
    });
  }
}

}  // namespace

void EncodeEffect(const Effect& effect, capture::Payload& out) {
  enum : uint32_t { kKind = 1, kHashed, kValue, kTakesTickets, kSumsFloats };
  out.Number(kKind, effect.kind);
  out.Number(kHashed, (effect.flags & log::Execution::kHashed) != 0);
  for (std::string_view rest = effect.values; rest.size() >= sizeof(log::Value);) {
    const log::Value value = log::Take<log::Value>(rest, 1).front();
    out.Nested(kValue, [&] { EncodeValue(value, rest, out); });
  }
  out.Number(kTakesTickets, (effect.flags & log::Execution::kTakesTickets) != 0);
  out.Number(kSumsFloats, (effect.flags & log::Execution::kSumsFloats) != 0);
}

}  // namespace racecheck::lower
