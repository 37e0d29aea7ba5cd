#include "ptx/execute/program.h"

#include <algorithm>
#include <span>
#include <utility>

#include "ptx/execute/decoder.h"
#include "ptx/execute/instructions/families.h"
#include "ptx/execute/layout.h"

namespace racecheck::execute {
namespace {

DecodeInstruction DecoderOf(std::string_view opcode) {
  for (const auto family : kFamilies) {
    const auto row = std::ranges::find(family(), opcode, &Row::opcode);
    if (row != family().end()) return row->decode;
  }
  return [](Decoder& d) { d.Refuse(); };
}

const Op* Refused(Warp& warp, const Op* op) {
  warp.Fail(Ending::kUnsupported, op->details<std::string>(), op, std::countr_zero(warp.active));
}

// The innermost line that is not in one of the toolkit's headers.
Program::SourceLine LineOf(const ptx::Module& unit, const ptx::Function& function,
                           const ptx::Instruction& instruction) {
  Program::SourceLine line = {"", instruction.line};
  for (int32_t at = instruction.location; at >= 0; at = function.locations[at].inlined_at) {
    const ptx::Location& location = function.locations[at];
    const std::string_view file = unit.FileName(location.file);
    if (file.empty() || location.line == 0) break;
    line = {file, location.line};
    if (file.find("/cuda") == file.npos || file.find("/include/") == file.npos) break;
  }
  return line;
}

Program::SourceLine CallOf(const ptx::Module& unit, const ptx::Function& function,
                           const ptx::Instruction& instruction) {
  if (instruction.location < 0) return {};
  const ptx::Location* location = &function.locations[instruction.location];
  while (location->inlined_at >= 0) location = &function.locations[location->inlined_at];
  return {unit.FileName(location->file), location->line};
}

// Returns false if it is refused.
bool DecodeOne(Decoder& d, const Routine& routine, const ptx::Instruction& instruction) {
  std::vector<Op>& ops = d.program.ops;
  d.Begin(routine, instruction);
  const size_t guard = ops.size();
  const bool is_skipped = instruction.guard >= 0 && instruction.opcode != "bra";
  if (is_skipped) EmitSkip(d);
  const size_t branches = d.branches.size();
  try {
    DecoderOf(instruction.opcode)(d);
    d.End();
  } catch (Refusal& refusal) {
    ops.resize(guard + is_skipped);
    d.branches.resize(branches);
    d.Emit(Refused).more = d.Keep(std::move(refusal.reason));
  }
  if (is_skipped) ops[guard].immediate = ops.size() - guard;
  const ptx::Module& unit = d.code.units()[routine.unit];
  d.program.lines.resize(ops.size(), LineOf(unit, routine.function, instruction));
  d.program.calls.resize(ops.size(), CallOf(unit, routine.function, instruction));
  return ops.size() == guard || ops.back().run != Refused;
}

void ListLoads(const Purposes& purposes, const std::vector<int64_t>& starts, Program& program) {
  const auto ops_of = [&](uint32_t at) {
    return geometry::Range::Sized(starts[at], starts[at + 1] - starts[at]);
  };
  for (const auto& [load, users] : purposes.UsersOfLoads()) {
    Program::Load& listed = program.loads.emplace_back(Program::Load{ops_of(load)});
    for (const uint32_t user : users) listed.users.push_back(ops_of(user));
  }
}

// Returns whether each instruction is done with. One that is refused ends only a launch that
// reaches it, so that stays in its place.
std::vector<bool> DecodeSetUp(Decoder& d, const Routine& routine) {
  std::vector<bool> is_done = routine.registers.is_invariant;
  d.program.set_up = d.program.ops.size();
  for (size_t i = 0; i < is_done.size(); ++i) {
    if (!is_done[i] || DecodeOne(d, routine, routine.function.instructions[i])) continue;
    is_done[i] = false;
    d.program.ops.pop_back();
    d.program.lines.pop_back();
    d.program.calls.pop_back();
  }
  return is_done;
}

void DecodeRoutine(Decoder& d, const Routine& routine) {
  std::vector<Op>& ops = d.program.ops;
  d.purposes.emplace(routine.function);
  const std::vector<bool> is_done = DecodeSetUp(d, routine);
  routine.frame->entry = ops.size();
  d.program.details.push_back(routine.frame);
  std::vector<int64_t>& starts = routine.frame->starts;
  for (size_t i = 0; i < is_done.size(); ++i) {
    starts.push_back(ops.size());
    if (!is_done[i]) DecodeOne(d, routine, routine.function.instructions[i]);
  }
  starts.push_back(ops.size());
  DecodeOne(d, routine, {.mnemonic = "ret", .opcode = "ret"});
  if (routine.function.is_kernel) ListLoads(*d.purposes, starts, d.program);
  for (const size_t branch : std::exchange(d.branches, {})) {
    ops[branch].immediate = starts[ops[branch].immediate] - static_cast<int64_t>(branch);
  }
}

void ListUndefinedRegisters(const Routine& routine, Program& program) {
  std::vector<Register> undefined = routine.registers.undefined;
  undefined.push_back({routine.carry, 1});
  undefined.push_back({routine.frame->allocated, 32});
  for (const auto [slot, lane_bits] : undefined) {
    program.undefined_registers.emplace_back(slot, kLanes * lane_bits / 8);
  }
}

void FindWhatItWrites(const Code& code, const Routine& routine, const PlaceVariable& place,
                      Program& program) {
  WrittenPointers written = FindWrittenPointers(routine.function);
  for (const std::string_view name : written.symbols) {
    const auto own = std::ranges::find(routine.function.variables, name, &ptx::Variable::name);
    const ptx::Variable* variable = own != routine.function.variables.end()
                                        ? &*own
                                        : code.units()[routine.unit].FindVariable(name);
    if (variable == nullptr || variable->space != ptx::Space::kGlobal) continue;
    program.written_variables.push_back(place(routine.unit, *variable));
  }
  written.anything |= program.written.anything;
  program.written = std::move(written);  // The kernel's comes last, and only it has arguments.
}

}  // namespace

Simd BestSimd() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) return Simd::kPortable;
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    return Simd::kAvx512;
  }
  if (__builtin_cpu_supports("avx2")) return Simd::kAvx2;
#endif
  return Simd::kPortable;
}

Result<std::shared_ptr<const Program>> Program::Decode(const Code& code, std::string_view kernel,
                                                       const PlaceVariable& place, Simd simd) {
  const auto program = std::make_shared<Program>();
  Result<Layout> layout = Layout::Of(code, kernel, *program);
  if (!layout.ok()) return layout.error();
  Decoder decoder(code, place, simd, *layout, *program);
  std::vector<const ptx::Function*> functions;
  for (const Routine& routine : layout->routines) {
    DecodeRoutine(decoder, routine);
    ListUndefinedRegisters(routine, *program);
    FindWhatItWrites(code, routine, place, *program);
    functions.push_back(&routine.function);
  }
  program->atomics_steer_accesses = AtomicsSteerAccesses(functions);
  const Routine& entry = layout->routines.back();
  program->entry = entry.frame->entry;
  program->register_bytes = layout->registers.bytes();
  program->required_block = entry.function.required_block;
  program->required_cluster = entry.function.required_cluster;
  program->blocks_are_clusters = entry.function.blocks_are_clusters;
  return std::shared_ptr<const Program>(program);
}

}  // namespace racecheck::execute
