// The device code of one module, decompressed and parsed as it is needed.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/footprint/program.h"
#include "capture/footprint/ptx.h"
#include "capture/image/module.h"

namespace racecheck::footprint {

class Library {
 public:
  struct Unit {
    image::Entry entry;
    std::string text;
    absl::StatusOr<ptx::Module> module;
    std::map<std::string, absl::StatusOr<Program>, std::less<>> programs;
  };
  struct Code {
    const Program* program = nullptr;
    Unit* unit = nullptr;
  };

  // `entries` are its units of PTX.
  explicit Library(std::vector<image::Entry> entries) : entries_(std::move(entries)) {}

  // Looks in `caller` first, as units may have private functions of one name. NotFound if no unit
  // defines it; any other error completes "the launch is opaque because".
  absl::StatusOr<Code> Find(std::string_view function, Unit* caller = nullptr);

 private:
  std::vector<image::Entry> entries_;
  std::deque<Unit> units_;  // Of the first entries.
};

}  // namespace racecheck::footprint
