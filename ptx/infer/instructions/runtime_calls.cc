// The functions that the driver and the device runtime supply, and that start no work.
#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "ptx/infer/evaluate/evaluator.h"

namespace racecheck::footprint {
namespace {

using OperandKind = ptx::Operand::Kind;

constexpr Int kHeapOffset = Pow2(31);  // On chip, past all shared memory.

struct RuntimeFunction {
  std::string_view name;
  uint32_t stored_bytes = 0;  // Through its first argument.
};

// cuda_device_runtime_api.h declares those of the device runtime.
constexpr RuntimeFunction kRuntimeFunctions[] = {
    {"vprintf"},
    {"malloc"},
    {"free"},
    {"cudaGraphSetConditional"},
    {"cudaGetLastError"},
    {"cudaPeekAtLastError"},
    {"cudaGetErrorName"},
    {"cudaGetErrorString"},
    {"cudaGetDevice", 4},
    {"cudaGetDeviceCount", 4},
    {"cudaRuntimeGetVersion", 4},
    {"cudaDeviceGetAttribute", 4},
    {"cudaDeviceGetCacheConfig", 4},
    {"cudaDeviceGetSharedMemConfig", 4},
    {"cudaDeviceGetLimit", 8},
    {"cudaOccupancyMaxActiveBlocksPerMultiprocessor", 4},
    {"cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags", 4},
};

// Since CUDA 12, the header turns cudaGetDevice into __cudaCDP2GetDevice.
const RuntimeFunction* FindRuntimeFunction(std::string_view symbol) {
  constexpr std::string_view kPrefix = "__cudaCDP2";
  std::string name(symbol);
  if (name.starts_with(kPrefix)) name.replace(0, kPrefix.size(), "cuda");
  const auto* found = std::ranges::find(kRuntimeFunctions, name, &RuntimeFunction::name);
  return found == std::end(kRuntimeFunctions) ? nullptr : found;
}

// Whether a format has a %s. `initializer` lists its characters as numbers.
bool PrintsString(std::string_view initializer) {
  constexpr std::string_view kBetween = "-+ #*.0123456789hl";
  const std::string numbers(initializer);
  bool in_conversion = false;
  for (const absl::string_view word : absl::StrSplit(numbers, absl::ByAnyChar("{,}"))) {
    int character = 0;
    if (!absl::SimpleAtoi(word, &character)) continue;
    if (in_conversion && character == 's') return true;
    in_conversion = in_conversion ? kBetween.find(character) != kBetween.npos : character == '%';
  }
  return false;
}

}  // namespace

Expr Evaluator::PointerArgument(const Step& step, size_t position) {
  const std::vector<ptx::Operand>& arguments = OperandAt(step, step.has_result + 1).elements;
  if (position >= arguments.size()) return UnknownOf(64, kUnmodelled);
  const ptx::Operand& argument = arguments[position];
  const Expr value = argument.kind == OperandKind::kVariable
                         ? ReadPrivate(AddressOfVariable(argument.index), sizeof(uint64_t))
                         : Bits(argument, {Type::Class::kUnsigned, 64});
  return value == nullptr ? UnknownOf(64, kUnmodelled) : algebra_.Truncate(value, 64);
}

// vprintf takes a format and a list of values. Any pointer in the list may be that of a string.
void Evaluator::ReadPrintedStrings(const Step& step) {
  const Expr format = BaseOf(PointerArgument(step, 0));
  const Expr list = BaseOf(PointerArgument(step, 1));
  if (format == nullptr || list == nullptr) return;
  const ptx::Variable* text =
      frame_->code.unit->module->FindVariable(algebra_.pointer(format->value).variable);
  if (text != nullptr && !PrintsString(text->initializer)) return;
  for (const auto& [place, cell] : state_.cells) {
    if (place.first != list->value || cell.value == nullptr || BaseOf(cell.value) == nullptr)
      continue;
    const Expr index = algebra_.Unknown({0, INT32_MAX}, kLoaded);
    Record({.address = algebra_.Add(algebra_.Truncate(cell.value, 64), index), .bytes = 1},
           algebra_.True());
  }
}

bool Evaluator::CallRuntime(const Step& step, std::string_view name) {
  const RuntimeFunction* function = FindRuntimeFunction(name);
  if (function == nullptr) return false;
  if (name == "vprintf") ReadPrintedStrings(step);
  if (const uint32_t bytes = function->stored_bytes; bytes != 0) {
    const Expr address = PointerArgument(step, 0);
    Record({.mode = Mode::kWrite, .address = address, .bytes = bytes}, algebra_.True());
    if (address->Has(kLocalAddress)) WritePrivate(address, {bytes});
  }
  if (!step.has_result) return true;
  for (const ptx::Operand& result : OperandAt(step, 0).elements) {
    const Expr value = name == "malloc"
                           ? algebra_.Select(algebra_.UnknownCondition(kUnmodelled),
                                             algebra_.Add(on_chip_, kHeapOffset), algebra_.False())
                           : UnknownOf(32, kUnmodelled);
    if (result.kind != OperandKind::kVariable) {
      Assign(result, value);
    } else {
      WritePrivate(AddressOfVariable(result.index), {name == "malloc" ? 8u : 4u, value});
    }
  }
  return true;
}

}  // namespace racecheck::footprint
