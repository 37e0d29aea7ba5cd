#include "checker/explain/findings.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/explain/describer.h"
#include "checker/explain/timeline.h"
#include "checker/report/enums.h"
#include "checker/report/words.h"
#include "common/status.h"
#include "geometry/describe.h"

namespace racecheck::checker {
namespace {

struct Uncertainty {
  const char* reason = nullptr;
  const char* to_settle = nullptr;
};

Uncertainty UncertaintyOf(Doubt doubt) {
  switch (doubt) {
    case Doubt::kNone:
      break;
    case Doubt::kApproximate:
      return {"an access is approximate, so the op may not touch these bytes",
              "add the wait, or declare exactly what the op touches"};
    case Doubt::kUndecided:
      return {"the shapes are too irregular to decide which bytes they share",
              "declare the accesses in simpler pieces"};
    case Doubt::kOpaqueWriter:
      return {"an opaque op comes first, and may have written these bytes",
              "declare what the opaque op touches"};
    case Doubt::kInferredPlan:
      return {"the plan was inferred, and the program may mean to run its layers so",
              "state the plan and the steps, or suppress this"};
    case Doubt::kObservedOrder:
      return {
          "in this run the one came after the other, but no synchronisation between the host "
          "threads or processes was seen",
          "wait for the stream, join the thread, use a condition variable, or state a flag's "
          "hand-off with "
          "`racecheck_release_flag` and `racecheck_acquire_flag` of racecheck/annotate.h"};
    case Doubt::kObservedOrderUnread:
      return {
          "memory or disk ran short before it was known whether the host's threads or processes "
          "ran the ops in order",
          "give the check more of them"};
  }
  return {};
}

int64_t Saturated(geometry::Address value) {
  return static_cast<int64_t>(std::clamp<geometry::Address>(value, INT64_MIN, INT64_MAX));
}

report::Overlap Range(geometry::Address begin, geometry::Address end, bool every_byte) {
  report::Overlap range;
  range.set_begin(Saturated(begin));
  range.set_end(Saturated(end));
  range.set_every_byte(every_byte);
  return range;
}

std::optional<report::Overlap> SharedBytes(const geometry::Region& a, const geometry::Region& b,
                                           geometry::Address origin) {
  const std::optional<geometry::Overlap> overlap = geometry::DescribeOverlap(a, b, origin);
  if (!overlap) return std::nullopt;
  report::Overlap shared = Range(overlap->first, overlap->last + 1,
                                 overlap->extent != geometry::Overlap::Extent::kScattered);
  if (const std::optional<geometry::Rectangle>& rectangle = overlap->rectangle) {
    report::Overlap::Tile& tile = *shared.mutable_tile();
    tile.set_pitch_bytes(rectangle->pitch_bytes);
    tile.set_row_begin(rectangle->row_begin);
    tile.set_row_end(rectangle->row_end);
    tile.set_column_begin(rectangle->column_begin_bytes);
    tile.set_column_end(rectangle->column_end_bytes);
  }
  return shared;
}

// The bytes that show the mistake.
std::optional<report::Overlap> BytesOf(Kind kind, const Witness& witness,
                                       geometry::Address origin) {
  if (InfoOf(kind).one_byte != nullptr) {
    if (!witness.byte) return std::nullopt;
    return Range(*witness.byte - origin, *witness.byte - origin + 1, true);
  }
  if (witness.parties.empty()) return std::nullopt;
  const std::optional<geometry::Region>& first = witness.parties.front().region;
  const std::optional<geometry::Region>& second = witness.parties.back().region;
  if (!first || !second) return std::nullopt;
  if (witness.parties.size() == 2) return SharedBytes(*first, *second, origin);
  return Range(first->start - origin, first->end() - origin, first->axes.empty());
}

std::pair<Time, Time> TimesOf(const Witness& witness) {
  if (witness.parties.empty()) return {};
  const Time other =
      witness.unordered_with != kNoTime ? witness.unordered_with : witness.parties.back().time;
  return {witness.parties.front().time, other};
}

class Explainer {
 public:
  // Without a timeline, findings get no context.
  Explainer(const Catalog& catalog, const Analysis& analysis, Timeline* timeline)
      : describer_(catalog, analysis.reading.processes), analysis_(analysis), timeline_(timeline) {}

