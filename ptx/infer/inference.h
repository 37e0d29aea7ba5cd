// The way in: what a launch of a kernel with PTX touches.
//
// A kernel is evaluated once for all launches that differ only in where their pointers point, and
// in argument bytes that no address or branch reads.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "ptx/infer/footprint.h"
#include "ptx/infer/library.h"
#include "ptx/infer/outline.h"

namespace racecheck::footprint {

class Inference {
 public:
  // The launch has at least one thread. Fails if its arguments do not suit the kernel.
  absl::StatusOr<Footprint> Infer(Library& library, Library::Code kernel, Launch launch,
                                  const Memory& memory);

  const Statistics& statistics() const { return statistics_; }

 private:
  void Keep(std::string key, Outline outline);

  std::unordered_map<std::string, std::vector<Outline>> outlines_;
  size_t cached_regions_ = 0;
  Statistics statistics_;
};

}  // namespace racecheck::footprint
