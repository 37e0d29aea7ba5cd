#include "checker/diff/blame.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/check.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/words.h"
#include "checker/rules/single_op.h"
#include "common/status.h"

namespace racecheck::checker::diff {
namespace {

// How far back, and how widely, ops that were not compared are followed.
constexpr int kMaxHops = 4;
constexpr size_t kMaxFollowed = 16;

std::string NameOf(const Bytes& bytes) {
  return bytes.buffer ? Quoted(bytes.buffer->name) : "unnamed memory";
}

// What one run shows about the op.
struct Evidence {
  std::vector<Operand> equal;
  std::vector<Operand> different;
  Suspect op;                    // With the bytes that differ or were not compared.
  Suspect op_with_equal;         // With the inputs that were equal when they were hashed.
  std::optional<Race> race;      // On the first.
  std::vector<Suspect> writers;  // Of the first.
  std::vector<report::Finding> findings;
};

bool Lists(std::span<const Operand> operands, const Bytes& bytes) {
  return std::ranges::any_of(operands, [&](const Operand& operand) {
    return operand.writes == bytes.accessor.writes() && operand.offset == bytes.offset() &&
           bytes.index.value_or(operand.index) == operand.index;
  });
}

class Inquiry : DivergenceWriter {
 public:
  Inquiry(const Case& of, const Difference& difference)
      : DivergenceWriter(of.names),
        case_(of),
        units_(difference.units),
        judgement_(difference.judgement) {
    const Unit& unit = difference.any();
    for (const int side : {0, 1}) {
      if (units_[side].work != nullptr) AddOp(side, Describe(*of.runs.survey[side], work(side).op));
    }
    if (unit.row.first != 0) out().set_request(unit.row.first);
    if (unit.row.second) out().set_position(*unit.row.second);
  }

  absl::StatusOr<report::Finding> Conduct() && {
    if (finding_.ops_size() == 1) {
      Headline("missing", absl::StrCat("only ", finding_.ops(0).role(), " has this op"));
      if (!BlamePlan()) Cause("structure", "the runs do different work");
      return std::move(finding_);
    }
    DescribeOperands();
    if (!judgement_.values_differ()) {
      judgement_.config_differs ? Headline("config", "it has another config")
                                : Headline("shape", "it touches other amounts of memory");
      if (!BlameConfig() && !BlamePlan()) Cause("structure", "the runs do different work");
      return std::move(finding_);
    }
    judgement_.inputs_differ
        ? Headline("inputs", "it is the first op to read different bytes")
        : Headline("outputs", judgement_.inputs_compared
                                  ? "its inputs are equal and its outputs differ"
                                  : "it is the first op whose outputs differ");
    for (const int side : {0, 1}) {
      RETURN_IF_ERROR(Gather(side));
    }
    RETURN_IF_ERROR(Decide());
    return std::move(finding_);
  }

 private:
  const Work& work(int side) const { return *units_[side].work; }

  void DescribeOperands() {
    std::vector<std::string> parts;
    std::string sizes[2];
    Judge(units_[0], units_[1], case_.runs.alignment, [&](const Operand* a, const Operand* b) {
      const Operand& either = a != nullptr ? *a : *b;
      const std::string what =
          absl::StrCat(either.writes ? "writes" : "reads", either.role != 0 ? " " : "",
                       either.role != 0 ? Quoted(case_.runs.words[either.role]) : "");
      if (a == nullptr || b == nullptr) {
        std::string& list = sizes[a == nullptr];
        if (list.empty()) list = absl::StrCat(what, " (", Count(either.bytes, "byte"), ")");
        return;
      }
      if (!a->digest || !b->digest) {
        unhashed_inputs_ |= !a->writes;
        return;
      }
      const bool same = a->digest == b->digest;
      (same ? evidence_[0].equal : evidence_[0].different).push_back(*a);
      (same ? evidence_[1].equal : evidence_[1].different).push_back(*b);
      if (same || !parts.empty() || a->writes == judgement_.inputs_differ) return;
      parts.push_back(absl::StrCat("it ", what, either.role != 0 ? " " : " bytes ",
                                   "with the digests ", absl::Hex(*a->digest, absl::kZeroPad16),
                                   " and ", absl::Hex(*b->digest, absl::kZeroPad16)));
    });
    if (!parts.empty() && out().has_request()) {
      absl::StrAppend(&parts[0], ", for request ", out().request());
      if (out().has_position()) absl::StrAppend(&parts[0], " at position ", out().position());
    }
    for (const int side : {0, 1}) {
      if (sizes[side].empty() || judgement_.values_differ()) continue;
      parts.push_back(absl::StrCat("in ", case_.names[side], " it ", sizes[side]));
    }
    if (!parts.empty()) Detail(absl::StrJoin(parts, "; "));
  }

