#include "trace/open/binary_source.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <protozero/types.hpp>
#include <protozero/varint.hpp>
#include <string>
#include <utility>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/wire_format.h"
#include "trace/limits.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

using WireType = protozero::pbf_wire_type;

constexpr size_t kMaxPrefixBytes = size_t{2} * protozero::max_varint_length;
constexpr uint64_t kMaxFieldNumber = (uint64_t{1} << 29) - 1;

constexpr bool IsTraceField(uint32_t number) {
  return (number >= v1::Trace::kHeaderFieldNumber && number <= v1::Trace::kHazardFieldNumber) ||
         number == v1::Trace::kFooterFieldNumber;
}

// What comes before a field's payload. The payload of a varint field is the varint's bytes.
struct Prefix {
  enum class State : uint8_t { kWhole, kShort, kMalformed };

  State state = State::kShort;
  uint32_t number = 0;  // Known, with `type`, once the tag is whole.
  WireType type = WireType::unknown;
  size_t size = 0;
  uint64_t payload_size = 0;
};

Prefix ParsePrefix(std::string_view bytes) {
  Prefix prefix;
  const char* at = bytes.data();
  const char* const end = at + bytes.size();
  // Files and their first bytes often end so, and a process's first exception takes milliseconds.
  const auto is_cut = [&] {
    return end - at < protozero::max_varint_length &&
           std::all_of(at, end, [](char byte) { return (byte & 0x80) != 0; });
  };
  if (is_cut()) return prefix;
  prefix.state = Prefix::State::kMalformed;
  try {
    const uint64_t tag = protozero::decode_varint(&at, end);
    if (tag >> 3 == 0 || tag >> 3 > kMaxFieldNumber) return prefix;
    prefix.number = tag >> 3;
    prefix.type = static_cast<WireType>(tag & 7);
    if ((prefix.type == WireType::length_delimited || prefix.type == WireType::varint) &&
        is_cut()) {
      prefix.state = Prefix::State::kShort;
      return prefix;
    }
    if (prefix.type == WireType::length_delimited) {
      prefix.payload_size = protozero::decode_varint(&at, end);
    } else if (prefix.type == WireType::varint) {
      const char* value_end = at;
      protozero::skip_varint(&value_end, end);
      prefix.payload_size = value_end - at;
    } else if (prefix.type == WireType::fixed64 || prefix.type == WireType::fixed32) {
      prefix.payload_size = prefix.type == WireType::fixed64 ? 8 : 4;
    } else {
      return prefix;
    }
    prefix.size = at - bytes.data();
    prefix.state = Prefix::State::kWhole;
  } catch (const protozero::varint_too_long_exception&) {
    prefix.state = Prefix::State::kMalformed;
  }
  return prefix;
}

// Whether `bytes` can begin a message of `size` bytes that has only known fields.
bool BeginsMessage(const google::protobuf::Descriptor& type, std::string_view bytes,
                   uint64_t size) {
  while (!bytes.empty()) {
    const Prefix prefix = ParsePrefix(bytes);
    if (prefix.state == Prefix::State::kMalformed) return false;
    if (prefix.number == 0) return true;
    const auto* field = type.FindFieldByNumber(static_cast<int>(prefix.number));
    if (field == nullptr) return false;
    const auto expected = google::protobuf::internal::WireFormat::WireTypeForField(field);
    if (prefix.type != static_cast<WireType>(expected) && !field->is_packable()) return false;
    if (prefix.state == Prefix::State::kShort) return true;
    if (prefix.size > size || prefix.payload_size > size - prefix.size) return false;
    size -= prefix.size + prefix.payload_size;
    bytes.remove_prefix(std::min<uint64_t>(bytes.size(), prefix.size + prefix.payload_size));
  }
  return true;
}

