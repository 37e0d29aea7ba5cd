// Calls, of functions with PTX and of those that the driver and the device runtime supply.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "ptx/infer/evaluate/walker.h"
#include "ptx/infer/instructions/families.h"

namespace racecheck::footprint {
namespace {

constexpr int kMaxCallDepth = 24;
constexpr Int kHeapOffset = Pow2(31);  // On chip, past all shared memory.

struct RuntimeFunction {
  std::string_view name;
  uint32_t stored_bytes = 0;  // Through its first argument.
};

// None starts any work. cuda_device_runtime_api.h declares those of the device runtime.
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

// Whether it has a %s.
bool PrintsString(std::string_view format) {
  constexpr std::string_view kBetween = "-+ #*.0123456789hl";
  bool in_conversion = false;
  for (const char c : format) {
    if (in_conversion && c == 's') return true;
    in_conversion = in_conversion ? kBetween.find(c) != kBetween.npos : c == '%';
  }
  return false;
}

Expr PointerArgument(Execution& x, size_t position) {
  const std::vector<ptx::Operand>& arguments = x.OperandAt(x.step.has_result + 1).elements;
  if (position >= arguments.size()) return x.algebra.UnknownOf(64, kUnmodelled);
  const ptx::Operand& argument = arguments[position];
  const Expr value =
      argument.kind == OperandKind::kVariable
          ? x.device.private_memory.Read(
                x.threads.state.cells, x.frame.AddressOfVariable(argument.index), sizeof(uint64_t))
          : x.frame.Bits(argument, kU64);
  return value == nullptr ? x.algebra.UnknownOf(64, kUnmodelled) : x.algebra.Truncate(value, 64);
}

// vprintf takes a format and a list of values. Any pointer in the list may be that of a string.
void ReadPrintedStrings(Execution& x) {
  const Expr format = BaseOf(PointerArgument(x, 0));
  const Expr list = BaseOf(PointerArgument(x, 1));
  if (format == nullptr || list == nullptr) return;
  const ptx::Variable* text =
      x.frame.unit()->module->FindVariable(x.algebra.pointer(format->value).variable);
  const std::optional<std::string> known = text ? ptx::InitialBytes(*text) : std::nullopt;
  if (known && !PrintsString(*known)) return;
  for (const auto& [place, cell] : x.threads.state.cells) {
    if (place.first != list->value || cell.value == nullptr || BaseOf(cell.value) == nullptr)
      continue;
    const Expr index = x.algebra.Unknown({0, INT32_MAX}, kLoaded);
    x.Record({.address = x.algebra.Add(x.algebra.Truncate(cell.value, 64), index), .bytes = 1});
  }
}

bool CallRuntime(Execution& x, std::string_view name) {
  const RuntimeFunction* function = FindRuntimeFunction(name);
  if (function == nullptr) return false;
  if (name == "vprintf") ReadPrintedStrings(x);
  if (const uint32_t bytes = function->stored_bytes; bytes != 0) {
    const Expr address = PointerArgument(x, 0);
    x.Record({.mode = Mode::kWrite, .address = address, .bytes = bytes});
    if (address->Has(kLocalAddress)) x.WritePrivate(address, {bytes});
  }
  if (!x.step.has_result) return true;
  for (const ptx::Operand& result : x.OperandAt(0).elements) {
    const Expr value =
        name == "malloc" ? x.algebra.Select(x.algebra.UnknownCondition(kUnmodelled),
                                            x.algebra.Add(x.device.symbols.on_chip(), kHeapOffset),
                                            x.algebra.False())
                         : x.algebra.UnknownOf(32, kUnmodelled);
    if (result.kind != OperandKind::kVariable) {
      x.Assign(result, value);
    } else {
      x.WritePrivate(x.frame.AddressOfVariable(result.index), {name == "malloc" ? 8u : 4u, value});
    }
  }
  return true;
}

// Runs the callee, and joins the threads that return to those that the guard kept out.
std::optional<State> Enter(Execution& x, Frame& callee) {
  Algebra& m = x.algebra;
  const Expr guard = x.threads.guard;
  State& state = x.threads.state;
  State entering = state;
  state.path = m.And(state.path, m.Not(guard));
  entering.path = m.And(entering.path, guard);
  std::optional<State> returned =
      Walker(x.device, callee, x.threads.scope).RunFunction(std::move(entering));
  if (!returned) return returned;
  state.path = m.Or(state.path, returned->path);
  state.waited = m.Choose(guard, returned->waited, state.waited);
  if (guard != m.True()) MergeCells(m, returned->cells, state.cells, m.Not(guard));
  state.cells = std::move(returned->cells);
  const ptx::Function& function = callee.program().function;
  for (uint32_t i = function.result_count; i < function.variables.size(); ++i) {
    if (const Expr dead = callee.variable(i)) EraseCells(state.cells, dead->value, Range::All());
  }
  return returned;
}

// A parameter of the callee shares its place with the caller's variable, so nothing is copied.
void Call(Execution& x) {
  const Step& step = x.step;
  const ptx::Operand& target = x.OperandAt(step.has_result);
  const auto fail = [&](const std::string& reason) {
    x.GiveUp(reason);
    x.threads.state.cells.clear();
    if (step.has_result) x.AssignUnknown(x.OperandAt(0), kLoaded);
  };
  if (target.kind != OperandKind::kSymbol) return fail("it calls a function through a pointer");
  if (CallRuntime(x, target.name)) return;
  const absl::StatusOr<Library::Code> code = x.device.library.Find(target.name, x.frame.unit());
  const std::string call = "it calls " + std::string(target.name);
  if (!code.ok()) return fail(call + ", and " + std::string(code.status().message()));
  if (x.frame.depth() == kMaxCallDepth) return fail(call + " recursively");
  // The end of a recursion.
  if (x.frame.depth() > 4 && !x.device.budget.MayHold(x.threads.Active(x.algebra))) return;

  std::vector<const ptx::Operand*> passed;  // By the callee's variable.
  for (size_t i = 0; i < std::min<size_t>(step.operands.size(), step.has_result + 2); ++i) {
    for (const ptx::Operand& element : step.operands[i].elements) passed.push_back(&element);
  }
  const Program& program = *code->program;
  const ptx::Function& function = program.function;
  if (passed.size() != function.result_count + function.parameter_count || function.is_kernel) {
    return fail(call + " with the wrong arguments");
  }
  Frame callee(x.algebra, x.device.symbols, *code, x.frame.depth() + 1);
  x.algebra.Charge(function.registers.size() / 8);
  for (uint32_t i = 0; i < passed.size(); ++i) {
    const auto in_register = function.passed_in_register.find(i);
    const bool by_place = passed[i]->kind == OperandKind::kVariable;
    if (by_place != (in_register == function.passed_in_register.end())) {
      return fail(call + " with a mix of registers and parameters");
    }
    if (by_place) {
      callee.variable(i) = x.frame.AddressOfVariable(passed[i]->index);
    } else if (i >= function.result_count) {
      callee.held(in_register->second) = callee.IsPredicate(in_register->second)
                                             ? x.frame.Condition(*passed[i])
                                             : x.frame.Bits(*passed[i], {});
    }
  }

  const std::optional<State> returned = Enter(x, callee);
  if (!returned) return;
  const std::vector<uint32_t>& live = program.blocks[program.exit].live;
  for (const auto& [variable, index] : function.passed_in_register) {
    if (variable >= function.result_count) continue;
    const Expr value = returned->registers[std::ranges::find(live, index) - live.begin()];
    if (value == nullptr) {
      x.AssignUnknown(*passed[variable], kUnmodelled);
    } else if (callee.IsPredicate(index)) {
      x.frame.AssignCondition(*passed[variable], value, x.threads.guard);
    } else {
      x.Assign(*passed[variable], value);
    }
  }
}

bool CallsPrintf(const ptx::Instruction& text) {
  return text.operands.size() > 1 && text.operands[1].name == "vprintf";
}

constexpr Meaning kTable[] = {
    {"call", CallsPrintf, Call, Role::kCall},
    {"call", Always, Call, Role::kCall, kHidesSharedStores},
};

}  // namespace

Family Calls() { return kTable; }

bool Prints(const Step& step) { return step.role == Role::kCall && CallsPrintf(step); }

}  // namespace racecheck::footprint
