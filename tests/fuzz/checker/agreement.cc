// The engine against the oracle, on any valid trace that is small enough for the oracle.
#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>

#include "google/protobuf/stubs/logging.h"
#include "google/protobuf/text_format.h"
#include "tests/fuzz/fuzz.h"
#include "tests/oracle/engine.h"
#include "tests/oracle/validate.h"

namespace racecheck::fuzz {
namespace {

constexpr uint64_t kMaxBytes = 1 << 13;
constexpr size_t kMaxTasks = 100;
constexpr uint32_t kMaxCount = 256;  // Of layers, ranks and processes.

bool IsSmall(const v1::Access& access) {
  uint64_t bytes = std::max<uint64_t>(access.size(), 1);
  for (const uint64_t count : access.count()) {
    if (count > kMaxBytes || bytes > kMaxBytes) return false;
    bytes *= std::max<uint64_t>(count, 1);
  }
  return bytes <= kMaxBytes && access.count_size() <= 8;
}

bool HasFewOfEverything(const v1::Trace& file) {
  const auto has_few_layers = [](const v1::LayerPlan& plan) {
    return plan.layer_count() <= kMaxCount &&
           std::ranges::all_of(plan.stage(), [](const v1::LayerPlan::Stage& stage) {
             return stage.begin() <= kMaxCount && stage.end() <= kMaxCount;
           });
  };
  return file.graph_size() <= 4 && file.header().process() <= kMaxCount &&
         file.header().process_count() <= kMaxCount &&
         std::ranges::all_of(file.layer_plan(), has_few_layers);
}

bool IsSmallTask(const oracle::Task& task) {
  return std::ranges::all_of(*task.accesses, IsSmall) &&
         std::ranges::all_of(task.op->collective().call(),
                             [](const v1::Collective& call) { return call.ranks() <= kMaxCount; });
}

}  // namespace

bool Fuzz(std::string_view input) {
  const google::protobuf::LogSilencer quiet;
  oracle::Job job(1);
  v1::Trace& file = job[0];
  if (!google::protobuf::TextFormat::ParseFromString(std::string(input), &file)) return false;
  // Only the binary parser insists on UTF-8.
  if (!file.ParseFromString(file.SerializeAsString())) return false;
  if (file.has_footer()) file.mutable_footer()->clear_checksum();
  for (v1::LayerPlan& plan : *file.mutable_layer_plan()) plan.clear_inferred();
  if (file.hazard_size() != 0) return false;  // Those are their producer's findings.
  if (!HasFewOfEverything(file) || !oracle::Validate(job).ok()) return false;
  const std::vector<oracle::Task> tasks = oracle::Expand(job);
  if (tasks.size() > kMaxTasks || !std::ranges::all_of(tasks, IsSmallTask)) return false;
  if (!oracle::FindTangledWaits(job).empty()) return false;

  const uint64_t seed = std::hash<std::string_view>()(input);
  const oracle::Settings settings({.strict = seed % 4 == 0}, seed);
  if (oracle::RunEngine(job, settings) != oracle::Judge(job, settings.flags).value()) {
    Require(false, "the engine agrees with the oracle\n" + ShrinkAndDescribe(job, settings));
  }
  return true;
}

}  // namespace racecheck::fuzz
