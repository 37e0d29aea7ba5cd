#include "ptx/infer/evaluate/symbols.h"

#include <string>

namespace racecheck::footprint {
namespace {

constexpr Int kWarpSize = 32;

// Where variables with no real address are taken to be.
constexpr uint64_t kUnplacedAddress = uint64_t{1} << 58;
constexpr uint64_t kLocalAddressSpace = uint64_t{1} << 59;
constexpr uint64_t kOnChipAddress = uint64_t{1} << 60;
// The driver's own memory for grid-wide barriers, whose address it passes in two registers.
constexpr Int kGridBarrierAddress = Int{5} << 58;
constexpr uint32_t kVariableSpacingBits = 36;
constexpr Int kSharedSpacingBytes = 1 << 20;
constexpr Int kMaxSharedVariables = 2000;

}  // namespace

Symbols::Symbols(Algebra& algebra, const Launch& launch, const Memory& memory)
    : algebra_(algebra), launch_(launch), memory_(memory) {
  for (size_t i = 0; i < 3; ++i) thread_[i] = algebra.Variable({0, launch.block[i] - 1});
  for (size_t i = 0; i < 3; ++i) {
    if (!launch.part || launch.part->axis != i) {
      block_[i] = algebra.Variable({0, launch.grid[i] - 1});
    } else if (launch.part->is_first) {
      block_[i] = algebra.Variable({0, 0});
    } else {
      block_[i] = algebra.Add(algebra.Variable({0, launch.grid[i] - 2}), algebra.Constant(1));
    }
  }
  on_chip_ = algebra.NewPointer({.space = Pointer::Space::kOnChip, .address = kOnChipAddress});
}

bool Symbols::IsGridBarrier(Expr address) {
  return address->is_constant() && address->value >> 32 == kGridBarrierAddress >> 32;
}

Expr Symbols::Lane() {
  const Expr row = algebra_.Add(thread_[1], thread_[2], launch_.block[1]);
  return algebra_.Modulo(algebra_.Add(thread_[0], row, launch_.block[0]), kWarpSize);
}

Expr Symbols::SpecialRegister(std::string_view name) {
  const size_t dot = name.find('.');
  if (dot != std::string_view::npos && name.size() == dot + 2 && name.back() >= 'x' &&
      name.back() <= 'z') {
    const size_t axis = name.back() - 'x';
    const std::string_view stem = name.substr(0, dot);
    if (stem == "%tid") return thread_[axis];
    if (stem == "%ctaid") return block_[axis];
    if (stem == "%ntid") return algebra_.Constant(launch_.block[axis]);
    if (stem == "%nctaid") return algebra_.Constant(launch_.grid[axis]);
  }
  if (name == "%envreg1") return algebra_.Constant(kGridBarrierAddress >> 32);
  if (name == "%envreg2") return algebra_.False();
  if (name == "%laneid") return Lane();
  if (name == "WARP_SZ") return algebra_.Constant(kWarpSize);
  if (name == "%dynamic_smem_size") return algebra_.Constant(launch_.dynamic_shared_bytes);
  if (name == "%warpid") return algebra_.Unknown({0, 63}, kUnmodelled);
  if (name == "%cluster_ctarank") return algebra_.Unknown({0, 15}, kUnmodelled);
  return algebra_.UnknownOf(64, kUnmodelled);
}

// The real offset is not known, and nothing in global memory depends on it. Arrays of unstated
// length all begin at one place.
Expr Symbols::OffsetOfShared(const ptx::Variable& variable) {
  const auto place =
      shared_offsets_.try_emplace(variable.size == 0 ? nullptr : &variable, shared_offsets_.size());
  return algebra_.Constant((1 + place.first->second % kMaxSharedVariables) * kSharedSpacingBytes);
}

Expr Symbols::ValueOf(std::string_view name, const ptx::Module& module) {
  const ptx::Variable* variable = module.FindVariable(name);
  if (variable == nullptr) return SpecialRegister(name);
  if (variable->space != ptx::Space::kGlobal && variable->space != ptx::Space::kConst) {
    return OffsetOfShared(*variable);
  }
  Expr& address = globals_[name];
  if (address == nullptr) {
    const std::optional<Allocation> place = memory_.Variable(name);
    address = algebra_.NewPointer(
        {.address =
             place ? place->address : kUnplacedAddress + (globals_.size() << kVariableSpacingBits),
         .size = variable->size,
         .variable = std::string(name)});
  }
  return address;
}

Expr Symbols::AddressOf(const ptx::Variable& variable, int depth) {
  if (variable.space == ptx::Space::kGlobal || variable.space == ptx::Space::kConst) {
    return algebra_.NewPointer({.address = kUnplacedAddress,
                                .size = variable.size,
                                .variable = std::string(variable.name)});
  }
  Expr& local = locals_[{&variable, depth}];
  if (local == nullptr) {
    local = algebra_.NewPointer(
        {.space = Pointer::Space::kLocal,
         .address = kLocalAddressSpace + (locals_.size() << kVariableSpacingBits),
         .size = variable.size});
  }
  return local;
}

}  // namespace racecheck::footprint
