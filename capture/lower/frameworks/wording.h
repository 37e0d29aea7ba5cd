// How a PyTorch program adds a wait. See `wait` and `wait_for` of Terms in trace.proto.
#pragma once

#include <string_view>

#include "capture/lower/sites/sites.h"

namespace racecheck::lower {

struct Wording {
  std::string_view wait;
  std::string_view wait_for;
};

constexpr Wording PyTorchWording(SiteRole role) {
  constexpr std::string_view kStreamWaits =
      "make {to_queue} wait for {from_queue} after {from} and before {to}, with `wait_stream`";
  switch (role) {
    case SiteRole::kHostAccess:
      return {
          "record an event on {from_queue} after {from}, and call its `synchronize()` before "
          "{to}"};
    case SiteRole::kFreesTensor:
      return {
          "call `record_stream` on the tensor with {from_queue}, which uses it in {from}; or "
          "make {to_queue} wait for that with `wait_stream` before the tensor is dropped"};
    case SiteRole::kCollective:
      return {
          kStreamWaits,
          "wait for {from} before {to}: with `work.wait()` if it is asynchronous, and otherwise "
          "with `wait_stream` or `synchronize()`"};
    case SiteRole::kAllocatesTensor:
    case SiteRole::kPlain:
      break;
  }
  return {kStreamWaits};
}

}  // namespace racecheck::lower