  absl::Status Gather(int side) {
    Evidence& evidence = evidence_[side];
    RunOrder& order = *case_.orders[side];
    ASSIGN_OR_RETURN(const std::optional<Suspect> located, order.Locate(work(side).op.id));
    if (!located) return absl::OkStatus();
    evidence.op = *located;
    // The checker's accesses follow the trace's one for one, unless an approximate one was clipped.
    if (evidence.op.bytes.size() == work(side).accesses) {
      for (uint32_t i = 0; Bytes & bytes : evidence.op.bytes) bytes.index = i++;
    }
    std::vector<Operand> other_rows;
    for (const Operand& operand : work(side).operands) {
      if (!operand.shared && operand.row != units_[side].row) other_rows.push_back(operand);
    }
    std::erase_if(evidence.op.bytes,
                  [&](const Bytes& bytes) { return bytes.index && Lists(other_rows, bytes); });
    evidence.op_with_equal = evidence.op;
    std::erase_if(evidence.op.bytes, [&](const Bytes& bytes) {
      const bool is_result = judgement_.inputs_differ && bytes.accessor.mode == trace::Mode::kWrite;
      return is_result || (Lists(evidence.equal, bytes) && !Lists(evidence.different, bytes));
    });
    // What is known to differ is the best lead.
    std::ranges::stable_partition(evidence.op.bytes, [&](const Bytes& bytes) {
      return Lists(evidence.different, bytes) &&
             bytes.accessor.writes() != judgement_.inputs_differ;
    });
    std::erase_if(evidence.op_with_equal.bytes, [&](const Bytes& bytes) {
      return judgement_.inputs_differ || bytes.accessor.writes() || !Lists(evidence.equal, bytes);
    });
    if (!finding_.has_buffer() && !evidence.op.bytes.empty()) NameBuffer(evidence.op.bytes[0]);

    std::vector<Suspect> suspects = {evidence.op};
    for (int hop = 0; hop < kMaxHops && !suspects.empty() && !evidence.race; ++hop) {
      ASSIGN_OR_RETURN(History history, order.Trace(suspects));
      evidence.race = history.race;
      if (hop == 0) evidence.writers = history.writers;
      suspects.clear();
      for (Suspect& writer : history.writers) {
        if (!WasCompared(side, writer) && suspects.size() < kMaxFollowed) {
          suspects.push_back(std::move(writer));
        }
      }
    }
    return absl::OkStatus();
  }

  bool WasCompared(int side, const Suspect& op) const {
    return case_.tally.outputs_compared[side].Contains(case_.runs.survey[side]->NumberOf(op.id));
  }

  void NameBuffer(const Bytes& bytes) {
    if (!bytes.buffer) return;
    report::Buffer& buffer = *finding_.mutable_buffer();
    buffer.set_name(bytes.buffer->name);
    buffer.set_size(bytes.buffer->size);
    if (bytes.buffer->device) buffer.set_device(*bytes.buffer->device);
    if (finding_.details_size() > 0) {
      absl::StrAppend(finding_.mutable_details(0), ", in ", NameOf(bytes));
    }
  }

