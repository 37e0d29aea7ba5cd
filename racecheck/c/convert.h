// Turns the C structs into the recorder's. A struct that breaks its header's rules throws Misuse,
// which the entry points catch.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "capture/recorder/op.h"
#include "racecheck/c/recorder.h"

namespace racecheck::c {

struct Misuse {
  const char* cause;  // A literal.
};

inline std::string_view Text(const char* text) { return text == nullptr ? "" : text; }

template <class T>
const T& Required(const T* given) {
  if (given == nullptr) throw Misuse{"an op, a buffer, a device or a plan is NULL"};
  return *given;
}

capture::LayerPlan Convert(const racecheck_layer_plan& plan);
std::vector<std::optional<uint64_t>> ConvertDigests(const racecheck_optional* digests,
                                                    size_t count);

// Holds the arrays that its results point into. Each is for one buffer or one op.
class Converter {
 public:
  capture::Buffer Convert(const racecheck_buffer& buffer);
  capture::Op Convert(const racecheck_op& op);

 private:
  capture::Site SiteOf(const racecheck_site& site);
  capture::Action ActionOf(const racecheck_op& op);
  capture::Launch LaunchOf(const racecheck_op& op);
  capture::Release ReleaseOf(const racecheck_release& release);

  capture::Frame frame_;
  std::vector<capture::Access> accesses_;
  std::vector<capture::OpId> after_;
  std::vector<capture::QueueId> joined_;
  std::vector<capture::Call> calls_;
  std::vector<capture::Patch> patches_;
  std::vector<std::vector<capture::Access>> patched_accesses_;
  std::vector<capture::QueueId> released_queues_;
  std::vector<capture::EventId> released_events_;
  std::vector<capture::BufferId> released_buffers_;
  std::vector<capture::GraphId> released_graphs_;
  std::vector<capture::OpId> released_ops_;
};

}  // namespace racecheck::c