// Whether `bytes` end inside a field of a Trace and are, so far, just what the schema allows.
// This is what tells a file that was cut in its first field from garbage.
bool IsUnfinishedField(std::string_view bytes) {
  const Prefix prefix = ParsePrefix(bytes);
  if (prefix.state == Prefix::State::kMalformed || !IsTraceField(prefix.number) ||
      prefix.type != WireType::length_delimited) {
    return false;
  }
  if (prefix.state == Prefix::State::kShort) return true;
  bytes.remove_prefix(prefix.size);
  const auto* field = v1::Trace::descriptor()->FindFieldByNumber(static_cast<int>(prefix.number));
  return bytes.size() < prefix.payload_size &&
         BeginsMessage(*field->message_type(), bytes, prefix.payload_size);
}

// Whether `tail` ends with a whole footer field that has a checksum.
bool EndsWithFooter(std::string_view tail) {
  for (; tail.size() > 2; tail.remove_prefix(1)) {
    const Prefix prefix = ParsePrefix(tail);
    if (prefix.state != Prefix::State::kWhole || prefix.number != v1::Trace::kFooterFieldNumber ||
        prefix.type != WireType::length_delimited ||
        prefix.payload_size != tail.size() - prefix.size) {
      continue;
    }
    v1::Footer footer;
    if (footer.ParseFromString(std::string(tail.substr(prefix.size))) && footer.has_checksum()) {
      return true;
    }
  }
  return false;
}

class Binary final : public FieldSource {
 public:
  explicit Binary(std::unique_ptr<ByteWindow> window)
      : window_(std::move(window)),
        supply_(window_->is_growing() ? Supply::kFlowing : Supply::kWhole) {}

  // Nearly every field is a short op that the window already holds.
  [[gnu::flatten]] bool Next(Field& field) override {
    constexpr uint32_t kOp = v1::Trace::kOpFieldNumber;
    const std::string_view bytes = window_->bytes();
    if (bytes.size() < 2 + INT8_MAX || static_cast<int8_t>(bytes[1]) < 0 || done_ ||
        static_cast<uint8_t>(bytes[0]) !=
            protozero::tag_and_type(kOp, WireType::length_delimited)) {
      return NextOfAnyKind(field);
    }
    const std::string_view payload(bytes.data() + 2, static_cast<uint8_t>(bytes[1]));
    const uint64_t index = counts_[kOp]++;
    field = {kOp, index, payload, window_->offset()};
    window_->Consume(2 + payload.size());
    recognized_ = true;
    Sum(kOp, index, payload);
    return true;
  }

  absl::Status status() const override { return status_; }
  Supply supply() const override { return supply_; }
  bool ended_early() const override { return ended_early_; }

  std::string Describe(uint64_t place) const override {
    return absl::StrCat(window_->compressed() ? "decompressed byte " : "byte ", place);
  }

 private:
  [[gnu::noinline]] bool NextOfAnyKind(Field& field) {
    if (supply_ == Supply::kStarved) supply_ = Supply::kFlowing;
    while (!done_) {
      window_->Fill(kMaxPrefixBytes);
      const Prefix prefix = ParsePrefix(window_->bytes());
      const bool known = IsTraceField(prefix.number);
      if (prefix.state == Prefix::State::kMalformed ||
          (known && prefix.type != WireType::length_delimited)) {
        return FailHere("these bytes are not a field of a trace");
      }
      if (prefix.payload_size > kMaxRecordBytes) {
        return FailHere(absl::StrCat("a record of ", prefix.payload_size,
                                     " bytes is past the limit of ", kMaxRecordBytes >> 20,
                                     " MiB"));
      }
      if (prefix.state == Prefix::State::kShort ||
          !window_->Fill(prefix.size + prefix.payload_size)) {
        return Finish();
      }
      field.number = prefix.number;
      field.index = known ? counts_[prefix.number]++ : unknown_counts_[prefix.number]++;
      field.payload = {window_->bytes().data() + prefix.size, prefix.payload_size};
      field.place = window_->offset();
      if (field.number != v1::Trace::kFooterFieldNumber) {
        Sum(field.number, field.index, field.payload);
      } else if (!ReadFooter(field.payload)) {
        return FailHere("the footer is malformed");
      }
      window_->Consume(prefix.size + prefix.payload_size);
      if (known) {
        recognized_ = true;
        return true;
      }
    }
    return false;
  }

