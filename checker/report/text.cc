#include "checker/report/text.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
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

  // The second column is set in bold.
  void Table(const std::vector<Row>& rows) {
    std::vector<size_t> widths;
    for (const Row& row : rows) {
      widths.resize(std::max(widths.size(), row.size()));
      for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
    }
    for (const Row& row : rows) {
      Put("  ");
      for (size_t i = 0; i < row.size(); ++i) {
        if (widths[i] == 0) continue;
        i == 1 ? Put(Styled{kBold, row[i]}) : Put(row[i]);
        text_.append(widths[i] - Width(row[i]) + 2, ' ');
      }
      Line();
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

void PrintFinding(const Finding& finding, const Report& report, Page& page) {
  page.Line(SeverityLabel(finding), " ", Styled{kBold, Headline(finding)});
  std::vector<Row> rows;
  for (const Op& op : finding.ops())
    rows.push_back(OpRow(op.role(), op, report.summary().processes() > 1));
  page.Table(rows);
  const std::vector<std::string> facts = Facts(finding);
  for (size_t i = 0; i < facts.size() && i < kMaxListed; ++i) page.Line("  ", facts[i]);
  page.More(facts.size());
  for (int i = 0; i < finding.fixes_size() && i < kMaxListed; ++i) {
    page.Line("  ", Styled{kGreen, i == 0 ? "fix:" : "and:"}, " ",
              report.fixes(static_cast<int>(finding.fixes(i))).message());
  }
  page.More(finding.fixes_size());
  if (finding.has_advice()) page.Line("  ", Styled{kCyan, "hint:"}, " ", finding.advice());
}

void PrintFindings(const Report& report, Page& page) {
  const auto& findings = report.findings();
  for (auto root = findings.begin(); root != findings.end();) {
    PrintFinding(*root, report, page);
    const auto end = std::find_if(root + 1, findings.end(), [&](const Finding& other) {
      const auto is_given = [&](uint32_t fix) {
        return std::ranges::count(root->fixes(), fix) > 0;
      };
      const bool is_graver = SeverityOf(other) > SeverityOf(*root);
      return is_graver || other.has_replay() || other.fixes().empty() ||
             !std::ranges::all_of(other.fixes(), is_given);
    });
    if (end != root + 1) page.Line("  that also removes:");
    for (auto other = root + 1; other != end && other - root <= kMaxListed; ++other) {
      std::vector<std::string> ops;
      for (const Op& op : other->ops()) ops.push_back(Mention(op));
      page.Line("    ", SeverityLabel(*other), " ", Headline(*other), ops.empty() ? "" : ": ",
                absl::StrJoin(ops, " and "));
    }
    page.More(end - root - 1, "    ");
    page.Line();
    root = end;
  }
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
  std::string text = Tally(summary);
  if (summary.suppressed() > 0)
    absl::StrAppend(&text, "; ", WithCommas(summary.suppressed()), " suppressed");
  if (summary.baselined() > 0)
    absl::StrAppend(&text, "; ", WithCommas(summary.baselined()), " in the baseline");
  return text;
}

std::string ToText(const Finding& finding, const Report& report) {
  Page page(Color::kNone);
  PrintFinding(finding, report, page);
  return page.text();
}

std::string ToText(const Report& report, Color color) {
  Page page(color);
  PrintFindings(report, page);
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
