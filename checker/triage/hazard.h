// What a baseline knows a finding by: the mistake, and not the ops that happened to show it.
//
// A hash covers what a fingerprint does, less template arguments and the names of generated code. A
// race between a copy and a kernel is hashed by the copy alone, and one inside a kernel by the
// kernel alone. That is coarse, so two things keep a new bug from passing for a known one: each
// path of calls with that hash needs an entry of its own, and each finding needs a mark.
//
// Baselines of version 2 store these hashes, so a change to what goes into one needs a new version.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "checker/report/report.pb.h"

namespace racecheck::checker {

// One way in which a hazard has shown: in which order of issue, and against which kernel, or on
// which queues and buffer.
struct Mark {
  std::string hash;
  std::string description;
};

struct Identity {
  // Lines first, so that paths sort as they stand in the source. It is never stored.
  using Path = std::pair<std::vector<uint32_t>, std::string>;

  std::string hash;
  // Tells apart the instances of a template by their numbers, since a program picks among those by
  // its sizes. Empty if there are none.
  std::string variant;
  Path path;
  std::string description;  // For the reviewer, and to tell which path has not moved.
  // Its paths are lines of PTX, of which one variant has any number more than another.
  bool is_unrolled = false;
  bool is_of_copy = false;
  std::vector<Mark> marks;  // Those to write.
  // It is known only if, of each list, some mark's hash is.
  std::vector<std::vector<std::string>> needs;
};

Identity IdentityOf(const report::Finding& finding);

// As baselines of version 1 have it: its fingerprint then, with no variant and no marks.
Identity Version1IdentityOf(const report::Finding& finding);

// Sets each one's `hazard`. Paths with one hash and variant are numbered.
void AddHazards(std::span<report::Finding> findings);

}  // namespace racecheck::checker
