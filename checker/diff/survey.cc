#include "checker/diff/survey.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/words.h"
#include "checker/schedule/pass.h"
#include "trace/read/reader.h"

namespace racecheck::checker::diff {
namespace {

struct HeadersOnly : Observer {
  bool satisfied() const override { return true; }
};

struct Gaps : trace::Declarations {
  void OnGap(std::string_view reason) override {
    if (!first) first = reason;
  }

  std::optional<std::string> first;
};

// Only the reader sees the whole run: the checker's order could outgrow memory on a wide graph.
absl::Status Validate(std::span<const trace::Input* const> inputs, Survey& survey) {
  Catalog catalog;
  Job job{inputs, {}, catalog};
  const auto opened = ReadWith<HeadersOnly>(job);
  if (!opened.ok()) return opened.status();
  uint64_t expected = 0;
  for (const Process& process : opened->reading.processes) {
    survey.files.push_back({inputs[process.input], process.number});
    Gaps gaps;
    const auto reader = trace::Reader::Open(*inputs[process.input], gaps);
    if (!reader.ok()) return reader.status();
    while ((*reader)->Next() != nullptr) {
    }
    if (!(*reader)->status().ok()) return (*reader)->status();
    const std::string who =
        inputs.size() == 1 ? "its trace" : absl::StrCat("the trace of process ", process.number);
    if ((*reader)->cut()) survey.missing.push_back(who + " is cut short");
    if (gaps.first) survey.missing.push_back(absl::StrCat(who, " has a gap: ", *gaps.first));
    expected =
        std::max<uint64_t>({expected, (*reader)->header().process_count, process.number + 1});
  }
  if (expected > inputs.size()) {
    survey.missing.push_back(absl::StrCat("it has ", Count(expected, "process"), ", and ",
                                          Count(inputs.size(), "trace"), " to show for them"));
  }
  return absl::OkStatus();
}

void AddAccesses(const StreamedOp& op, Survey& survey) {
  absl::flat_hash_set<uint64_t> seated;
  const uint64_t step = op.step.value_or(0);
  for (const v1::Access& access : *op.accesses) {
    survey.has_roles |= !access.role().empty();
    survey.has_digests |= access.has_digest();
    if (access.request() == 0) continue;
    survey.has_positions |= access.has_position();
    Request& request =
        survey.requests.try_emplace(access.request(), Request{survey.requests.size()})
            .first->second;
    if (seated.insert(access.request()).second) {
      request.seat = std::max<uint64_t>(request.seat, seated.size() - 1);
    }
    auto pass = std::ranges::lower_bound(request.passes, step, {}, &Request::Pass::step);
    if (pass == request.passes.end() || pass->step != step)
      pass = request.passes.insert(pass, {step});
    if (!access.has_position() || access.mode() == v1::Access::READ) continue;
    pass->first = std::min(pass->first, access.position());
    pass->last = std::max(pass->last, access.position());
  }
}

// A step that writes from the very start, as one that takes a whole cache does, redoes nothing.
void FindRedone(std::vector<Request::Pass>& passes) {
  const uint64_t start = std::ranges::min(passes, {}, &Request::Pass::first).first;
  for (size_t i = passes.size() - 1; i > 0; --i) {
    passes[i - 1].redone_from =
        std::min(passes[i].redone_from, passes[i].first == start ? UINT64_MAX : passes[i].first);
  }
}

std::string InWords(const v1::LayerPlan& plan) {
  std::vector<std::string> stages;
  for (const v1::LayerPlan::Stage& stage : plan.stage()) {
    if (stage.begin() >= stage.end()) continue;
    const std::span<const uint32_t> devices(stage.device().data(), stage.device_size());
    stages.push_back(absl::StrCat(stage.begin(), "-", stage.end() - 1, " on ",
                                  devices.empty() ? "the host" : Numbered("device", devices)));
  }
  return "layers " + absl::StrJoin(stages, ", ");
}

std::vector<uint64_t> InOrderOfArrival(const Survey& survey) {
  std::vector<uint64_t> ids(survey.requests.size());
  for (const auto& [id, request] : survey.requests) ids[request.arrival] = id;
  return ids;
}

}  // namespace

bool DoesWork(const StreamedOp& streamed) {
  const v1::Op& op = *streamed.op;
  return !streamed.accesses->empty() || op.opaque() || op.has_collective() ||
         (op.action_case() == v1::Op::ACTION_NOT_SET && !op.has_release());
}

bool Request::IsRedone(uint64_t step, uint64_t position) const {
  const auto pass = std::ranges::lower_bound(passes, step, {}, &Pass::step);
  return pass != passes.end() && position >= pass->redone_from;
}

uint64_t Survey::NumberOf(OpId id) const {
  const auto& own = launches[id.process];
  const auto later = std::ranges::lower_bound(own, std::pair(id.position, uint64_t{0}));
  return first_numbers[id.process] + id.position + id.inner +
         (later == own.begin() ? 0 : later[-1].second);
}

SiteCount Survey::CountOf(Word site) const {
  const auto found = sites.find(site);
  return found == sites.end() ? SiteCount{} : found->second;
}

absl::StatusOr<Survey> TakeSurvey(std::span<const trace::Input* const> inputs, Words& words) {
  Survey survey;
  if (absl::Status status = Validate(inputs, survey); !status.ok()) return status;
  survey.launches.resize(inputs.size());
  std::vector<uint64_t> ops(inputs.size());
  OpStream stream(survey.files, words);
  while (const StreamedOp* op = stream.Next()) {
    ++ops[op->id.process];
    if (op->id.inner > 0) {
      auto& launches = survey.launches[op->id.process];
      if (op->id.inner == 1) launches.emplace_back(op->id.position, 0);
      launches.back().second = op->ordinal - op->id.position;
    }
    if (!DoesWork(*op)) continue;
    SiteCount& count = survey.sites[op->site];
    ++count.all;
    count.set_up += !op->step && !op->layer;
    survey.has_steps |= op->step.has_value();
    survey.has_layers |= op->layer.has_value();
    AddAccesses(*op, survey);
  }
  if (!stream.status().ok()) return stream.status();
  for (auto& [id, request] : survey.requests) FindRedone(request.passes);
  for (size_t place = 0; place < ops.size(); ++place) {
    survey.first_numbers.push_back(survey.ops);
    survey.ops += ops[place];
    for (const v1::LayerPlan& plan : survey.files[place].plans) survey.plans.insert(InWords(plan));
    for (const auto& [id, queue] : survey.files[place].queues) {
      if (queue.has_device()) survey.devices.insert(queue.device());
    }
  }
  return survey;
}

Alignment::Alignment(const Survey& a, const Survey& b, const RequestPairs& given)
    : by_step(a.has_steps && b.has_steps),
      by_layer(a.has_layers && b.has_layers),
      by_role(a.has_roles && b.has_roles),
      by_request(!a.requests.empty() && !b.requests.empty()),
      by_position(a.has_positions && b.has_positions),
      has_digests(a.has_digests && b.has_digests),
      placed_otherwise(a.plans != b.plans || a.devices.size() != b.devices.size()) {
  if (!by_request) return;
  RequestPairs pairs = given;
  const std::vector<uint64_t> ids[] = {InOrderOfArrival(a), InOrderOfArrival(b)};
  for (const uint64_t id : ids[0]) {
    if (given.empty() && b.requests.contains(id)) pairs.emplace_back(id, id);
  }
  requests_paired_in_order = pairs.empty() && ids[0].size() == ids[1].size();
  for (size_t i = 0; requests_paired_in_order && i < ids[0].size(); ++i) {
    pairs.emplace_back(ids[0][i], ids[1][i]);
  }
  batched_otherwise = pairs.size() != ids[0].size() || pairs.size() != ids[1].size();
  for (const auto& [first, second] : pairs) {
    requests[0][first] = requests[1][second] = first;
    const Request& in_a = a.requests.at(first);
    const Request& in_b = b.requests.at(second);
    batched_otherwise |= in_a.seat != in_b.seat || in_a.passes != in_b.passes;
  }
}

}  // namespace racecheck::checker::diff