  absl::Status Decide() {
    bool found = BlameRace() || BlameAddends();
    for (int side = 0; side < 2 && !found; ++side) {
      RETURN_IF_ERROR(CheckRun(side));
    }
    found = found || BlameFindings();
    found = BlameConfig() || found;
    // An input may have changed between its digest and its use.
    for (int side = 0; side < 2 && !found; ++side) {
      if (evidence_[side].op_with_equal.bytes.empty()) continue;
      ASSIGN_OR_RETURN(const auto history,
                       case_.orders[side]->Trace({&evidence_[side].op_with_equal, 1}));
      evidence_[side].race = history.race;
      found = BlameRace();
    }
    if (!found && judgement_.inputs_differ) {
      ASSIGN_OR_RETURN(const bool blamed, BlameWriters());
      if (!blamed) BlameInput();
    } else if (!found && !BlameGraph() && !BlamePlan()) {
      BlameKernel();
    }
    return absl::OkStatus();
  }

  bool BlameRace() {
    for (const int side : {0, 1}) {
      const std::optional<Race>& race = evidence_[side].race;
      if (!race) continue;
      Cause(race->kind == Kind::kAtomicOrder ? Name(race->kind) : "race",
            absl::StrCat(race->certain ? "" : "possible ", Name(race->kind), " race on ",
                         NameOf(race->bytes), " in ", case_.names[side]));
      for (const report::Op& op : race->ops) {
        Detail(absl::StrCat("  ", op.role(), ": ", Whereabouts(op)));
        *out().add_because() = op;
      }
      finding_.set_advice("`racecheck check` on that run gives the wait to add");
      return true;
    }
    return false;
  }

  bool BlameAddends() {
    for (const int side : {0, 1}) {
      for (const Bytes& bytes : evidence_[side].op.bytes) {
        if (bytes.float_addends < 3 || judgement_.inputs_differ) continue;
        return Cause("atomic-order", absl::StrCat("atomic-order: in ", case_.names[side], " ",
                                                  DescribeAddends(bytes.float_addends)));
      }
    }
    return false;
  }

  // A whole check may need far more memory than the comparison, so it runs only where it can help.
  absl::Status CheckRun(int side) {
    RunOrder& order = *case_.orders[side];
    if (order.gave_up() || (!judgement_.inputs_differ && !order.is_broken() &&
                            std::ranges::none_of(evidence_[side].op.bytes, &Bytes::tagged))) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const auto report,
                     Check(order.inputs(), {.strict = case_.strict, .propose_fixes = false}));
    evidence_[side].findings.assign(report.findings().begin(), report.findings().end());
    return absl::OkStatus();
  }

  bool Concerns(const report::Finding& finding, const Evidence& evidence) const {
    const Kind kind = report::KindOf(finding);
    if (kind == Kind::kCollectiveMismatch) return true;
    if (kind == Kind::kLayerOrder) return judgement_.inputs_differ;
    if (FamilyOf(kind) != Family::kWrongBytes && FamilyOf(kind) != Family::kLifetime) return false;
    // A finding stands for every buffer that its site meets in that way, and names only the first.
    return finding.ops_size() > 0 && finding.ops(0).name() == evidence.op.op.name() &&
           std::ranges::any_of(evidence.op.bytes, [&](const Bytes& bytes) {
             return bytes.buffer &&
                    (finding.count() > 1 || bytes.buffer->name == finding.buffer().name());
           });
  }

  bool BlameFindings() {
    for (const int side : {0, 1}) {
      for (const report::Finding& finding : evidence_[side].findings) {
        if (Concerns(finding, evidence_[side])) return Cause(finding, side);
      }
    }
    return false;
  }

