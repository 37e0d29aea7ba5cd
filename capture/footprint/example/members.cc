#include "capture/footprint/example/members.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "ptx/infer/footprint.h"

namespace racecheck::footprint {
namespace {

using Kind = Member::Kind;
using Operand = ptx::Operand;
using Members = std::map<std::pair<uint32_t, uint32_t>, Member>;  // By argument and offset.

std::vector<std::string_view> ParameterTypes(std::string_view signature) {
  std::vector<std::string_view> types;
  if (!signature.ends_with(')')) return types;
  size_t end = signature.size() - 1;
  int depth = 0;
  for (size_t i = end; i-- > 0 && depth >= 0;) {
    const char c = signature[i];
    if (c == ')' || c == '>') ++depth;
    if (c == '(' || c == '<') --depth;
    if (depth < 0 || (depth == 0 && c == ',')) {
      types.insert(types.begin(), signature.substr(i + 1, end - i - 1));
      end = i;
    }
  }
  return types;
}

std::optional<Kind> KindOfType(std::string_view type) {
  if (type.ends_with('*') || type.ends_with("restrict")) return Kind::kPointer;
  if (type.ends_with("float") || type.ends_with("double")) return Kind::kFloat;
  if (type.ends_with("long")) return Kind::kInteger;
  return std::nullopt;
}

bool IsOneOf(std::string_view opcode, std::initializer_list<std::string_view> opcodes) {
  return std::ranges::count(opcodes, opcode) != 0;
}

// The registers that are never made an address, and go into a product, quotient, shift or ordering.
std::set<uint32_t> Numbers(const ptx::Function& code) {
  std::set<uint32_t> numbers;
  std::set<uint32_t> addresses;
  // Backwards, so that a sum's use is known before its terms are met.
  for (auto step = code.instructions.rbegin(); step != code.instructions.rend(); ++step) {
    const std::string_view opcode = step->opcode;
    const std::vector<Operand>& operands = step->operands;
    if (operands.size() < 2) continue;
    const bool arithmetic =
        IsOneOf(opcode, {"mul", "mad", "div", "rem", "shl", "shr", "cvt", "neg", "min", "max"}) ||
        (opcode == "setp" && !step->HasAny(ptx::Modifier::kEq, ptx::Modifier::kNe));
    const bool passes_on = IsOneOf(opcode, {"add", "sub", "mov", "selp", "mad"}) &&
                           numbers.contains(operands[0].index) &&
                           !addresses.contains(operands[0].index);
    for (size_t i = 1; i < operands.size(); ++i) {
      if (operands[i].kind != Operand::Kind::kRegister) continue;
      if (opcode == "cvta") addresses.insert(operands[i].index);
      if (passes_on || (arithmetic && i < 3)) numbers.insert(operands[i].index);
    }
  }
  std::erase_if(numbers, [&](uint32_t index) { return addresses.contains(index); });
  return numbers;
}

Members LoadedMembers(const ptx::Function& code) {
  const std::set<uint32_t> numbers = Numbers(code);
  Members members;
  for (const ptx::Instruction& load : code.instructions) {
    if (load.opcode != "ld" || load.operands.size() < 2 || load.operands[1].elements.empty())
      continue;
    const Operand& base = load.operands[1].elements[0];
    if (base.kind != Operand::Kind::kVariable || base.index >= code.parameter_count) continue;
    const uint32_t size = load.type.bits / 8;
    if (size == 0 || size > sizeof(uint64_t)) continue;
    const Operand& target = load.operands[0];
    auto offset = static_cast<uint32_t>(base.value + load.operands[1].value);
    for (const Operand& result :
         target.elements.empty() ? std::span(&target, 1) : std::span(target.elements)) {
      Kind kind = size == 8 && !numbers.contains(result.index) ? Kind::kPointer : Kind::kInteger;
      if (load.type.is_f32_or_f64()) kind = Kind::kFloat;
      members.try_emplace({base.index, offset}, Member{base.index, offset, size, kind});
      offset += size;
    }
  }
  return members;
}

// For bytes that no instruction names: the widest that fits, and a pointer if it can be one.
Member Filler(uint32_t argument, uint32_t offset, uint32_t room, uint64_t alignment) {
  uint32_t size = alignment >= 8 ? 8 : 4;
  while (size > 1 && (size > room || offset % size != 0)) size /= 2;
  return {argument, offset, size, size == 8 ? Kind::kPointer : Kind::kInteger};
}

}  // namespace

std::vector<Member> GuessMembers(std::string_view signature, const image::Parameters& parameters,
                                 const ptx::Function* code) {
  constexpr uint64_t kTensorMapAlignment = 64;
  if (code != nullptr && code->parameter_count != parameters.size()) code = nullptr;
  const Members loaded = code != nullptr ? LoadedMembers(*code) : Members();
  const std::vector<std::string_view> types = ParameterTypes(signature);
  std::vector<Member> members;
  for (uint32_t i = 0; i < parameters.size(); ++i) {
    const uint32_t size = parameters[i].size;
    const uint64_t alignment = code != nullptr ? code->variables[i].alignment : 8;
    const std::optional<Kind> declared =
        types.size() == parameters.size() ? KindOfType(types[i]) : std::nullopt;
    if (declared && (size == 8 || (size == 4 && declared == Kind::kFloat))) {
      members.push_back({i, 0, size, *declared});
      continue;
    }
    if (size == kTensorMapBytes && alignment >= kTensorMapAlignment) {
      members.push_back({i, 0, size, Kind::kTensorMap});
      continue;
    }
    for (uint32_t offset = 0; offset < size; offset += members.back().size) {
      const auto next = loaded.lower_bound({i, offset});
      const bool ahead = next != loaded.end() && next->second.argument == i &&
                         uint64_t{next->second.offset} + next->second.size <= size;
      const uint32_t room = (ahead ? next->second.offset : size) - offset;
      members.push_back(room == 0 ? next->second : Filler(i, offset, room, alignment));
    }
  }
  return members;
}

}  // namespace racecheck::footprint