  std::vector<report::Finding> ExplainAll() {
    std::vector<report::Finding> explained;
    for (const Finding& finding : analysis_.findings.all()) explained.push_back(Explain(finding));
    return explained;
  }

 private:
  const Task* TaskAt(Time time) const {
    return timeline_ == nullptr ? nullptr : timeline_->TaskAt(time);
  }

  report::Finding Explain(const Finding& finding) {
    Witness witness = finding.witness;
    for (Party& party : witness.parties) Complete(party, witness.space);

    report::Finding out;
    out.set_kind(Name(finding.key.kind));
    out.set_severity(report::Name(finding.severity));
    out.set_count(finding.count);
    if (finding.key.is_within_kernel) out.set_inside_kernel(true);
    if (const Uncertainty doubt = UncertaintyOf(witness.doubt); doubt.reason != nullptr) {
      out.set_possible_because(doubt.reason);
      out.set_to_settle(doubt.to_settle);
    }
    for (const Party& party : witness.parties) {
      const Terms* terms = describer_.TermsOf(party.op.site);
      if (witness.doubt == Doubt::kApproximate && terms != nullptr && !terms->doubt.empty())
        out.set_possible_because(terms->doubt);
    }
    for (const std::string& detail : witness.details) out.add_details(detail);
    if (witness.ordered_wrongly) {
      out.add_details(finding.key.kind == Kind::kUseAfterFree
                          ? "the use comes after the free in every schedule"
                          : "the use comes before the alloc in every schedule");
    }

    const auto owner =
        std::ranges::find_if(witness.parties, [](const Party& p) { return p.buffer.has_value(); });
    const std::optional<BufferInfo> buffer =
        owner == witness.parties.end() ? std::nullopt : owner->buffer;
    for (const Party& party : witness.parties) {
      report::Op& op = *out.add_ops() = describer_.Describe(party.op);
      op.set_role(std::string(party.role));
      if (!party.thread.empty()) op.set_place(party.thread);
      if (!party.op_known && timeline_ == nullptr) op.set_place("earlier in the run");
      const Task* task = TaskAt(party.time);
      if (task != nullptr && !task->part.empty()) {
        out.add_details(absl::StrCat("the ", op.role(), " is by ", task->part));
      }
      if (party.buffer && buffer && party.buffer->name != buffer->name)
        op.set_buffer(party.buffer->name);
    }
    if (buffer) *out.mutable_buffer() = Describe(*buffer);
    if (auto bytes = BytesOf(finding.key.kind, witness, buffer ? buffer->base : 0)) {
      *out.mutable_overlap() = std::move(*bytes);
    }
    if (const Task* other = TaskAt(witness.unordered_with)) {
      witness.subject = "an op with an unknown footprint runs beside other work";
      out.add_details(absl::StrCat("it is unordered with ", describer_.Mention(other->op)));
    }
    out.set_message(Message(finding, witness, out));
    if (finding.key.kind != Kind::kStaleRead && timeline_ != nullptr) AddLastOrder(witness, out);
    if (FamilyOf(finding.key.kind) == Family::kRace) AddIssueOrder(finding, out);
    return out;
  }

  void Complete(Party& party, uint64_t space) const {
    const Task* task = party.op_known ? nullptr : TaskAt(party.time);
    if (task == nullptr) return;
    party.op = task->op;
    for (const MemoryAccess& access : task->accesses) {
      if (access.buffer && access.space.number == space && access.region == party.region) {
        party.buffer = access.buffer->info;
      }
    }
  }

  report::Buffer Describe(const BufferInfo& buffer) const {
    report::Buffer out;
    out.set_name(buffer.name);
    out.set_size(buffer.size);
    if (buffer.device) out.set_device(*buffer.device);
    if (buffer.unit_bytes != 0) {
      out.set_unit(buffer.unit);
      out.set_unit_bytes(buffer.unit_bytes);
      out.mutable_shape()->Assign(buffer.shape.begin(), buffer.shape.end());
    }
    if (buffer.allocated_at)
      *out.mutable_allocated_at() = describer_.Describe(*buffer.allocated_at);
    return out;
  }

