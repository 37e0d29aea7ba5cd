// Counts the launches whose footprints were not exact, and drafts rules for them. Memory follows
// the number of kernels.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "ptx/infer/footprint.h"

namespace racecheck::footprint {

// "read", "write", "read-write" or "atomic".
const char* NameInRules(Mode mode);

class InexactKernels {
 public:
  struct Kernel {
    std::string name;
    uint64_t launches = 0;
    std::vector<std::string> reasons;
    std::vector<std::string> rules;  // As they stand, they hide no race.
  };

  // Rules apply only to a launch that was not run.
  enum class Source : uint8_t { kInferred, kObserved };

  void Count(const Launch& launch, const Memory& memory, const Footprint& footprint, Source source);

  // The most launched first.
  std::vector<Kernel> List() const;

 private:
  // An argument, the pointer's offset in it, whether it is a struct, and how it is used.
  using Use = std::tuple<uint32_t, uint32_t, bool, Mode>;
  struct Tally {
    uint64_t launches = 0;
    std::set<Doubt> doubts;
    std::set<Use> uses;
    std::string opaque;
  };

  std::map<std::string, Tally, std::less<>> tallies_;  // By mangled name.
};

}  // namespace racecheck::footprint
