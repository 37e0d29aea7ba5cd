#include "checker/diff/flow/cause.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checker/check.h"
#include "checker/report/enums.h"
#include "checker/report/words.h"
#include "checker/rules/kinds.h"
#include "common/status.h"

namespace racecheck::checker::diff::flow {
namespace {

using Kind = Node::Kind;

// A thread inside a kernel has frames of its own, ahead of those of its launch.
bool IsAt(const report::Op& op, const report::Op& site) {
  const auto is_same = [](const report::Frame& a, const report::Frame& b) {
    return a.line() == b.line() && a.function() == b.function();
  };
  return op.name().starts_with(site.name()) && op.frames_size() >= site.frames_size() &&
         std::equal(site.frames().rbegin(), site.frames().rend(), op.frames().rbegin(), is_same);
}

class Inquiry : DivergenceWriter {
 public:
  Inquiry(const Lineup& lineup, const Parting& parting, const RunNames& names)
      : DivergenceWriter(names), lineup_(lineup), parting_(parting), ids_(parting.nodes) {
    for (const int side : {0, 1}) {
      if (ids_[side]) AddOp(side, Described(side, *ids_[side]));
    }
  }

  absl::StatusOr<report::Finding> Conduct(bool strict) && {
    for (const int side : {0, 1}) {
      if (!ids_[side]) continue;
      ASSIGN_OR_RETURN(checks_[side], Check(lineup_.sides[side].run.inputs,
                                            {.strict = strict, .propose_fixes = false}));
    }
    finding_.ops_size() == 1 ? BlameLoneOp(ids_[0] ? 0 : 1) : BlamePair();
    Detail(Spread());
    return std::move(finding_);
  }

 private:
  const Node& node(int side) const { return lineup_.sides[side][*ids_[side]]; }
  const std::string& ConfigOf(int side) const { return lineup_.words[node(side).config]; }

  report::Op Described(int side, NodeId id) const {
    return Describe(lineup_.sides[side].run, lineup_.sides[side][id].op);
  }

  // How many ops of the run `in` have the name that the first op has in the run `side`.
  uint64_t CountIn(int in, int side) const {
    return std::ranges::count(lineup_.sides[in].flow.nodes, node(side).name, &Node::name);
  }

  std::string HowOften(int side) const {
    return absl::StrCat(names_[side], " runs it ", Count(CountIn(side, side), "time"), ", and ",
                        names_[1 - side], " ", Count(CountIn(1 - side, side), "time"));
  }

  void BlameLoneOp(int side) {
    Headline("missing", absl::StrCat("only ", names_[side], " has this op"));
    const uint64_t in_other = CountIn(1 - side, side);
    if (RoundsAtBoundary(lineup_, side, *ids_[side])) {
      Cause("rounding", absl::StrCat("rounding at a stage's boundary: it packs ",
                                     Count(node(side).reads.front().size, "byte"), " into ",
                                     WithCommas(node(side).BytesWritten()), ", which ",
                                     names_[1 - side], " passes on whole"));
      finding_.set_advice(
          "hand the values to the next device in the type that they were computed in");
    } else if (lineup_.smaller && in_other == 0) {
      Cause("config", "the size of the batch picks this kernel, and " + names_[1 - side] +
                          " does its work with others");
    } else if (node(side).computes() && in_other != 0 && in_other < CountIn(side, side)) {
      Cause("dropped", "a layer or a step was dropped: " + HowOften(side));
    } else {
      Cause("structure", "the runs do different work");
    }
    BlameFinding(ids_);
  }

