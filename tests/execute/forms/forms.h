// The table of scalar instruction forms, and a tiny kernel for each.
//
// Each thread of such a kernel is one case: it loads its inputs, runs the instruction, and stores
// its outputs. The same kernels run on the interpreter and on a GPU.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace racecheck::execute::forms {

inline constexpr uint32_t kWarpThreads = 32;
inline constexpr uint32_t kBlockThreads = 64;
inline constexpr uint32_t kCases = 768;
// The lanes of each warp that run the instruction.
inline constexpr std::array<uint32_t, 2> kMasks = {0xffffffff, 0x7b0ff6e6};

// One for each source, without bits beyond its type's. The lowest bit of the last is the carry.
using Inputs = std::array<uint64_t, 4>;

// A lane that does not run the instruction keeps what was there.
struct Outputs {
  bool operator==(const Outputs&) const = default;

  uint64_t value = 0;
  uint64_t second = 0;  // A second predicate, the carry, or what an atomic left in memory.
};

struct Form {
  bool Has(std::string_view modifier) const;
  std::string_view opcode() const {
    return std::string_view(mnemonic).substr(0, mnemonic.find('.'));
  }
  bool uses_carry() const {
    return Has("cc") || (opcode().size() == 4 && opcode().ends_with('c') && opcode() != "popc");
  }
  // Such as "shl.b16 b16 b16 u32". No two forms have the same.
  std::string Name() const;

  std::string mnemonic;
  uint32_t architecture = 0;  // The first that has it.
  std::string result;         // Its type.
  bool has_second_result = false;
  // Each is a type, "!pred", a type in brackets for a value in memory, "mask" for the lanes that
  // run, or a number. Those that take no input come last, or else before a predicate.
  std::vector<std::string> sources;
};

const std::vector<Form>& AllForms();

uint32_t BitsOf(std::string_view type);
// The type of the input of a source. It is empty if the source takes none.
std::string_view InputTypeOf(std::string_view source);

// PTX for one kernel,  name(const Inputs*, Outputs*, uint32_t mask).
std::string KernelOf(const Form& form, std::string_view name = "k");
std::string HeaderFor(uint32_t architecture);

// Every pair of edge values in the first two sources, and then random values.
std::vector<Inputs> InputsOf(const Form& form, uint64_t seed = 0);

}  // namespace racecheck::execute::forms
