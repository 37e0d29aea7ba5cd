#include "capture/lower/annotations/annotations.h"

#include <algorithm>
#include <string>

namespace racecheck::lower {

using log::Type;

void Annotations::Apply(const log::Record& record) {
  if (record.header.type == Type::kRange) return ranges_.Apply(record);
  if (record.header.type == Type::kBlock) return ApplyBlock(record);
  if (record.header.type == Type::kLayerPlan) return AddPlan(record);
  if (!facts_.has_window) return;
  in_window_ = record.As<log::Profiler>().on != 0;
  remarks_.Note("only the work issued between cudaProfilerStart and cudaProfilerStop was checked");
}

void Annotations::ApplyBlock(const log::Record& record) {
  const auto block = record.As<log::Block>();
  if (block.ended) return space_.EndBlock(block.address);
  const auto layer = block.layer < 0 ? std::nullopt : std::optional<uint32_t>(block.layer);
  const SiteId site = sites_.Of(record, "racecheck_name_block");
  if (block.size != 0 && !space_.AddBlock(Range::Sized(block.address, block.size),
                                          {std::string(record.tail), site, "block"}, layer)) {
    remarks_.Note("the block of {} lies in no single allocation, so it has no name here", site);
  }
}

void Annotations::AddPlan(const log::Record& record) {
  const auto logged = record.As<log::LayerPlan>();
  capture::LayerPlan plan = {record.tail, logged.layer_count};
  for (const log::Stage& stage : log::Take<log::Stage>(plan.source, logged.stages)) {
    const auto begin = static_cast<uint32_t>(stage.begin);
    const auto end = static_cast<uint32_t>(stage.end);
    // The same layers again are those of another device that shares them.
    if (plan.stages.empty() || plan.stages.back().begin != begin || plan.stages.back().end != end) {
      plan.stages.push_back({.begin = begin, .end = end});
    }
    if (stage.device >= 0) plan.stages.back().devices.push_back(devices_.NumberOf(stage.device));
  }
  out_.AddPlan(plan);
}

void Annotations::Label(const Work& work, Task& task) const {
  if (!in_window()) {
    const auto leave_out = [](Op& op) {
      op.accesses.clear();
      op.opaque = false;
      op.effect = {};
    };
    std::ranges::for_each(task.ops, leave_out);
    std::ranges::for_each(task.parts, leave_out);
    task.hazards.clear();
    if (task.early) leave_out(*task.early);
    return;
  }
  // A plan says where a layer computes. Its inputs may be copied, and waited for, anywhere.
  const bool computes = work.type() == Type::kLaunch || work.type() == Type::kLibraryCall;
  for (Op& part : task.parts) part.labels.step = work.labels.step;
  for (Op& op : task.ops) {
    op.labels = work.labels;
    if (facts_.has_plan && !computes) op.labels.layer.reset();
  }
  if (task.early) task.early->labels.step = work.labels.step;
}

}  // namespace racecheck::lower