  void BlamePair() {
    // In the larger of two batches, other requests' rows would count as other inputs.
    std::array<std::vector<const Value*>, 2> inputs;
    for (const int side : {0, 1}) {
      inputs[side] = lineup_.OtherInputs(side, *ids_[side], ids_[1 - side]);
      std::erase_if(inputs[side], [](const Value* input) { return input->approximate; });
    }
    const bool reads_other_bytes = lineup_.smaller
                                       ? !inputs[*lineup_.smaller].empty() && !IsLaunchedOtherwise()
                                       : !inputs[0].empty() || !inputs[1].empty();
    if (node(0).is_read_back || (reads_other_bytes && node(0).name == node(1).name)) {
      Headline("inputs", "it is the first op to read different bytes");
      if (HasOtherLayers(inputs)) {
        Cause("dropped", "a layer or a step was dropped or repeated: " + HowOften(0));
        return;
      }
      return BlameInputs({WriterOf(0, inputs[0]), WriterOf(1, inputs[1])});
    }
    Headline("outputs", lineup_.smaller     ? "it is the first op whose results depend on the batch"
                        : reads_other_bytes ? "it is the first op whose outputs differ"
                                            : "its inputs are equal and its outputs differ");
    BlameOutputs();
  }

  // One split runs the op more often, and here gives it what the other does at another time.
  bool HasOtherLayers(const std::array<std::vector<const Value*>, 2>& inputs) const {
    const auto is_elsewhere = [&](int side) {
      return !inputs[side].empty() && lineup_.OtherHas(side, *inputs[side].front());
    };
    return lineup_.is_placed_otherwise && node(0).computes() && CountIn(0, 0) != CountIn(1, 0) &&
           (is_elsewhere(0) || is_elsewhere(1));
  }

  bool IsLaunchedOtherwise() const {
    return lineup_.LaunchOf(node(0)) != lineup_.LaunchOf(node(1));
  }

  void BlameOutputs() {
    bool found = false;
    if (node(0).name != node(1).name) {
      found = Cause("config", "another kernel does this work");
      ShowConfigs(lineup_.words[node(0).name], lineup_.words[node(1).name]);
    } else if (ConfigOf(0) != ConfigOf(1)) {
      found = Cause("config", IsLaunchedOtherwise() || !lineup_.smaller
                                  ? "a different config"
                                  : "its order of summing depends on the size of the batch");
      ShowConfigs(ConfigOf(0), ConfigOf(1));
    }
    const auto either = [&](bool Node::* trait) { return node(0).*trait || node(1).*trait; };
    found |= either(&Node::sums_floats) ? BlameFloatAtomics() : BlameFinding(ids_);
    if (found) return;
    if (either(&Node::may_sum_floats)) found = BlameFloatAtomics();
    if (either(&Node::may_take_tickets)) found = BlameTicket();
    // A kernel that meets its peers can be upset by a race in its launch before, from elsewhere.
    found = found || BlameFinding(ids_, /*at_any_call=*/true);
    if (!found) Cause("kernel", "inside this kernel, or in its arguments that are not pointers");
  }

  bool BlameFloatAtomics() {
    finding_.set_advice("keep each part of the sum, and add the parts in a fixed order");
    return Cause("atomic-order",
                 "float atomics: the sum is rounded in the order that threads arrive");
  }

  bool BlameTicket() {
    finding_.set_advice("number the threads by a prefix count, or sort what they write");
    return Cause("ticket",
                 "a ticket: an atomic's result picks an address or a value, in the order that "
                 "threads arrive");
  }

  // The last op to write the first of those inputs.
  std::optional<NodeId> WriterOf(int side, const std::vector<const Value*>& inputs) const {
    std::optional<NodeId> last;
    if (inputs.empty() && !node(side).is_read_back) return last;
    const Value* input = inputs.empty() ? nullptr : inputs.front();
    lineup_.sides[side].flow.ForEachProducer(*ids_[side], input, [&](NodeId producer) {
      const Node& writer = lineup_.sides[side][producer];
      // It may only have read a part of an upload that both runs make.
      const bool is_beside_the_point =
          input != nullptr && writer.kind == Kind::kCopies &&
          std::ranges::any_of(writer.writes, [&](const Value& value) {
            return value.digest != input->digest && lineup_.OtherHas(side, value);
          });
      if (!is_beside_the_point) last = std::max(last.value_or(0), producer);
    });
    return last;
  }

