#include "capture/footprint/argument_scan.h"
#include "capture/footprint/footprint.h"

namespace racecheck::footprint {

class Analyzer::Impl {
 public:
  std::vector<std::vector<std::string_view>> modules;
};

Analyzer::Analyzer() : impl_(std::make_unique<Impl>()) {}
Analyzer::~Analyzer() = default;

ModuleId Analyzer::AddModule(std::vector<std::string_view> images) {
  impl_->modules.push_back(std::move(images));
  return impl_->modules.size() - 1;
}

Footprint Analyzer::Analyze(const Launch& launch, const Memory& memory) {
  return {.accesses = ScanArguments(launch, memory, Doubt::kNoPtx)};
}

}  // namespace racecheck::footprint
