// PTX as a plain syntax tree, with no meaning attached.
//
// Module::Index finds where each function and variable is, in one quick pass over the text.
// A function's body is parsed only when it is asked for. Every string_view points into the text,
// which must outlive the module and its functions. Malformed text gives an error with its line.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/result.h"

namespace racecheck::ptx {

enum class Space : uint8_t { kRegister, kParam, kLocal, kShared, kGlobal, kConst };

// A parameter, or a variable of a function or module.
struct Variable {
  std::string_view name;
  Space space = Space::kParam;
  std::string_view type;  // Of an element, without the dot: "u64", "b8".
  uint64_t size = 0;      // Bytes in all; 0 for an array of unstated length.
  uint64_t alignment = 1;
  std::string_view initializer;  // The text after `=`.
};

struct Operand {
  enum class Kind : uint8_t {
    kRegister,  // Function::registers[index].
    kInteger,   // `value`.
    kFloat,     // The bits in `value`: of a float if `index` is 32, of a double if it is 64.
    kVariable,  // The address of Function::variables[index], plus `value`.
    kLabel,     // Function::instructions[index], which may be one past the last.
    kSymbol,    // Any other `name`, plus `value`: "%tid.x", "_", a module's variable or function.
    kAddress,   // [elements[0] + value]. Textures and tensor copies have further elements.
    kVector,    // {elements}, or the pair  a|b.
    kList,      // (elements), in a call; also the labels that an indexed branch chooses from.
  };

  Kind kind = Kind::kInteger;
  bool negated = false;  // !p
  uint32_t index = 0;
  int64_t value = 0;
  std::string_view name;  // As written. For a register, any selector after it: "x", "b0".
  std::vector<Operand> elements;
};

struct Instruction {
  std::string_view mnemonic;  // With its modifiers: "ld.global.nc.v4.f32".
  int32_t guard = -1;         // The register of  @p, or -1.
  bool guard_negated = false;
  std::vector<Operand> operands;
  uint32_t line = 0;  // In the PTX, from the function's first.

  std::string_view opcode() const { return mnemonic.substr(0, mnemonic.find('.')); }  // "ld".
  std::vector<std::string_view> modifiers() const;  // "global", "nc", "v4", "f32".
  bool Has(std::string_view modifier) const;
};

// Nested scopes are resolved: a name declared twice is two registers or variables.
struct Function {
  std::string_view name;
  bool is_kernel = false;
  std::optional<std::array<uint32_t, 3>> required_block;  // .reqntid
  std::array<uint32_t, 3> required_cluster = {1, 1, 1};   // .reqnctapercluster
  bool blocks_are_clusters = false;                       // A launch's grid counts clusters.
  // The results come first, then the parameters, then what the body declares.
  std::vector<Variable> variables;
  uint32_t result_count = 0;
  uint32_t parameter_count = 0;
  // The type of each register that an instruction names: "pred", "b32".
  std::vector<std::string_view> registers;
  // The register that stands for each result or parameter in Space::kRegister, by variable.
  std::unordered_map<uint32_t, uint32_t> passed_in_register;
  std::vector<Instruction> instructions;
};

// The bits in a type such as "u32" or "bf16x2". 1 for "pred", and 0 if it is not a type.
uint32_t BitsOf(std::string_view type);

class Module {
 public:
  static Result<Module> Index(std::string_view text);

  uint32_t architecture() const { return architecture_; }  // 90 for `.target sm_90a`.
  const std::vector<std::string_view>& kernels() const { return kernels_; }
  bool Defines(std::string_view function) const { return functions_.contains(function); }
  const Variable* FindVariable(std::string_view name) const;

  Result<Function> Parse(std::string_view function) const;

 private:
  uint32_t architecture_ = 0;
  std::vector<std::string_view> kernels_;
  std::unordered_map<std::string_view, std::string_view> functions_;
  std::unordered_map<std::string_view, Variable> variables_;
};

}  // namespace racecheck::ptx
