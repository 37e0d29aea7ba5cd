#include "checker/report/text.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/causes.h"
#include "checker/report/enums.h"
#include "checker/report/phrases.h"
#include "checker/report/printable.h"
#include "checker/report/words.h"

namespace racecheck::report {
namespace {

// Longer lists are cut short here, and whole in JSON.
constexpr int kMaxListed = 12;
constexpr uint64_t kMaxBarWidth = 60;

using Row = std::vector<std::string>;

// Some words, and the parameters of the ANSI sequence that colours them.
struct Styled {
  const char* style;
  std::string text;
};

constexpr const char* kBold = "1";
constexpr const char* kFaint = "2";
constexpr const char* kRed = "1;31";
constexpr const char* kGreen = "1;32";
constexpr const char* kYellow = "1;33";
constexpr const char* kCyan = "1;36";

Styled SeverityLabel(const Finding& finding) {
  return {IsError(finding) ? kRed : kYellow, finding.severity() + ":"};
}

// All text passes through here, so no name from a trace reaches the terminal unescaped.
class Page {
 public:
  explicit Page(Color color) : color_(color) {}

  template <class... Words>
  void Line(const Words&... words) {
    (Put(words), ...);
    while (text_.ends_with(' ')) text_.pop_back();
    text_ += '\n';
  }

  // The second column is set in bold. `below` has the lines that follow each row, if any do.
  void Table(const std::vector<Row>& rows, const std::vector<Row>& below = {}) {
    std::vector<size_t> widths;
    for (const Row& row : rows) {
      widths.resize(std::max(widths.size(), row.size()));
      for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
    }
    for (size_t r = 0; r < rows.size(); ++r) {
      const Row& row = rows[r];
      Put("  ");
      for (size_t i = 0; i < row.size(); ++i) {
        if (widths[i] == 0) continue;
        i == 1 ? Put(Styled{kBold, row[i]}) : Put(row[i]);
        text_.append(widths[i] - Width(row[i]) + 2, ' ');
      }
      Line();
      if (r >= below.size()) continue;
      const std::string indent(widths[0] + 6, ' ');
      for (const std::string& line : below[r]) Line(indent, Styled{kFaint, line});
    }
  }

  void More(size_t total, const char* indent = "  ") {
    if (total > kMaxListed)
      Line(indent, "and ", WithCommas(total - kMaxListed), " more; see --format=json");
  }

  const std::string& text() const { return text_; }

 private:
  void Put(std::string_view words) { text_ += Printable(words); }
  void Put(const Styled& words) {
    if (color_ == Color::kNone) return Put(words.text);
    absl::StrAppend(&text_, "\x1b[", words.style, "m", Printable(words.text), "\x1b[0m");
  }