  bool BlameConfig() {
    if (!judgement_.config_differs) return false;
    work(0).collective || work(1).collective
        ? Cause("collective", "a different collective algorithm or config")
        : Cause("config", "a different config");
    ShowConfigs(work(0).config, work(1).config);
    return true;
  }

  absl::StatusOr<std::string> ConfigAt(int side, OpId id) const {
    RunReader run(*case_.runs.survey[side]);
    while (const ListedOp* op = run.Next()) {
      if (op->info.id == id) return ConfigOf(*op->op);
    }
    RETURN_IF_ERROR(run.status());
    return "";
  }

  // The input may come from ops that had nothing to be compared with.
  absl::StatusOr<bool> BlameWriters() {
    if (evidence_[0].writers.empty() && evidence_[1].writers.empty()) return false;
    std::string configs[2];
    std::string words[2] = {"no op", "no op"};
    std::string names[2];
    bool uncompared = false;
    for (const int side : {0, 1}) {
      if (evidence_[side].writers.empty()) continue;
      const Suspect& writer = *std::ranges::max_element(
          evidence_[side].writers, {},
          [&](const Suspect& op) { return std::pair(!WasCompared(side, op), op.time); });
      ASSIGN_OR_RETURN(configs[side], ConfigAt(side, writer.id));
      words[side] = Whereabouts(writer.op);
      names[side] = absl::StrCat(writer.op.name(), "/", writer.op.layer());
      uncompared |= !WasCompared(side, writer);
      *out().add_because() = writer.op;
    }
    if (uncompared && configs[0] != configs[1] && !configs[0].empty() && !configs[1].empty()) {
      Cause("config", "a different config in the op that wrote them, " + words[0]);
      ShowConfigs(configs[0], configs[1]);
    } else if (names[0] != names[1]) {
      Cause("structure", "they were written by different ops");
      ShowBoth(words[0], words[1]);
    } else if (uncompared) {
      Cause("input",
            "at or before the op that wrote them, whose output was not compared: " + words[0]);
    } else {
      Cause("input",
            "a write that the trace does not show, since they were equal after " + words[0]);
    }
    return true;
  }

  void BlameInput() { Cause("input", "the runs' inputs: no op of the trace writes these bytes"); }

  bool BlameGraph() {
    if (work(0).graph == work(1).graph) return false;
    const auto in_words = [&](int side) {
      const Word graph = work(side).graph;
      return absl::StrCat(graph == 0 ? "no graph" : "graph " + Quoted(case_.runs.words[graph]),
                          " in ", case_.names[side]);
    };
    return Cause("graph", absl::StrCat("a different graph: ", in_words(0), ", and ", in_words(1)));
  }

  bool BlamePlan() {
    const Survey& a = *case_.runs.survey[0];
    const Survey& b = *case_.runs.survey[1];
    if (a.plans == b.plans || a.plans.empty() || b.plans.empty()) return false;
    const report::Op& op = finding_.ops(0);
    if (op.has_layer() &&
        a.layer_plans.DevicesOf(op.layer()) == b.layer_plans.DevicesOf(op.layer()))
      return false;
    Cause("layer-plan", "a different layer plan");
    ShowBoth(absl::StrJoin(a.plans, "; "), absl::StrJoin(b.plans, "; "));
    return true;
  }

  void BlameKernel() {
    const char* proviso = "";
    if (unhashed_inputs_) {
      proviso = ", or in an input that has no digest";
    } else if (!judgement_.inputs_compared) {
      proviso = ", or in what it takes from outside the trace";
    }
    Cause("kernel", absl::StrCat("inside this kernel", proviso));
  }

  const Case& case_;
  const std::array<Unit, 2>& units_;
  const Judgement judgement_;
  Evidence evidence_[2];
  bool unhashed_inputs_ = false;
};

}  // namespace

absl::StatusOr<report::Finding> Blame(const Case& of, const Difference& difference) {
  return Inquiry(of, difference).Conduct();
}

}  // namespace racecheck::checker::diff
