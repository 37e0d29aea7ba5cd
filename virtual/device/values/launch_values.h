// The operands of a kernel, from the bytes that it was seen to touch.
//
// Tensors that lie side by side in an arena give one run of bytes, and the next split of the model
// may lay them out otherwise. So runs are cut wherever an argument points, and at each allocation:
//
//   arguments      x         y              out
//   bytes read     #### #### ########                 two values: what follows x, and what follows
//   y bytes written                           ######    one value
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "ptx/execute/outcome.h"
#include "virtual/device/values/values.h"

namespace racecheck::virtual_gpu {

class LaunchValues {
 public:
  // As execute::Device has it. It is thread-safe.
  void WillWrite(geometry::Range bytes);

  // For a launch that has finished. False if some of its memory has been freed meanwhile.
  bool AddTo(Values& values, const execute::Outcome& outcome,
             const std::vector<std::string>& arguments) const;

 private:
  std::mutex mutex_;
  OldBytes old_;
};

}  // namespace racecheck::virtual_gpu
