// Pairs a framework's ops with their launches.
//
// An op is logged at its end, when its results are known. Its launches are held back until then.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"

namespace racecheck::lower {

// A log::Operation with its tail.
struct Operation {
  struct Tensor {
    log::TensorUse use;
    std::vector<log::TensorAxis> axes;
  };

  bool is_built_in = false;
  std::vector<Tensor> tensors;
  std::optional<std::string> values;  // As an Execution has them.
};

class Operations {
 public:
  // These two are for the lookahead.
  void Foresee(const log::Record& operation);
  bool IsDecided(const log::Record& work) const;

  // Null unless the work is a launch, and its op has been seen to end.
  std::shared_ptr<const Operation> Of(const log::Record& work) const;
  // All its launches have been lowered.
  void Forget(const log::Record& operation) { ended_.erase(operation.As<log::Operation>().id); }

 private:
  std::map<uint32_t, std::shared_ptr<const Operation>> ended_;
};

}  // namespace racecheck::lower
