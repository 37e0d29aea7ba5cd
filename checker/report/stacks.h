// Call stacks, worded for a person: which frames are the user's own, and where two stacks part.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checker/report/report.pb.h"

namespace racecheck::report {

using Frames = google::protobuf::RepeatedPtrField<Frame>;

enum class Stacks : uint8_t { kShort, kFull, kNone };

// The library, package or generated code that a frame is in. Empty for the user's own code.
std::string LibraryOf(const Frame& frame);

// The frame that stands for a site: its first with a file, or else the innermost. Null if there are
// none.
const Frame* ChiefOf(const Frames& frames);

// "vllm/v1/outputs.py:158" for a file of an installed package, or "" with no file.
std::string ShortPlaceOf(const Frame& frame);
// "ns::scale<float>", without its signature.
std::string FunctionOf(const Frame& frame);
// "`ns::scale<float>` (scale.cc:12)".
std::string Mention(const Frame& frame);

// A line for each frame to show below an op's own, innermost first. A short stack folds each
// library's frames into the one that was called, and goes on to where it parts from `other`.
std::vector<std::string> StackLines(const Op& op, const Op& other, Stacks stacks);

// "in `F`, between its call of `A` and its call of `B`", if a caller F leads to both ops.
std::optional<std::string> WhereCallsPart(const Op& first, const Op& second);

}  // namespace racecheck::report
