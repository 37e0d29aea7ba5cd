#include "capture/lower/work/kernel_source.h"

#include <vector>

#include "capture/lower/frameworks/wording.h"

namespace racecheck::lower {

KernelSource::KernelSource(std::span<const std::string_view> images, uint32_t architecture) {
  const auto module = image::Module::Open(images);
  if (!module.ok()) return;
  const std::vector<image::Entry> units = module->BestPtx(architecture);
  // A line of PTX does not say which unit it is in.
  if (units.size() == 1) lines_.emplace(units.front());
}

Run KernelSource::Translate(std::string_view kernel, Run run) const {
  const auto locate = [&](std::string_view& file, uint32_t& line) {
    const image::SourceLine* found = lines_ && file.empty() ? lines_->Find(kernel, line) : nullptr;
    if (found == nullptr) return;
    file = found->file;
    line = found->line;
  };
  for (size_t i = 0; i < run.strays.size(); ++i) locate(run.files[i], run.strays[i].line);
  for (Run::Phase& phase : run.phases) locate(phase.file, phase.at.line);
  for (Run::Hazard& hazard : run.hazards) {
    for (const int side : {0, 1}) locate(hazard.files[side], hazard.record.sides[side].line);
    if (!lines_ || !lines_->is_of_triton()) continue;
    hazard.advice = TritonAdvice(hazard.detail).value_or(hazard.advice);
  }
  return run;
}

}  // namespace racecheck::lower
