#include "checker/diff/survey.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/words.h"
#include "common/status.h"

namespace racecheck::checker::diff {
namespace {

constexpr uint32_t kOpsPerTurn = 64;

struct HeadersOnly : Observer {
  bool satisfied() const override { return true; }
};

// The run has been read to its end.
void NoteWhatIsMissing(const RunReader& run, Survey& survey) {
  const size_t files = survey.processes.size();
  uint64_t expected = 0;
  for (size_t i = 0; i < files; ++i) {
    const FileReader& file = run.file(i);
    const uint32_t number = survey.processes[i].number;
    const std::string who =
        files == 1 ? "its trace" : absl::StrCat("the trace of process ", number);
    if (file.reader().cut()) survey.missing.push_back(who + " is cut short");
    if (const auto& gaps = file.names().gaps; !gaps.empty()) {
      survey.missing.push_back(absl::StrCat(who, " has a gap: ", gaps.begin()->first));
    }
    expected = std::max<uint64_t>({expected, file.reader().header().process_count, number + 1});
  }
  if (expected > files) {
    survey.missing.push_back(absl::StrCat("it has ", Count(expected, "process"), ", and ",
                                          Count(files, "trace"), " to show for them"));
  }
}

uint64_t HashOfKeys(const ListedOp& op) {
  uint64_t sum = 0;
  for (const trace::Access& access : op.accesses) {
    const trace::Labels& labels = *access.labels;
    bool is_empty = access.size == 0;
    for (const trace::Dimension& dimension : access.dimensions) is_empty |= dimension.count == 0;
    const uint64_t form = uint64_t{static_cast<uint32_t>(access.atomic.type)} << 8 |
                          static_cast<uint64_t>(access.mode) << 3 | access.atomic.returns << 2 |
                          labels.digest.has_value() << 1 | is_empty;
    sum += Mix(Mix(Mix(1, form), labels.request), labels.position.value_or(UINT64_MAX));
  }
  return Mix(Mix(sum, op.info.step.value_or(UINT64_MAX)), op.info.layer.value_or(UINT32_MAX));
}

void AddToCount(const ListedOp& listed, SiteCount& count) {
  const OpInfo& op = listed.info;
  if (count.all++ == 0) count.only_queue = op.queue;
  if (count.only_queue != op.queue || op.graph) count.only_queue.reset();
  count.set_up += !op.step && !op.layer;
  count.keys = Mix(count.keys, HashOfKeys(listed));
}

Request::Pass& PassAt(std::vector<Request::Pass>& passes, uint64_t step) {
  if (!passes.empty() && passes.back().step == step) return passes.back();
  const auto pass = std::ranges::lower_bound(passes, step, {}, &Request::Pass::step);
  return pass != passes.end() && pass->step == step ? *pass : *passes.insert(pass, {step});
}

// `number` is different for each op, and not 0.
void AddAccesses(const ListedOp& op, uint64_t number, Survey& survey) {
  uint64_t seats = 0;
  uint64_t last_request = 0;
  Request::Pass* pass = nullptr;
  for (const trace::Access& access : op.accesses) {
    const trace::Labels& labels = *access.labels;
    survey.has_roles |= !labels.role.empty();
    survey.has_digests |= labels.digest.has_value();
    if (labels.request == 0) continue;
    survey.has_positions |= labels.position.has_value();
    if (std::exchange(last_request, labels.request) != labels.request) {
      const auto [entry, added] = survey.requests.try_emplace(labels.request);
      Request& request = entry->second;
      if (added) request.arrival = survey.requests.size() - 1;
      if (std::exchange(request.seated_in, number) != number) {
        request.seat = std::max(request.seat, seats++);
      }
      pass = &PassAt(request.passes, op.info.step.value_or(0));
    }
    if (!labels.position || access.mode == trace::Mode::kRead) continue;
    pass->first = std::min(pass->first, *labels.position);
    pass->last = std::max(pass->last, *labels.position);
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

std::string InWords(const LayerPlan& plan) {
  std::vector<std::string> stages;
  for (const auto& [layers, devices] : plan.stages) {
    if (layers.begin >= layers.end) continue;
    stages.push_back(absl::StrCat(layers.begin, "-", layers.end - 1, " on ",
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

Word Words::Intern(std::string_view text) {
  if (const auto known = words_.find(View(text)); known != words_.end()) return known->second;
  const auto word = static_cast<Word>(texts_.size());
  words_.emplace(texts_.emplace_back(text), word);
  return word;
}

Word Words::Of(const Site& site) {
  return Intern(site.name.empty() && !site.frames.empty() ? site.frames[0].function : site.name);
}

Word SiteWords::Of(SiteId site) {
  std::optional<Word>& word = known_.Grown(site).site;
  if (!word) word = words_.Of(catalog_.site(site));
  return *word;
}

Word SiteWords::RoleOf(SiteId site, size_t access, std::string_view role) {
  auto& roles = known_.Grown(site).roles;
  if (access >= roles.size()) roles.resize(access + 1);
  auto& [text, word] = roles[access];
  if (text == role) return word;
  word = words_.Intern(role);
  text = words_[word];
  return word;
}

bool DoesWork(const ListedOp& listed) {
  const trace::Op& op = *listed.op;
  return !listed.accesses.empty() || op.opaque || op.action == trace::Action::kCollective ||
         (op.action == trace::Action::kNone && op.release == nullptr);
}

RunReader::RunReader(Survey& survey) : plans_(survey.layer_plans) {
  Observer& observer = *this;
  for (uint32_t i = 0; i < survey.processes.size(); ++i) {
    FileReader& file = files_.emplace_back(survey.catalog, observer);
    status_.Update(file.Open(*survey.inputs[survey.processes[i].input], i));
    waiting_.insert({.process = i});
  }
}

const ListedOp* RunReader::Next() {
  while (status_.ok() && (left_in_turn_ > 0 || !waiting_.empty())) {
    if (left_in_turn_ == 0) {
      turn_ = waiting_.extract(waiting_.begin()).value();
      left_in_turn_ = kOpsPerTurn;
    }
    if (const ListedOp* op = files_[turn_.process].Next()) {
      turn_ = {op->info.step.value_or(turn_.step), turn_.ops + 1, turn_.process};
      if (--left_in_turn_ == 0) waiting_.insert(turn_);
      return op;
    }
    status_ = files_[turn_.process].reader().status();
    left_in_turn_ = 0;
  }
  return nullptr;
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
  Survey survey{inputs};
  // A whole Pass could outgrow memory on a wide graph, so it only puts the files in order.
  Job job{inputs, {}, survey.catalog};
  ASSIGN_OR_RETURN(const auto opened, ReadWith<HeadersOnly>(job));
  survey.processes = opened.reading.processes;
  survey.launches.resize(inputs.size());
  std::vector<uint64_t> ops(inputs.size());
  RunReader run(survey);
  SiteWords site_words(survey.catalog, words);
  uint64_t working_ops = 0;
  while (const ListedOp* listed = run.Next()) {
    const OpInfo& op = listed->info;
    ++ops[op.id.process];
    if (op.id.inner > 0) {
      auto& launches = survey.launches[op.id.process];
      if (op.id.inner == 1) launches.emplace_back(op.id.position, 0);
      launches.back().second = listed->ordinal - op.id.position;
    }
    if (!DoesWork(*listed)) continue;
    AddToCount(*listed, survey.sites[site_words.Of(op.site)]);
    survey.has_effects |= !listed->op->effect.empty();
    survey.has_steps |= op.step.has_value();
    survey.has_layers |= op.layer.has_value();
    AddAccesses(*listed, ++working_ops, survey);
  }
  RETURN_IF_ERROR(run.status());
  NoteWhatIsMissing(run, survey);
  for (auto& [id, request] : survey.requests) FindRedone(request.passes);
  for (const uint64_t count : ops) {
    survey.first_numbers.push_back(survey.ops);
    survey.ops += count;
  }
  for (const LayerPlan& plan : survey.layer_plans.all()) survey.plans.insert(InWords(plan));
  for (uint32_t i = 0; i < survey.catalog.queue_count(); ++i) {
    if (const auto device = survey.catalog.queue(QueueId{i}).device) survey.devices.insert(*device);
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
    requests_keep_ids &= first == second;
    const Request& in_a = a.requests.at(first);
    const Request& in_b = b.requests.at(second);
    batched_otherwise |= in_a.seat != in_b.seat || in_a.passes != in_b.passes;
  }
}

}  // namespace racecheck::checker::diff
