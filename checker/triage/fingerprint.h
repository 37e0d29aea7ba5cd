// Names a finding across runs. Baselines of version 1 store these hashes, so what goes into one
// must never change.
//
// The hash covers the kind and, for each site, its name and the function and base file name of its
// innermost frames. It leaves out what a rebuild, an edit elsewhere or another schedule changes:
// lines, directories, signatures, addresses, ids, the witness and the order of the pair. Where
// there is no site to go by, the buffer's name or the layers and devices at fault stand in.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "checker/report/report.pb.h"

namespace racecheck::checker {

// Findings with one hash are numbered in the order of their source lines.
void AddFingerprints(std::span<report::Finding> findings);

// How a hash spells an op's name, a frame's function, and the base name of its file.
struct Spelling {
  std::function<std::string(const report::Op&)> name = &report::Op::name;
  std::function<std::string(const std::string&)> function = std::identity();
  std::function<std::string(const std::string&)> file = std::identity();
};

// What a hash takes from one op, and from a whole finding.
std::string SiteText(const report::Op& op, const Spelling& spelling);
std::string FindingText(const report::Finding& finding, const Spelling& spelling);

// 16 hex digits.
std::string HashOf(std::string_view text);

// "HASH" for the first of a hash, then "HASH-2" and so on.
std::string WithNumber(const std::string& hash, size_t index);

// What follows the last slash or backslash.
std::string BaseName(const std::string& path);

}  // namespace racecheck::checker
