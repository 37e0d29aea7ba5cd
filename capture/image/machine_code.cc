#include "capture/image/machine_code.h"

#include <algorithm>
#include <set>

namespace racecheck::image {
namespace {

std::set<uint32_t> PartsOf(const MachineCode& code, const MachineCode::Kernel& kernel) {
  std::vector<uint32_t> open = code.called_by_pointer;
  open.push_back(kernel.part);
  std::set<uint32_t> reached;
  while (!open.empty()) {
    const uint32_t index = open.back();
    open.pop_back();
    if (!reached.insert(index).second) continue;
    const std::vector<uint32_t>& references = code.parts[index].references;
    open.insert(open.end(), references.begin(), references.end());
  }
  return reached;
}

}  // namespace

bool MachineCode::HasImports(const Kernel& kernel) const {
  return std::ranges::any_of(PartsOf(*this, kernel),
                             [&](uint32_t index) { return parts[index].has_imports; });
}

std::vector<Variable> MachineCode::VariablesOf(const Kernel& kernel) const {
  std::vector<Variable> variables;
  for (const uint32_t index : PartsOf(*this, kernel)) {
    if (!parts[index].variable.name.empty()) variables.push_back(parts[index].variable);
  }
  return variables;
}

}  // namespace racecheck::image
