#include "capture/footprint/example/example.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/status.h"

namespace racecheck::footprint {
namespace {

using Kind = Member::Kind;

// The address space is cut into slots. A pointer is in the middle of its own, so that indices
// below zero stay inside too.
constexpr uint64_t kSlotBytes = uint64_t{1} << 40;
constexpr uint64_t kFirstPointerSlot = 33;  // Two likely integers side by side stay below it.
constexpr uint64_t kFirstVariableSlot = uint64_t{1} << 20;

std::optional<uint64_t> IntegerBits(const std::string& text, uint32_t size) {
  uint64_t positive = 0;
  int64_t negative = 0;
  const uint64_t largest = size == 8 ? UINT64_MAX : (uint64_t{1} << 8 * size) - 1;
  if (text.starts_with("0x") ? absl::SimpleHexAtoi(text, &positive)
                             : absl::SimpleAtoi(text, &positive)) {
    return positive <= largest ? std::optional(positive) : std::nullopt;
  }
  if (!absl::SimpleAtoi(text, &negative) || ~static_cast<uint64_t>(negative) > largest / 2)
    return {};
  return negative;
}

std::optional<uint64_t> FloatBits(const std::string& text, uint32_t size) {
  double value = 0;
  if (size < 4 || !absl::SimpleAtod(text, &value)) return std::nullopt;
  return size == 8 ? std::bit_cast<uint64_t>(value)
                   : std::bit_cast<uint32_t>(static_cast<float>(value));
}

}  // namespace

absl::StatusOr<Setting> Setting::Parse(std::string_view text) {
  const size_t equals = text.find('=');
  RuleText name(text.substr(0, equals));
  ASSIGN_OR_RETURN(const Field field, Field::Parse(name));
  if (equals == std::string_view::npos || !name.Peek().empty()) {
    return InvalidInput("expected an argument, `=` and a value, as in arg3=100");
  }
  return Setting{field, std::string(text.substr(equals + 1))};
}

Example::Example(const std::vector<Member>& members, const image::Symbols& symbols)
    : symbols_(symbols) {
  for (const Member& member : members) {
    arguments_.resize(member.argument + 1);
    arguments_.back().resize(member.offset + member.size);
  }
  values_.reserve(members.size());
  for (const Member& member : members) {
    Field field = {member.argument, member.offset};
    if (member.size != arguments_[member.argument].size()) field.size = member.size;
    Value& value = values_.emplace_back(Value{member, field.Name()});
    std::string usual = "pointer";
    if (member.kind == Kind::kFloat) usual = "1.0";
    if (member.kind == Kind::kInteger) usual = std::to_string(member.size == 1 ? 1 : kUsualInteger);
    Assign(value, usual).IgnoreError();
  }
}

absl::Status Example::Assign(Value& value, const std::string& text) {
  const Member& member = value.member;
  const bool is_address = text == "pointer" && member.size >= sizeof(uint64_t);
  std::optional<uint64_t> bits;
  if (is_address) {
    bits = (kFirstPointerSlot + (&value - values_.data())) * kSlotBytes + kSlotBytes / 2;
  } else if (text == "null") {
    bits = 0;
  } else if (member.kind == Kind::kFloat || text.find('.') != std::string::npos) {
    bits = FloatBits(text, member.size);
  } else {
    bits = IntegerBits(text, std::min(member.size, 8U));
  }
  if (!bits) {
    return InvalidInput("`", text, "` is no value for the ", member.size, " bytes of ", value.name);
  }
  value.address = is_address ? *bits : 0;
  value.text = is_address ? "" : text;
  std::memcpy(&arguments_[member.argument][member.offset], &*bits, std::min(member.size, 8U));
  return absl::OkStatus();
}

absl::Status Example::Set(const Setting& setting) {
  const Field& field = setting.field;
  ASSIGN_OR_RETURN(const std::string_view bytes, field.BytesIn({.arguments = arguments()}));
  std::string names;
  for (Value& value : values_) {
    const Member& member = value.member;
    if (member.argument != field.argument) continue;
    if (member.offset == field.offset && member.size == bytes.size()) {
      return Assign(value, setting.value);
    }
    absl::StrAppend(&names, " ", value.name);
  }
  return InvalidInput(field.Name(), " is not one of its members:", names);
}

std::optional<Allocation> Example::AllocationAt(uint64_t address) const {
  const uint64_t slot = address / kSlotBytes;
  if (const uint64_t i = slot - kFirstPointerSlot; i < values_.size() && values_[i].address != 0) {
    return Allocation{slot * kSlotBytes, kSlotBytes};
  }
  for (const auto& [name, variable] : variables_) {
    if (address - variable.address < variable.size) return variable;
  }
  return std::nullopt;
}

std::optional<Allocation> Example::Variable(std::string_view name) const {
  const auto bytes = symbols_.variable_bytes.find(name);
  if (bytes == symbols_.variable_bytes.end()) return std::nullopt;
  const Allocation next = {(kFirstVariableSlot + variables_.size()) * kSlotBytes,
                           std::min(bytes->second, kSlotBytes)};
  return variables_.try_emplace(std::string(name), next).first->second;
}

std::optional<TensorMap> Example::FindTensorMap(std::string_view descriptor) const {
  uint64_t address = 0;
  std::memcpy(&address, descriptor.data(), sizeof address);
  const uint64_t i = address / kSlotBytes - kFirstPointerSlot;
  if (i >= values_.size() || values_[i].member.kind != Kind::kTensorMap) return std::nullopt;
  return TensorMap{.address = address - kSlotBytes / 2, .element_bytes = 1, .sizes = {kSlotBytes}};
}

}  // namespace racecheck::footprint
