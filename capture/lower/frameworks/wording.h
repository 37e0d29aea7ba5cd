// How a PyTorch or Triton program adds a wait. See `wait` and `wait_for` of Terms in trace.proto.
#pragma once

#include <optional>
#include <string_view>
#include <utility>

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

// For a race inside a kernel, by how ptx/execute/races/wording.cc begins to describe it.
constexpr std::optional<std::string_view> TritonAdvice(std::string_view detail) {
  constexpr std::pair<std::string_view, std::string_view> kAdvice[] = {
      {"nothing orders the two blocks",
       "a block is a Triton program; give each its own elements, with a `mask` if its tile is "
       "larger, or use `tl.atomic_add` and its like, or split the kernel"},
      {"a barrier is missing",
       "put `tl.debug_barrier()` between them; if the bytes are a flag or a lock, use "
       "`tl.atomic_cas` and its like for both"},
      {"a fence is missing: the second",
       "read the flag with an atomic whose `sem` is \"acquire\" or \"acq_rel\", and whose `scope` "
       "includes both programs"},
      {"a fence is missing: a flag",
       "set the flag after `tl.debug_barrier()`, with an atomic whose `sem` is \"release\" or "
       "\"acq_rel\"; its reader must acquire it too"},
      {"the scope is too narrow", "give the atomic `scope=\"gpu\"`"},
  };
  for (const auto& [start, advice] : kAdvice) {
    if (detail.starts_with(start)) return advice;
  }
  return std::nullopt;
}

}  // namespace racecheck::lower
