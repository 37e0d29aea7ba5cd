// Finds the functions, files and lines of code addresses, by asking an addr2line for each file.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/spawn.h"

namespace racecheck::lower {

struct SourceFrame {
  auto operator<=>(const SourceFrame&) const = default;

  std::string function;
  std::string file;  // Empty without debug information.
  uint32_t line = 0;
  std::string library;  // The base name of its shared object. Empty in the program itself.
};

class Symbolizer {
 public:
  // The function at an address in the file, then those it was inlined into. None if unknown.
  const std::vector<SourceFrame>& FramesAt(const std::string& path, uint64_t address);

  // Ends its child processes. A new address starts one again.
  void Rest();

  bool lacks_addr2line() const { return lacks_addr2line_; }

 private:
  struct File {
    std::map<uint64_t, std::vector<SourceFrame>> frames;  // By address.
    std::unique_ptr<Coprocess> addr2line;
    bool is_unreadable = false;
  };

  std::map<std::string, File> files_;
  bool lacks_addr2line_ = false;
};

}  // namespace racecheck::lower