  void Sum(uint32_t number, uint64_t index, std::string_view payload) {
    sum_ += XXH3_64bits_withSeed(payload.data(), payload.size(), (uint64_t{number} << 56) + index);
    recent_sums_[summed_++ % recent_sums_.size()] = sum_;
  }

  bool ReadFooter(std::string_view payload) {
    v1::Footer footer;
    if (!footer.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) return false;
    if (footer.has_checksum()) checksum_ = footer.checksum();
    return true;
  }

  // A flipped bit in a length, or in the footer's own tags, hides the checksum and would pass for
  // a cut. But a file that was really cut ends with neither a footer nor the sum of its fields.
  bool FooterWasLost() const {
    const std::string_view tail = window_->Tail();
    if (tail.size() < sizeof(uint64_t)) return false;
    uint64_t last = 0;
    std::memcpy(&last, tail.data() + tail.size() - sizeof last, sizeof last);
    return EndsWithFooter(tail) || (last != 0 && std::ranges::count(recent_sums_, last) > 0);
  }

  bool Finish() {
    if (!window_->status().ok()) return Fail(window_->status());
    if (window_->is_growing() && counts_[v1::Trace::kFooterFieldNumber] == 0) {
      supply_ = Supply::kStarved;
      return false;
    }
    const std::string_view rest = window_->bytes();
    const bool empty = window_->offset() == 0 && rest.empty();
    if (!recognized_ && !empty && !IsUnfinishedField(rest)) return FailHere("");
    if (checksum_.has_value() && *checksum_ != sum_) {
      return Fail(absl::DataLossError("the footer's checksum is wrong: the file is damaged"));
    }
    if (!checksum_.has_value() && FooterWasLost()) {
      return FailHere("the fields do not lead up to the footer's checksum: the file is damaged");
    }
    if (checksum_.has_value() && !rest.empty()) return FailHere("stray bytes follow the footer");
    ended_early_ = !recognized_ || !rest.empty() || window_->ended_inside_frame();
    done_ = true;
    return false;
  }

  bool FailHere(const std::string& cause) {
    return Fail(absl::InvalidArgumentError(
        recognized_ ? absl::StrCat(Describe(window_->offset()), ": ", cause)
                    : "not a racecheck trace (binary or text format, plain, zstd or gzip)"));
  }

  bool Fail(absl::Status status) {
    status_ = std::move(status);
    done_ = true;
    return false;
  }

  std::unique_ptr<ByteWindow> window_;
  Supply supply_;
  std::array<uint64_t, v1::Trace::kFooterFieldNumber + 1> counts_{};
  absl::flat_hash_map<uint32_t, uint64_t> unknown_counts_;
  uint64_t sum_ = 0;
  uint64_t summed_ = 0;
  std::array<uint64_t, 16> recent_sums_{};  // More than the fields that a footer can split into.
  std::optional<uint64_t> checksum_;
  bool recognized_ = false;  // A known field has been read.
  bool done_ = false;
  bool ended_early_ = false;
  absl::Status status_;
};

}  // namespace

bool BeginsAsTrace(std::string_view bytes) {
  while (!IsUnfinishedField(bytes)) {
    const Prefix prefix = ParsePrefix(bytes);
    if (prefix.state != Prefix::State::kWhole || !IsTraceField(prefix.number) ||
        prefix.type != WireType::length_delimited ||
        prefix.payload_size > bytes.size() - prefix.size) {
      return false;
    }
    const auto* field = v1::Trace::descriptor()->FindFieldByNumber(static_cast<int>(prefix.number));
    const std::string_view payload = bytes.substr(prefix.size, prefix.payload_size);
    if (!BeginsMessage(*field->message_type(), payload, payload.size())) return false;
    bytes.remove_prefix(prefix.size + payload.size());
    if (bytes.empty()) break;
  }
  return true;
}

std::unique_ptr<FieldSource> BinarySource(std::unique_ptr<ByteWindow> window) {
  return std::make_unique<Binary>(std::move(window));
}

}  // namespace racecheck::trace
