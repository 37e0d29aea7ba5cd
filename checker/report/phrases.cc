#include "checker/report/phrases.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/enums.h"
#include "checker/report/slices.h"
#include "checker/report/stacks.h"
#include "checker/report/words.h"

namespace racecheck::report {
namespace {

std::string WithLocation(std::string text,
                         const google::protobuf::RepeatedPtrField<Frame>& frames) {
  const Frame* chief = ChiefOf(frames);
  if (chief == nullptr) return text;
  const std::string place = chief->file().empty() ? FunctionOf(*chief) : ShortPlaceOf(*chief);
  return place.empty() ? text : absl::StrCat(text, " (", place, ")");
}

// "3" or "1.5".
std::string InUnits(int64_t bytes, const Buffer& buffer) {
  const auto unit = static_cast<int64_t>(std::min<uint64_t>(buffer.unit_bytes(), INT64_MAX));
  if (bytes % unit == 0) return absl::StrCat(bytes / unit);
  return absl::StrCat(static_cast<double>(bytes) / static_cast<double>(unit));
}

std::string Units(const Finding& finding) {
  const Overlap& bytes = finding.overlap();
  const Buffer& buffer = finding.buffer();
  if (const char* words = checker::InfoOf(KindOf(finding)).one_byte) {
    return absl::StrCat(buffer.unit(), " ", InUnits(bytes.begin(), buffer), " ", words);
  }
  const char* lead = finding.ops_size() == 2 ? "both touch " : "it touches ";
  if (bytes.has_tile()) {
    const Overlap::Tile& tile = bytes.tile();
    const auto units = [&](uint64_t n) { return InUnits(static_cast<int64_t>(n), buffer); };
    return absl::StrCat(lead, "rows [", tile.row_begin(), ", ", tile.row_end(), "), columns [",
                        units(tile.column_begin()), ", ", units(tile.column_end()), ") at ",
                        units(tile.pitch_bytes()), " ", buffer.unit(), "s a row");
  }
  return absl::StrCat(lead, bytes.every_byte() ? "" : "some of ", buffer.unit(), "s [",
                      InUnits(bytes.begin(), buffer), ", ", InUnits(bytes.end(), buffer), ")");
}

std::string Bytes(const Finding& finding) {
  if (const std::optional<std::string> slices = SlicesOf(finding)) {
    return absl::StrCat(finding.ops_size() == 2 ? "both touch " : "it touches ", *slices);
  }
  const Buffer& buffer = finding.buffer();
  if (buffer.unit_bytes() != 0 && buffer.shape().empty() && KindOf(finding) != Kind::kStaleRead)
    return Units(finding);
  const Overlap& bytes = finding.overlap();
  const bool addresses = !finding.has_buffer();
  const auto number = [&](int64_t n) {
    return addresses ? absl::StrCat("0x", absl::Hex(n)) : absl::StrCat(n);
  };
  if (const char* words = checker::InfoOf(KindOf(finding)).one_byte) {
    return absl::StrCat(addresses ? "address " : "byte ", number(bytes.begin()), " ", words);
  }
  std::string text = finding.ops_size() == 2 ? "both touch " : "it touches ";
  if (bytes.has_tile()) {
    const Overlap::Tile& tile = bytes.tile();
    return absl::StrCat(text, "rows [", tile.row_begin(), ", ", tile.row_end(), "), byte columns [",
                        tile.column_begin(), ", ", tile.column_end(), ") at ", tile.pitch_bytes(),
                        " bytes a row");
  }
  return absl::StrCat(text, bytes.every_byte() ? "" : "some of ",
                      addresses ? "addresses [" : "bytes [", number(bytes.begin()), ", ",
                      number(bytes.end()), ")");
}

std::string LastOrder(const Finding& finding) {
  const Link& link = finding.last_order();
  const std::string& via = link.via();
  if (via == "event") return absl::StrCat("event ", Mention(link.from()));
  if (via == "join") return absl::StrCat("join ", Mention(link.to()));
  if (via == "signal")
    return absl::StrCat("signal ", Quoted(link.name()), " from ", Mention(link.from()));
  if (via == "collective") return absl::StrCat("collective ", Mention(link.to()));
  // A captured op with no stack, such as the release of some mutex, is none that a reader could
  // find.
  const bool is_lost = link.from().frames().empty() && !finding.ops(0).frames().empty();
  if (via == "issuer" && is_lost) return "the host";
  if (via == "issuer") return absl::StrCat("the host, at ", Mention(link.from()));
  return Mention(link.from());
}

}  // namespace

std::string Location(const google::protobuf::RepeatedPtrField<Frame>& frames) {
  const Frame* chief = ChiefOf(frames);
  if (chief == nullptr) return "";
  if (chief->file().empty()) return FunctionOf(*chief);
  return chief->line() == 0 ? chief->file() : absl::StrCat(chief->file(), ":", chief->line());
}

std::string Name(const Op& op) {
  return op.name().empty() ? absl::StrCat("op ", op.index()) : op.name();
}

std::string Mention(const Op& op) {
  return WithLocation(op.name().empty() ? Name(op) : Quoted(op.name()), op.frames());
}

std::string Place(const Op& op, bool with_process) {
  if (op.has_place()) return op.place();
  std::vector<std::string> parts;
  if (with_process) parts.push_back(absl::StrCat("process ", op.process()));
  if (op.has_device()) parts.push_back(absl::StrCat("device ", op.device()));
  if (op.has_queue()) {
    const char* noun = op.has_device() ? "stream " : "thread ";
    parts.push_back(op.queue().starts_with(noun) ? op.queue() : noun + op.queue());
  }
  if (op.has_graph()) parts.push_back(absl::StrCat("graph ", op.graph()));
  return absl::StrJoin(parts, ", ");
}

std::string Phase(const Op& op) {
  std::vector<std::string> parts;
  if (op.has_step()) parts.push_back(absl::StrCat("step ", op.step()));
  if (op.has_layer()) parts.push_back(absl::StrCat("layer ", op.layer()));
  return absl::StrJoin(parts, ", ");
}

std::string Whereabouts(const Op& op, bool with_process) {
  std::string text = Mention(op);
  for (const std::string& part : {Place(op, with_process), Phase(op)}) {
    if (!part.empty()) absl::StrAppend(&text, ", ", part);
  }
  return text;
}

std::string Headline(const Finding& finding) {
  if (finding.count() <= 1) return finding.message();
  return absl::StrCat(finding.message(), ", ", Count(finding.count(), "time"));
}

std::string Pair(const Finding& finding) {
  std::vector<std::string> ops;
  for (const Op& op : finding.ops()) ops.push_back(Mention(op));
  return absl::StrJoin(ops, " and ");
}

std::vector<std::string> TestsOf(const Finding& finding) {
  std::vector<std::string> tests;
  for (const Op& op : finding.ops()) {
    if (op.has_test() && std::ranges::count(tests, op.test()) == 0) tests.push_back(op.test());
  }
  return tests;
}

std::vector<std::string> Facts(const Finding& finding) {
  std::vector<std::string> facts;
  std::vector<std::string> first;
  if (finding.has_overlap()) first.push_back(Bytes(finding));
  if (finding.has_last_order()) first.push_back("last ordered by " + LastOrder(finding));
  if (!first.empty()) facts.push_back(absl::StrJoin(first, "; "));
  facts.insert(facts.end(), finding.details().begin(), finding.details().end());

  const Buffer& buffer = finding.buffer();
  for (const Op& op : finding.ops()) {
    if (!op.has_buffer()) continue;
    facts.push_back(absl::StrCat(Name(op), " goes through ", Quoted(op.buffer()),
                                 ", which aliases ", Quoted(buffer.name())));
  }
  if (buffer.has_allocated_at() || KindOf(finding) == Kind::kOutOfBounds) {
    const std::string size = buffer.unit_bytes() == 0
                                 ? Count(buffer.size(), "byte")
                                 : Count(buffer.size() / buffer.unit_bytes(), buffer.unit());
    std::string fact = absl::StrCat(Quoted(buffer.name()), " has ", size);
    if (!buffer.shape().empty()) {
      fact = absl::StrCat(Quoted(buffer.name()), " is ", buffer.unit(), "[",
                          absl::StrJoin(buffer.shape(), ", "), "]");
    }
    if (const Site& site = buffer.allocated_at(); buffer.has_allocated_at()) {
      absl::StrAppend(&fact, ", allocated by ", WithLocation(Quoted(site.name()), site.frames()));
    }
    facts.push_back(fact);
  }
  if (const std::vector<std::string> tests = TestsOf(finding); !tests.empty()) {
    facts.push_back(absl::StrCat(tests.size() == 1 ? "in the test " : "in the tests ",
                                 absl::StrJoin(tests, " and ")));
  }
  if (finding.has_possible_because()) facts.push_back("not certain: " + finding.possible_because());
  return facts;
}

std::string CountCauses(const Report& report) {
  uint64_t errors = 0;
  uint64_t warnings = 0;
  uint64_t others = 0;
  for (const Finding& finding : report.findings()) {
    ++(finding.has_same_cause_as() ? others : IsError(finding) ? errors : warnings);
  }
  std::string text = absl::StrCat(Count(errors, "error"), ", ", Count(warnings, "warning"));
  if (others == 0) return text;
  return absl::StrCat(text, " (and ", Count(others, "more finding"), " of the same ",
                      errors + warnings == 1 ? "cause)" : "causes)");
}

std::string Tally(const Report& report) {
  const Summary& summary = report.summary();
  std::string text = absl::StrCat(CountCauses(report), " in ", Count(summary.ops(), "op"));
  if (summary.queues() > 0) absl::StrAppend(&text, " on ", Count(summary.queues(), "queue"));
  if (summary.processes() > 1)
    absl::StrAppend(&text, " of ", Count(summary.processes(), "process"));
  const uint64_t touching = summary.exact_ops() + summary.approximate_ops() + summary.opaque_ops();
  if (touching == 0) return text;
  // Rounded down, so that 100% means all.
  absl::StrAppend(&text, " (", summary.exact_ops() * 100 / touching, "% exact footprints");
  if (summary.approximate_ops() > 0)
    absl::StrAppend(&text, ", ", WithCommas(summary.approximate_ops()), " approximate");
  if (summary.opaque_ops() > 0)
    absl::StrAppend(&text, ", ", WithCommas(summary.opaque_ops()), " opaque");
  return text + ")";
}

}  // namespace racecheck::report
