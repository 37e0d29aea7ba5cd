#include "checker/rules/layer_placement.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checker/report/words.h"

namespace racecheck::checker {
namespace {

std::optional<std::string> Misplacement(const LayerPlans& plans, uint32_t layer, uint32_t device) {
  const std::vector<uint32_t> owners = plans.DevicesOf(layer);
  if (std::ranges::binary_search(owners, device)) return std::nullopt;
  return absl::StrCat("layer ", layer, " is on device ", device, ", but is planned for ",
                      owners.empty() ? "no device" : Numbered("device", owners));
}

}  // namespace

void PlacementRule::Observe(const Task& task, LayerUse use, const LayerPlans& plans, Time time) {
  if (!task.op.device) return;
  const uint64_t place = uint64_t{use.layer} << 32 | *task.op.device;
  if (last_allowed_ == place) return;
  Allowance& allowance = allowances_[place];
  if (!allowance.allowed && allowance.plans_asked != plans.all().size()) {
    allowance = {plans.all().size(),
                 std::ranges::binary_search(plans.DevicesOf(use.layer), *task.op.device)};
  }
  if (allowance.allowed) {
    last_allowed_ = place;
    return;
  }
  Uses& uses = ops_[{use.layer, *task.op.device, use.site}];
  if (uses.count++ > 0) return;
  uses.first = std::make_unique<First>(First{task.op, time});
  uses.first->op.site = use.site;
}

void PlacementRule::Observe(const Buffer& buffer) {
  if (!buffer.layer || !buffer.info.device) return;
  Buffers& buffers = buffers_[{*buffer.layer, *buffer.info.device}];
  if (buffers.count++ == 0) buffers.first = buffer.info.name;
}

void PlacementRule::Check(const LayerPlans& plans, Findings& findings) const {
  if (plans.all().empty()) return;

  std::vector<std::string> details;
  uint64_t misplaced_buffers = 0;
  for (const auto& [place, buffers] : buffers_) {
    if (const auto text = Misplacement(plans, place.first, place.second)) {
      details.push_back(absl::StrCat(Quoted(buffers.first), " of ", *text));
      misplaced_buffers += buffers.count;
    }
  }
  if (Witness* witness = misplaced_buffers == 0 ? nullptr
                                                : findings.Add(Kind::kLayerPlacement, kNoTime,
                                                               Doubt::kNone, misplaced_buffers)) {
    witness->subject = "a layer's buffer is on the wrong device";
    witness->details = std::move(details);
  }

  std::map<std::tuple<Time, uint32_t, SiteId>, std::pair<const Uses*, std::string>> misplaced;
  for (const auto& [place, uses] : ops_) {
    const auto [layer, device, site] = place;
    if (auto text = Misplacement(plans, layer, device)) {
      misplaced[{uses.first->time, layer, site}] = {&uses, std::move(*text)};
    }
  }
  for (const auto& [order, fault] : misplaced) {
    const auto& [uses, text] = fault;
    const FindingKey key(Kind::kLayerPlacement, uses->first->op.site);
    if (Witness* witness = findings.Add(key, kNoTime, Doubt::kNone, uses->count)) {
      witness->parties = {Party{.op = uses->first->op, .time = uses->first->time, .role = "op"}};
      witness->subject = text;
    }
  }
}

}  // namespace racecheck::checker