  Color color_;
  std::string text_;
};

Row OpRow(const std::string& label, const Op& op, bool with_process) {
  return {label, Name(op), Location(op.frames()), Place(op, with_process), Phase(op)};
}

void PrintOps(const Finding& finding, bool with_process, Stacks stacks, Page& page) {
  const auto& ops = finding.ops();
  std::vector<Row> rows;
  std::vector<Row> callers;
  for (int i = 0; i < ops.size(); ++i) {
    rows.push_back(OpRow(ops[i].role(), ops[i], with_process));
    callers.push_back(StackLines(ops[i], ops[i == 0 ? ops.size() - 1 : 0], stacks));
    // Ops with the same callers, as the threads of one launch are, have them once.
    if (i > 0 && callers[i] == callers[i - 1]) callers[i - 1].clear();
  }
  page.Table(rows, callers);
}

// A fix names no device if it stays on one, which need not be that of the occurrence shown.
std::string OtherDevice(const Fix& fix, const Finding& finding) {
  const uint32_t device = fix.after().device();
  const auto is_on_it = [&](const Op& op) { return op.has_device() && op.device() == device; };
  if (!is_on_it(fix.after()) || !is_on_it(fix.before()) ||
      std::ranges::any_of(finding.ops(), is_on_it))
    return "";
  return absl::StrCat("on device ", device, ", ");
}

void PrintFixes(const Finding& finding, const Report& report, Page& page) {
  const int shown = std::min(finding.fixes_size(), kMaxListed);
  const auto fix = [&](int i) -> const Fix& {
    return report.fixes(static_cast<int>(finding.fixes(i)));
  };
  for (int i = 0; i < shown; ++i) {
    page.Line("  ", Styled{kGreen, i == 0 ? "fix:" : "and:"}, " ", OtherDevice(fix(i), finding),
              fix(i).message());
    if (fix(i).has_where() && (i + 1 == shown || fix(i + 1).where() != fix(i).where()))
      page.Line("  ", Styled{kGreen, "where:"}, " ", fix(i).where());
  }
  page.More(finding.fixes_size());
}

void PrintFinding(const Finding& finding, const Report& report, Stacks stacks,
                  const std::string& distinction, Page& page) {
  page.Line(SeverityLabel(finding), " ", Styled{kBold, Headline(finding)});
  PrintOps(finding, report.summary().processes() > 1, stacks, page);
  if (!distinction.empty()) page.Line("  this is the one ", distinction);
  const std::vector<std::string> facts = Facts(finding);
  for (size_t i = 0; i < facts.size() && i < kMaxListed; ++i) page.Line("  ", facts[i]);
  page.More(facts.size());
  PrintFixes(finding, report, page);
  if (finding.has_advice()) page.Line("  ", Styled{kCyan, "hint:"}, " ", finding.advice());
}

// A finding that was replayed has an outcome of its own, so it is shown whole.
std::vector<Cause> Blocks(const Report& report) {
  std::vector<Cause> blocks;
  for (Cause& cause : CausesOf(report)) {
    const auto replayed = std::stable_partition(
        cause.begin() + 1, cause.end(), [](const Finding* other) { return !other->has_replay(); });
    blocks.emplace_back(cause.begin(), replayed);
    for (auto other = replayed; other != cause.end(); ++other) blocks.push_back({*other});
  }
  return blocks;
}

void PrintFindings(const Report& report, Stacks stacks, Page& page) {
  const std::vector<Cause> blocks = Blocks(report);
  const auto shown_of = [](const Cause& block) {
    return std::span(block).first(std::min<size_t>(block.size(), 1 + kMaxListed));
  };
  std::vector<const Finding*> roots;
  std::vector<const Finding*> shown;
  for (const Cause& block : blocks) {
    roots.push_back(block.front());
    std::ranges::copy(shown_of(block), std::back_inserter(shown));
  }
  std::map<const Finding*, std::string> among_roots = Distinctions(roots);
  std::map<const Finding*, std::string> distinctions = Distinctions(shown);
  for (const Cause& block : blocks) {
    const Finding& root = *block.front();
    PrintFinding(root, report, stacks, among_roots[&root], page);
    if (block.size() > 1)
      page.Line(root.fixes().empty() ? "  with the same cause:" : "  that also removes:");
    for (const Finding* other : shown_of(block).subspan(1)) {
      const std::string& distinction = distinctions[other];
      const bool needs_more = !std::ranges::all_of(
          other->fixes(), [&](uint32_t fix) { return std::ranges::count(root.fixes(), fix) > 0; });
      page.Line("    ", SeverityLabel(*other), " ", Headline(*other),
                other->ops().empty() ? "" : ": ", Pair(*other), distinction.empty() ? "" : ", ",
                distinction, needs_more ? ", together with another of this report's fixes" : "");
    }
    page.More(block.size() - 1, "    ");
    page.Line();
  }
}

// As a file of rules, so that it can be pasted into one.
void PrintInexact(const Report& report, Page& page) {
  if (!report.has_inexact()) return;
  if (report.inexact().kernels().empty()) {
    page.Line(Styled{kCyan, "note:"}, " every kernel's footprint was exact");
    return;
  }
  page.Line(Styled{kBold, "not exact:"}, " ", Count(report.inexact().kernels_size(), "kernel"),
            "; save these lines for --rules, and put the bytes in place of each `anywhere`");
  page.Line("  racecheck rules 1");
  for (const InexactKernels::Kernel& kernel : report.inexact().kernels()) {
    page.Line("  ", Styled{kFaint, absl::StrCat("# ", Count(kernel.launches(), "launch"), " of ",
                                                Quoted(kernel.name()), ": ",
                                                absl::StrJoin(kernel.reasons(), "; "))});
    for (const std::string& rule : kernel.rules()) page.Line("  ", rule);
    if (kernel.rules().empty()) page.Line("  ", Styled{kFaint, "# No rule can narrow this."});
  }
  page.Line();
}

void PrintWaits(const Report& report, Page& page) {
  if (report.waits().empty()) return;
  page.Line(Styled{kBold, "left waiting:"});
  for (int i = 0; i < report.waits_size() && i < 4 * kMaxListed; ++i) {
    const Wait& wait = report.waits(i);
    const std::string place = Place(wait.op(), report.summary().processes() > 1);
    page.Line("  ", place, place.empty() ? "" : ": ", Mention(wait.op()), " waits for ",
              wait.waits_for());
  }
  page.More(std::max(report.waits_size() - 3 * kMaxListed, 0));
  page.Line();
}

std::vector<Row> Bars(const LayerPlan& plan, uint64_t layers) {
  const uint64_t width = std::min(layers, kMaxBarWidth);
  std::vector<Row> rows;
  for (const LayerPlan::Stage& stage : plan.stages()) {
    std::string bar(width, '.');
    std::string held = "no layers";
    if (stage.begin() < stage.end()) {
      const uint64_t first = stage.begin() * width / layers;
      std::fill_n(&bar[first], std::max(stage.end() * width / layers - first, uint64_t{1}), '#');
      held = stage.end() - stage.begin() == 1 ? absl::StrCat(stage.begin())
                                              : absl::StrCat(stage.begin(), "-", stage.end() - 1);
    }
    const std::span<const uint32_t> devices(stage.devices().data(), stage.devices_size());
    rows.push_back({devices.empty() ? "host" : Numbered("device", devices), bar, held});
  }
  return rows;
}

// Plans that agree are drawn once, and all to one scale.
void PrintPlans(const Report& report, Page& page) {
  uint64_t layers = 1;
  for (const LayerPlan& plan : report.layer_plans()) {
    layers = std::max<uint64_t>(layers, plan.layer_count());
    for (const LayerPlan::Stage& stage : plan.stages())
      layers = std::max<uint64_t>(layers, stage.end());
  }
  struct Drawing {
    uint32_t layer_count;
    std::vector<Row> bars;
    std::vector<std::string> sources;
  };
  std::vector<Drawing> drawings;
  for (const LayerPlan& plan : report.layer_plans()) {
    const std::vector<Row> bars = Bars(plan, layers);
    auto same = std::ranges::find_if(drawings, [&](const Drawing& other) {
      return other.layer_count == plan.layer_count() && other.bars == bars;
    });
    if (same == drawings.end()) same = drawings.insert(same, {plan.layer_count(), bars});
    same->sources.push_back(Quoted(plan.source()));
  }
  for (const Drawing& drawing : drawings) {
    page.Line(Count(drawing.layer_count, "layer"), ", as split by ",
              absl::StrJoin(drawing.sources, " and "), ":");
    page.Table(drawing.bars);
  }
  if (!drawings.empty()) page.Line();
}

void PrintTriage(const Report& report, Page& page) {
  for (const Suppression& used : report.suppressions()) {
    if (used.hits() == 0) continue;
    page.Line(Styled{kFaint, "suppressed:"}, " ", Count(used.hits(), "finding"), " by ",
              used.source(), ", because ", used.reason());
  }
  for (const Suppression& unused : report.suppressions()) {
    if (unused.hits() > 0) continue;
    page.Line(Styled{kCyan, "unused suppression:"}, " ", unused.source(), ": ", unused.rule());
  }
  const auto& gone = report.baseline().unused();
  for (int i = 0; i < gone.size() && i < kMaxListed; ++i) {
    page.Line(Styled{kCyan, "in the baseline, but not found:"}, " ", gone[i]);
  }
  page.More(gone.size());
}

std::string Step(const Link& link) {
  const std::string& via = link.via();
  if (via == "queue") return "in queue order";
  if (via == "issuer") return "issued after it";
  if (via == "after") return "by an edge";
  if (via == "launch") return "by the launch";
  return absl::StrCat("by ", via, link.has_name() ? " " + Quoted(link.name()) : "");
}

void PrintChain(const google::protobuf::RepeatedPtrField<Link>& chain, bool with_process,
                Page& page) {
  std::vector<Row> rows = {OpRow("from", chain[0].from(), with_process)};
  for (const Link& link : chain) rows.push_back(OpRow(Step(link), link.to(), with_process));
  page.Table(rows);
}

}  // namespace

std::string Conclusion(const Report& report) {
  if (report.has_determinism()) return report.determinism().conclusion();
  const Summary& summary = report.summary();
  std::string text = Tally(report);
  if (summary.suppressed() > 0)
    absl::StrAppend(&text, "; ", WithCommas(summary.suppressed()), " suppressed");
  if (summary.baselined() > 0)
    absl::StrAppend(&text, "; ", WithCommas(summary.baselined()), " in the baseline");
  return text;
}

std::string ToText(const Finding& finding, const Report& report) {
  Page page(Color::kNone);
  PrintFinding(finding, report, Stacks::kShort, "", page);
  return page.text();
}

std::string ToText(const Report& report, Color color, Stacks stacks) {
  Page page(color);
  PrintFindings(report, stacks, page);
  PrintInexact(report, page);
  PrintWaits(report, page);
  PrintPlans(report, page);
  PrintTriage(report, page);
  for (const std::string& note : report.notes()) page.Line(Styled{kCyan, "note:"}, " ", note);
  for (int i = 0; i < report.not_checked_size() && i < kMaxListed; ++i) {
    page.Line(Styled{kYellow, "not checked:"}, " ", report.not_checked(i));
  }
  page.More(report.not_checked_size());
  const char* style = VerdictOf(report) == Verdict::kClean ? kGreen : kYellow;
  if (VerdictOf(report) == Verdict::kFindings) {
    page.Line(Styled{kBold, Conclusion(report)});
  } else if (report.has_determinism()) {
    page.Line(Styled{style, Conclusion(report)});
  } else {
    page.Line(Styled{style, report.verdict() + ":"}, " ", Conclusion(report));
  }
  return page.text();
}

std::string ToText(const Explanation& why, Color color) {
  const auto elsewhere = [](const Link& link) {
    return link.from().process() + link.to().process() > 0;
  };
  const bool with_process = why.first().process() + why.second().process() > 0 ||
                            std::ranges::any_of(why.chain(), elsewhere) ||
                            std::ranges::any_of(why.other_chain(), elsewhere);
  Page page(color);
  if (why.ordered()) {
    page.Line(Name(why.first()), " ", Styled{kGreen, "precedes"}, " ", Name(why.second()));
  } else {
    page.Line(Name(why.first()), " and ", Name(why.second()), " are ", Styled{kRed, "unordered"});
  }
  if (why.chain().empty()) {
    page.Table({OpRow("", why.first(), with_process), OpRow("", why.second(), with_process)});
  } else if (why.ordered()) {
    PrintChain(why.chain(), with_process, page);
  } else {
    page.Line("the order breaks off at ", Mention(why.chain(0).from()),
              ", the last op that both follow");
    if (!why.other_chain().empty()) {
      page.Line("one side goes on:");
      PrintChain(why.other_chain(), with_process, page);
    }
    page.Line("and the other does not wait for it:");
    PrintChain(why.chain(), with_process, page);
  }
  for (const std::string& note : why.notes()) page.Line(Styled{kCyan, "note:"}, " ", note);
  return page.text();
}

}  // namespace racecheck::report
