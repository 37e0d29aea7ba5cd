// A line on standard error that counts ops as they are read. It appears only on a terminal, after
// the first second, and is wiped when this goes out of scope. Otherwise it costs nothing.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "trace/input.h"

namespace racecheck::cli {

class Progress {
 public:
  class Meter;

  explicit Progress(std::vector<const trace::Input*> inputs);
  ~Progress();

  // To read in place of the originals.
  std::span<const trace::Input* const> inputs() const { return inputs_; }

 private:
  std::unique_ptr<Meter> meter_;
  std::vector<std::unique_ptr<trace::Input>> watched_;
  std::vector<const trace::Input*> inputs_;
};

}  // namespace racecheck::cli