  void BlameInputs(const std::array<std::optional<NodeId>, 2>& writers) {
    const auto either_is = [&](Kind kind) {
      return (writers[0] && lineup_.sides[0][*writers[0]].kind == kind) ||
             (writers[1] && lineup_.sides[1][*writers[1]].kind == kind);
    };
    const bool is_given = !either_is(Kind::kComputes) && writers[0] && writers[1];
    // A race of the reader is beside the point if each run was given other bytes.
    const bool is_uploaded =
        writers[0] && writers[1] && either_is(Kind::kCopies) && !either_is(Kind::kFills);
    if (BlameFinding(writers) || (!is_uploaded && BlameFinding(ids_))) return;
    if (is_uploaded) {
      Cause("input", "the runs' inputs: the host gave them different bytes");
    } else if (is_given) {
      Cause("input", "a fill of another size or value");
    } else if (!writers[0] && !writers[1]) {
      Cause("input", "no op of the trace writes these bytes, so they may be uninitialised");
      return;
    } else if (writers[0] &&
               lineup_.sides[0].matches[*writers[0]].state == Match::State::kUnhashed) {
      Cause("input", "at or before the op that wrote them, whose results were not hashed");
    } else if (writers[0] && lineup_.sides[0].matches[*writers[0]].counterpart == writers[1]) {
      Cause("structure", "it reads another part of what this op wrote, or that has changed since");
    } else {
      Cause("structure", "they were written by different ops");
    }
    std::string words[2] = {"no op", "no op"};
    for (const int side : {0, 1}) {
      if (!writers[side]) continue;
      *out().add_because() = Described(side, *writers[side]);
      words[side] = Whereabouts(*out().because().rbegin());
    }
    ShowBoth(words[0], words[1]);
  }

  // One of the checker's own that has a side at one of these ops. A race can cause the others.
  bool BlameFinding(const std::array<std::optional<NodeId>, 2>& ops, bool at_any_call = false) {
    for (const Family family : {Family::kRace, Family::kLifetime, Family::kWrongBytes}) {
      for (const int side : {0, 1}) {
        const report::Finding* finding =
            ops[side] ? FindingAt(side, *ops[side], family, at_any_call) : nullptr;
        if (finding == nullptr) continue;
        Cause(*finding, side);
        for (const report::Op& op : finding->ops()) {
          Detail(absl::StrCat("  ", op.role(), ": ", Whereabouts(op)));
        }
        return true;
      }
    }
    return false;
  }

  const report::Finding* FindingAt(int side, NodeId id, Family family, bool at_any_call) const {
    report::Op site = Described(side, id);
    if (at_any_call) site.clear_frames();
    const auto is_at_site = [&](const report::Op& op) { return IsAt(op, site); };
    for (const report::Finding& finding : checks_[side].findings()) {
      const bool is_of_family = FamilyOf(report::KindOf(finding)) == family;
      if (is_of_family && std::ranges::any_of(finding.ops(), is_at_site)) return &finding;
    }
    return nullptr;
  }

  std::string Spread() const {
    const std::string ops = Count(std::ranges::max(parting_.spread), "op");
    switch (parting_.reach) {
      case Reach::kHost:
        return absl::StrCat("spread: through ", ops, ", to what the host reads back");
      case Reach::kBoiledDown:
        return absl::StrCat("spread: through ", ops,
                            ", to one that boils them down, as picking a token does; "
                            "this time that hid the difference from the host");
      default:
        return absl::StrCat("spread: through ", ops, ", to results that nothing reads");
    }
  }

  const Lineup& lineup_;
  const Parting& parting_;
  const std::array<std::optional<NodeId>, 2> ids_;
  std::array<report::Report, 2> checks_;
};

}  // namespace

absl::StatusOr<report::Finding> Explain(const Lineup& lineup, const Parting& parting,
                                        const RunNames& names, bool strict) {
  return Inquiry(lineup, parting, names).Conduct(strict);
}

}  // namespace racecheck::checker::diff::flow
