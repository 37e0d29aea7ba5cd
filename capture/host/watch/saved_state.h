// The extended registers of an interrupted thread, which the kernel saves in the layout of XSAVE.
#pragma once

#include <cpuid.h>
#include <ucontext.h>

#include <atomic>
#include <cstdint>
#include <cstring>

namespace racecheck::probe {

enum class Component : std::uint8_t { kMaskRegisters = 5, kKeyRights = 9 };

// Where a component lies. What is stored there takes effect when the handler returns.
template <Component kComponent>
char* SavedState(ucontext_t& context) {
  constexpr unsigned kLayoutLeaf = 0xd;
  constexpr std::size_t kInUseOffset = 512;
  constexpr auto kNumber = static_cast<unsigned>(kComponent);
  // CPUID is slow in a virtual machine.
  static constinit std::atomic<unsigned> offset{0};
  static constinit std::atomic<unsigned> size{0};
  if (offset == 0) {
    unsigned registers[4] = {};
    __cpuid_count(kLayoutLeaf, kNumber, registers[0], registers[1], registers[2], registers[3]);
    size = registers[0];
    offset = registers[1];
  }
  char* area = reinterpret_cast<char*>(context.uc_mcontext.fpregs);
  auto& in_use = *reinterpret_cast<std::uint64_t*>(area + kInUseOffset);
  // A component that is all zeros need not have been stored.
  if ((in_use >> kNumber & 1) == 0) std::memset(area + offset, 0, size);
  in_use |= std::uint64_t{1} << kNumber;
  return area + offset;
}

}  // namespace racecheck::probe
