// A process's device code, and what each launch of it touches.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "capture/log/reader.h"
#include "capture/lower/input/executions.h"
#include "capture/lower/lower.h"
#include "capture/lower/memory/memory.h"
#include "capture/lower/output/op.h"
#include "capture/lower/output/remarks.h"
#include "capture/lower/output/trace_out.h"
#include "capture/lower/sites/sites.h"
#include "capture/lower/work/work.h"

namespace racecheck::lower {

class Kernels {
 public:
  Kernels(TraceOut& out, Sites& sites, Remarks& remarks, Memory& memory, FlagUses& flags,
          const Options& options);
  ~Kernels();

  void AddModule(const log::Record& record);
  void AddKernel(const log::Record& record);
  void AddVariable(const log::Record& record, uint32_t device);
  void AddTensorMap(const log::Record& record);

  // If it `starts_early`, what it does before its dependency wait is an op of its own.
  Task Lower(const Work& launch, uint32_t device, bool starts_early, const std::optional<Run>& run);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace racecheck::lower
