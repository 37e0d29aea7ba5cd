// Any PTX, parsed by the copy of ptx/syntax that carries the sanitizers.
#include "ptx/syntax/module.h"
#include "tests/fuzz/fuzz.h"

namespace racecheck::fuzz {

bool Fuzz(std::string_view input) {
  const Result<ptx::Module> module = ptx::Module::Index(input);
  if (!module.ok()) return false;
  bool parsed = false;
  for (const std::string_view name : module->kernels()) {
    const Result<ptx::Function> kernel = module->Parse(name);
    if (!kernel.ok()) continue;
    parsed = true;
    for (const ptx::Instruction& instruction : kernel->instructions) {
      Require(instruction.guard < std::ssize(kernel->registers), "a guard is a register");
    }
  }
  return parsed;
}

}  // namespace racecheck::fuzz
