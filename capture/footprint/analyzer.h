// What each launch of a process touches, from the images of device code that it loaded.
//
// A kernel with PTX is followed by ptx/infer. One without, or one whose PTX is not what the device
// runs, gets the upper bounds of bounds.h.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "ptx/infer/footprint.h"
#include "ptx/syntax/module.h"

namespace racecheck::footprint {

// Holds the modules, with their parsed kernels and the results so far.
class Analyzer {
 public:
  Analyzer();
  ~Analyzer();

  // Each image is a fatbin, a cubin, PTX text or a HIP bundle, and must outlive this object.
  // Relocatable code has several. Nothing is read until one of the module's kernels is launched.
  ModuleId AddModule(std::vector<std::string_view> images);

  // Never fails: a malformed image or an unknown kernel gives an opaque footprint that says so.
  Footprint Analyze(const Launch& launch, const Memory& memory);

  // False if the device would run machine code that was built from other PTX than the module has.
  bool RunsItsPtx(const Launch& launch);

  // The PTX that Analyze follows for the launch's kernel, if it has any that can be read.
  std::optional<ptx::Function> PtxOf(const Launch& launch);

  const Statistics& statistics() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace racecheck::footprint
