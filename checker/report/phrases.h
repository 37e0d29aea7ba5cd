// The parts of a report, worded for a person. Every view that has prose uses these.
#pragma once

#include <string>
#include <vector>

#include "checker/report/report.pb.h"

namespace racecheck::report {

// "runtime/layer.cc:41", or "" if there are no frames.
std::string Location(const google::protobuf::RepeatedPtrField<Frame>& frames);
// Its site's name, or its place in the file if the site has none.
std::string Name(const Op& op);
// "`gemm` (runtime/layer.cc:41)".
std::string Mention(const Op& op);
// "process 1, device 1, stream copy", or what an imported file calls it.
std::string Place(const Op& op, bool with_process);
// "step 0, layer 12".
std::string Phase(const Op& op);
// All three, as one phrase.
std::string Whereabouts(const Op& op, bool with_process);

// "read-write race on `hidden[1]` (device 1), 96 times".
std::string Headline(const Finding& finding);
// Its ops' mentions, joined by "and".
std::string Pair(const Finding& finding);
// The tests that its ops ran in.
std::vector<std::string> TestsOf(const Finding& finding);
// What there is to know beyond its headline, ops and fixes, a sentence each.
std::vector<std::string> Facts(const Finding& finding);
// "2 errors, 1 warning (and 5 more findings of the same causes)".
std::string CountCauses(const Report& report);
// "1 error, 0 warnings in 18,240 ops on 5 queues (100% exact footprints)".
std::string Tally(const Report& report);

}  // namespace racecheck::report
