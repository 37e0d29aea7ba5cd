// Calls and returns, and what a function allocates on the stack.
//
// Each thread has a stack of its own, so lanes may be in different calls of one function and still
// run together. An entry holds the caller's registers if they must be saved, then where its frame
// starts, and then the number of the call's op.
#include <algorithm>
#include <cstring>
#include <ranges>

#include "ptx/execute/instructions/families.h"

namespace racecheck::execute {
namespace {

using Kind = ptx::Operand::Kind;

struct Call {
  const Frame* caller;
  std::vector<const Frame*> callees;  // For a call through a pointer, all that it may name.
  std::vector<Frame::Bytes> results;
  std::vector<Frame::Bytes> arguments;
};

bool HaveSameSizes(const std::vector<Frame::Bytes>& a, const std::vector<Frame::Bytes>& b) {
  return std::ranges::equal(a, b, {}, &Frame::Bytes::size, &Frame::Bytes::size);
}

void CopyEach(std::byte* to_frame, const std::vector<Frame::Bytes>& to, const std::byte* from_frame,
              const std::vector<Frame::Bytes>& from) {
  for (size_t i = 0; i < to.size(); ++i) {
    std::memcpy(to_frame + to[i].offset, from_frame + from[i].offset, to[i].size);
  }
}

void Save(const Warp& warp, Register saved, int lane, std::vector<uint64_t>& stack) {
  if (saved.lane_bits == 1) stack.push_back(warp.Predicate(saved.slot) >> lane & 1);
  if (saved.lane_bits == 32) stack.push_back(warp.At<uint32_t>(saved.slot)[lane]);
  if (saved.lane_bits >= 64) stack.push_back(warp.At<uint64_t>(saved.slot)[lane]);
  if (saved.lane_bits == 128) Save(warp, {UpperHalf(saved.slot), 64}, lane, stack);
}

uint64_t Pop(std::vector<uint64_t>& stack) {
  const uint64_t top = stack.back();
  stack.pop_back();
  return top;
}

void Restore(Warp& warp, Register saved, int lane, std::vector<uint64_t>& stack) {
  if (saved.lane_bits == 128) Restore(warp, {UpperHalf(saved.slot), 64}, lane, stack);
  if (saved.lane_bits >= 64) warp.At<uint64_t>(saved.slot)[lane] = Pop(stack);
  if (saved.lane_bits == 32) warp.At<uint32_t>(saved.slot)[lane] = Pop(stack);
  if (saved.lane_bits != 1) return;
  Mask& predicate = warp.Predicate(saved.slot);
  predicate = (predicate & ~(Mask{1} << lane)) | Pop(stack) << lane;
}

uint64_t RoundUp(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

// Slot 0 has the start of the caller's frame, and slot 1 the callee's address.
const Op* Enter(Warp& warp, const Op* op) {
  const Call& call = op->details<Call>();
  std::array<const Op*, kLanes> entries;
  ForEachLane(warp.active, [&](int lane) {
    const auto found =
        std::ranges::find(call.callees, warp.At<uint64_t>(op->slots[1])[lane], &Frame::address);
    if (found == call.callees.end()) {
      warp.Fail(Ending::kUnsupported, "it calls through a pointer to no function of its module", op,
                lane);
    }
    const Frame& callee = **found;
    const uint64_t base = warp.At<uint64_t>(op->slots[0])[lane];
    const uint64_t allocated = warp.At<uint32_t>(call.caller->allocated)[lane];
    const uint64_t next = base + call.caller->size + RoundUp(allocated, Frame::kAlignment);
    std::vector<uint64_t>& stack = warp.call_stacks[lane];
    if (next + callee.size > warp.program.local_bytes || stack.size() > 1 << 20) {
      warp.Fail(Ending::kUnsupported, "its calls outgrew the stack of the virtual device", op,
                lane);
    }
    for (const Register& saved : call.caller->saved) Save(warp, saved, lane, stack);
    stack.push_back(base);
    stack.push_back(op - warp.program.ops.data());
    CopyEach(warp.LocalOf(lane) + next, callee.parameters, warp.LocalOf(lane) + base,
             call.arguments);
    warp.At<uint64_t>(callee.base)[lane] = next;
    warp.At<uint32_t>(callee.allocated)[lane] = 0;
    entries[lane] = &warp.program.ops[callee.entry];
  });
  warp.extra_steps += kLanes;
  return warp.Scatter(entries);
}

const Op* Return(Warp& warp, const Op* op) {
  const Frame& callee = op->details<Frame>();
  std::array<const Op*, kLanes> resumptions;
  ForEachLane(warp.active, [&](int lane) {
    std::vector<uint64_t>& stack = warp.call_stacks[lane];
    const Op* site = &warp.program.ops[Pop(stack)];
    const Call& call = site->details<Call>();
    std::byte* const frame = warp.LocalOf(lane) + Pop(stack);
    CopyEach(frame, call.results, warp.LocalOf(lane) + warp.At<uint64_t>(callee.base)[lane],
             callee.results);
    for (const Register& saved : std::views::reverse(call.caller->saved))
      Restore(warp, saved, lane, stack);
    resumptions[lane] = site + 1;
  });
  return warp.Scatter(resumptions);
}

const Op* Exit(Warp& warp, const Op* op) { return warp.Exit(op); }

// In these two, slot 0 has the start of the frame, and slot 1 the operand.

// The block's address goes to slot 2, and `immediate` is its alignment.
const Op* Allocate(Warp& warp, const Op* op) {
  const Frame& frame = op->details<Frame>();
  ForEachLane(warp.active, [&](int lane) {
    const uint64_t floor = warp.At<uint64_t>(op->slots[0])[lane] + frame.size;
    uint32_t& allocated = warp.At<uint32_t>(frame.allocated)[lane];
    const uint64_t start = RoundUp(floor + allocated, op->immediate);
    const uint64_t size = warp.At<uint64_t>(op->slots[1])[lane];
    if (size > warp.program.local_bytes || start + size > warp.program.local_bytes) {
      warp.Fail(Ending::kUnsupported, "`alloca` outgrew the stack of the virtual device", op, lane);
    }
    allocated = start + size - floor;
    warp.At<uint64_t>(op->slots[2])[lane] = start;
  });
  warp.extra_steps += kLanes / 2;
  return op + 1;
}

const Op* RestoreStack(Warp& warp, const Op* op) {
  const Frame& frame = op->details<Frame>();
  ForEachLane(warp.active, [&](int lane) {
    const uint64_t floor = warp.At<uint64_t>(op->slots[0])[lane] + frame.size;
    uint32_t& allocated = warp.At<uint32_t>(frame.allocated)[lane];
    const uint64_t kept = warp.At<uint64_t>(op->slots[1])[lane] - floor;
    if (kept > allocated) {
      warp.Fail(Ending::kUnsupported, "`stackrestore` got no place on the stack", op, lane);
    }
    allocated = kept;
  });
  return op + 1;
}

void DecodeAllocation(Decoder& d) {
  const bool only_asks = d.instruction().opcode == "stacksave";
  const int64_t alignment = only_asks ? 1 : d.operand_count() > 2 ? d.Immediate(2) : 8;
  d.Require(d.Take("u64") && alignment > 0 && std::has_single_bit<uint64_t>(alignment));
  const Slot size = only_asks ? d.Constant(0, 64) : d.In(1, 64);
  d.Emit(Allocate, {d.FrameBase(), size, d.Out(0, 64)}, alignment).more = d.routine().frame.get();
}

void DecodeStackRestoration(Decoder& d) {
  d.Require(d.Take("u64"));
  d.Emit(RestoreStack, {d.FrameBase(), d.In(0, 64)}).more = d.routine().frame.get();
}

// Where a list of results or arguments lies in the caller's frame.
std::vector<Frame::Bytes> PlacesOf(Decoder& d, const ptx::Operand& list) {
  const ptx::Function& function = d.routine().function;
  std::vector<Frame::Bytes> places;
  for (const ptx::Operand& element : list.elements) {
    d.Require(element.kind == Kind::kVariable &&
              (!function.is_kernel || element.index >= function.parameter_count));
    const ptx::Variable& variable = function.variables[element.index];
    d.Require(variable.space == ptx::Space::kParam && variable.size != 0);
    places.emplace_back(d.routine().offsets[element.index], variable.size);
  }
  return places;
}

void DecodeCall(Decoder& d) {
  d.Take("uni");
  Call call = {d.routine().frame.get()};
  const size_t at = d.operand(0).kind == Kind::kList ? 1 : 0;
  if (at == 1) call.results = PlacesOf(d, d.operand(0));
  if (at + 1 < d.operand_count()) call.arguments = PlacesOf(d, d.operand(at + 1));
  const auto offer = [&](const Routine& routine) {
    const Frame& frame = *routine.frame;
    if (!routine.function.is_kernel && HaveSameSizes(frame.results, call.results) &&
        HaveSameSizes(frame.parameters, call.arguments)) {
      call.callees.push_back(&frame);
    }
  };
  const ptx::Operand& target = d.operand(at);
  Slot address{};
  if (target.kind == Kind::kSymbol) {
    const Routine* callee = d.layout.Find(d.code, target.name, d.routine().unit);
    if (callee == nullptr) return DecodeBuiltIn(d, target.name, call.results, call.arguments);
    offer(*callee);
    d.Require(!call.callees.empty());
    address = d.Constant(callee->frame->address, 64);
  } else {
    std::ranges::for_each(d.layout.routines, offer);
    address = d.In(target, 64);
  }
  d.Emit(Enter, {d.FrameBase(), address}).more = d.Keep(std::move(call));
}

void DecodeReturn(Decoder& d) {
  d.Take("uni");
  d.Emit(d.routine().function.is_kernel ? Exit : Return).more = d.routine().frame.get();
}

constexpr Row kRows[] = {
    {"call", DecodeCall},
    {"ret", DecodeReturn},
    {"alloca", DecodeAllocation},
    {"stacksave", DecodeAllocation},
    {"stackrestore", DecodeStackRestoration},
};

}  // namespace

std::span<const Row> CallInstructions() { return kRows; }

}  // namespace racecheck::execute
