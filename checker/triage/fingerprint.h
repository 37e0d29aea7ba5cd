// Names a finding across runs. Baselines store these, so a change to what goes into one needs a new
// version of that format.
//
// The hash covers the kind and, for each site, its name and the function and base file name of its
// innermost frames. It leaves out what a rebuild, an edit elsewhere or another schedule changes:
// lines, directories, signatures, addresses, ids, the witness and the order of the pair. Where
// there is no site to go by, the buffer's name or the layers and devices at fault stand in.
#pragma once

#include <span>
#include <string_view>

#include "checker/report/report.pb.h"

namespace racecheck::checker {

// Findings with one hash are numbered in the order of their source lines.
void AddFingerprints(std::span<report::Finding> findings);

// A fingerprint without that number. Empty if it is no fingerprint.
std::string_view HashOf(std::string_view fingerprint);

}  // namespace racecheck::checker
