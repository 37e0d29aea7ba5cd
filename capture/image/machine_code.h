// What a kernel's machine code shows without being followed: the variables whose addresses it can
// come by, and what it may do before its dependency wait. Both are upper bounds. Reading costs one
// pass over the code.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace racecheck::image {

struct Variable {
  std::string name;  // Mangled.
  uint64_t size = 0;
  bool read_only = false;
};

// For a programmatic launch. If the code never waits, the other fields say nothing.
struct DependencyWait {
  bool waits = false;
  bool loads_before = false;  // From global memory, like the stores.
  bool stores_before = false;
  bool triggers_before = false;

  bool operator==(const DependencyWait&) const = default;
};

// The functions and data of one cubin or code object, and which of them names which.
struct MachineCode {
  struct Part {
    Variable variable;  // It has no name if the part is code, or data that the compiler made.
    std::vector<uint32_t> references;  // Into `parts`.
    bool has_imports = false;          // It names what a linker has yet to supply.
  };
  struct Kernel {
    uint32_t part = 0;
    DependencyWait wait;
  };

  std::vector<Variable> VariablesOf(const Kernel& kernel) const;
  // If so, it may reach variables that are not listed.
  bool HasImports(const Kernel& kernel) const;

  std::vector<Part> parts;
  std::vector<uint32_t> called_by_pointer;  // Functions whose addresses lie in data.
  std::map<std::string, Kernel, std::less<>> kernels;
};

}  // namespace racecheck::image