  static std::string Message(const Finding& finding, const Witness& witness,
                             const report::Finding& out) {
    const std::string kind = (out.has_possible_because() ? "possible " : "") + out.kind();
    if (!witness.subject.empty()) return absl::StrCat(kind, ": ", witness.subject);
    std::string text =
        absl::StrCat(kind, " ", finding.key.info().before_buffer, " ",
                     out.has_buffer() ? Quoted(out.buffer().name()) : "unnamed memory");
    if (out.buffer().has_device()) absl::StrAppend(&text, " (device ", out.buffer().device(), ")");
    return text;
  }

  // Only within one thread is that order the program's, and so the same in every run.
  void AddIssueOrder(const Finding& finding, report::Finding& out) const {
    const auto [a, b] = TimesOf(finding.witness);
    if (timeline_ == nullptr && a != b && analysis_.reading.processes.size() == 1) {
      // The threads are not known. To count the order is the side that hides nothing.
      const bool is_both = finding.low_came_later && finding.high_came_later;
      return out.set_issue_order(is_both ? "both" : "as listed");
    }
    const Task* first = TaskAt(a);
    const Task* second = TaskAt(b);
    if (first == nullptr || second == nullptr || !first->thread ||
        first->thread != second->thread || first->op.id.position == second->op.id.position) {
      return;
    }
    const bool is_reversed = first->op.id.position > second->op.id.position;
    const SiteId earlier = finding.witness.parties[is_reversed ? 1 : 0].op.site;
    const bool also_came_later =
        earlier == finding.key.low ? finding.low_came_later : finding.high_came_later;
    out.set_issue_order(also_came_later ? "both" : is_reversed ? "reversed" : "as listed");
  }

  // From the last op that both sides follow, the first wait on the way to either.
  void AddLastOrder(const Witness& witness, report::Finding& out) {
    const auto [a, b] = TimesOf(witness);
    if (a == kNoTime || b == kNoTime || a == b) return;
    const std::optional<Time> common = timeline_->LastCommon(a, b);
    if (!common) {
      out.add_details(timeline_->lost_track() ? "what last ordered them lies too far back to show"
                                              : "nothing ever ordered them");
      return;
    }
    if (*common == a || *common == b) return;
    std::vector<Hop> hops = timeline_->ChainBetween(*common, std::max(a, b));
    const std::vector<Hop> other = timeline_->ChainBetween(*common, std::min(a, b));
    hops.insert(hops.end(), other.begin(), other.end());
    auto wait = std::ranges::find_if(hops, [](const Hop& hop) { return hop.via != Via::kQueue; });
    if (wait == hops.end()) wait = hops.begin();
    if (wait != hops.end()) *out.mutable_last_order() = describer_.Describe(*wait);
  }

  const Describer describer_;
  const Analysis& analysis_;
  Timeline* const timeline_;
};

}  // namespace

absl::StatusOr<std::vector<report::Finding>> ExplainFindings(Job& job, const Analysis& analysis) {
  std::vector<std::pair<Time, Time>> pairs;
  for (const Finding& finding : analysis.findings.all()) {
    const auto [a, b] = TimesOf(finding.witness);
    if (a != b) pairs.emplace_back(a, b);
  }
  auto timeline = std::make_unique<Timeline>(pairs);
  if (!pairs.empty()) {
    ASSIGN_OR_RETURN(auto observed, ReadWith<Timeline>(job, pairs));
    timeline = std::move(observed.observer);
  }
  return Explainer(job.catalog, analysis, timeline.get()).ExplainAll();
}

std::vector<report::Finding> DescribeFindings(const Catalog& catalog, const Analysis& analysis) {
  return Explainer(catalog, analysis, nullptr).ExplainAll();
}

}  // namespace racecheck::checker
