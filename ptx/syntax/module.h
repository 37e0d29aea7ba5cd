// PTX as a plain syntax tree, with no meaning attached.
//
// Module::Index finds where each function and variable is, in one quick pass over the text.
// A function's body is parsed only when it is asked for. Every string_view points into the text,
// which must outlive the module and its functions. Malformed text gives an error with its line.
// This folder links into probes, so it uses the standard library alone and throws nothing.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "common/result.h"
#include "ptx/syntax/instruction.h"

namespace racecheck::ptx {

// A parameter, or a variable of a function or module.
struct Variable {
  std::string_view name;
  Space space = Space::kParam;
  Type type;          // Of an element.
  uint64_t size = 0;  // Bytes in all; 0 for an array of unstated length.
  uint64_t alignment = 1;
  std::string_view initializer;  // The text after `=`.
};

// What a `.loc` says.
struct Location {
  uint32_t file = 0;
  uint32_t line = 0;
  uint32_t column = 0;
  int32_t inlined_at = -1;  // An earlier one.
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
  std::vector<Type> registers;  // Those that an instruction names.
  // The register that stands for each result or parameter in Space::kRegister, by variable.
  std::unordered_map<uint32_t, uint32_t> passed_in_register;
  std::vector<Instruction> instructions;
  std::vector<Location> locations;
};

// What a variable starts as, if that is a number or a flat list of them. Zeros follow. With
// `address_of`, the list may also name variables and functions.
std::optional<std::string> InitialBytes(
    const Variable& variable, const std::function<uint64_t(std::string_view)>& address_of = {});

class Module {
 public:
  static Result<Module> Index(std::string_view text);

  const std::vector<std::string_view>& kernels() const { return kernels_; }
  const std::vector<std::string_view>& device_functions() const { return device_functions_; }
  bool Defines(std::string_view function) const { return functions_.contains(function); }
  const Variable* FindVariable(std::string_view name) const;
  // Empty if no `.file` has that number.
  std::string_view FileName(uint32_t file) const;

  Result<Function> Parse(std::string_view function) const;

 private:
  std::vector<std::string_view> kernels_;
  std::vector<std::string_view> device_functions_;
  std::unordered_map<uint32_t, std::string_view> files_;
  std::unordered_map<std::string_view, std::string_view> functions_;
  std::unordered_map<std::string_view, Variable> variables_;
};

}  // namespace racecheck::ptx
