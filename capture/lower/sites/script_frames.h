// The places in a script that a log's stacks name, in place of addresses of code.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>
#include <vector>

#include "capture/log/reader.h"
#include "capture/log/records.h"
#include "capture/lower/sites/symbolizer.h"

namespace racecheck::lower {

// What an adapter has added to one stack.
struct ScriptStack {
  // The user's own, and then those of the packages that they called. Each part is innermost first.
  std::vector<const SourceFrame*> frames;
  const SourceFrame* innermost = nullptr;
  std::string_view operation;
  std::string_view test;
};

class ScriptFrames {
 public:
  void Add(const log::Record& record);

  // Leaves the native addresses, or none if the stack has frames of a script.
  ScriptStack Extract(std::vector<uint64_t>& addresses) const;

 private:
  struct Frame {
    log::ScriptFrame::Kind kind = log::ScriptFrame::kOwn;
    SourceFrame source;
  };

  std::map<uint64_t, Frame> frames_;  // As a stack holds them.
};

}  // namespace racecheck::lower
