#include "checker/report/sarif.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "checker/report/causes.h"
#include "checker/report/enums.h"
#include "checker/report/json_writer.h"
#include "checker/report/phrases.h"
#include "checker/report/printable.h"
#include "checker/report/stacks.h"
#include "checker/report/text.h"
#include "checker/report/words.h"
#include "checker/rules/kinds.h"

namespace racecheck::report {
namespace {

constexpr const char* kSchema =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
constexpr const char* kIncomplete = "incomplete";
constexpr size_t kMaxOthers = 12;

std::string_view Meaning(std::string_view rule) {
  const std::optional<checker::Kind> kind = checker::KindNamed(rule);
  return kind ? checker::InfoOf(*kind).description : "Not all of the run could be checked";
}

std::string Uri(const std::string& path) {
  std::string uri = path.starts_with('/') ? "file://" : "";
  for (const unsigned char byte : path) {
    if (absl::ascii_isalnum(byte) || std::ranges::count(std::string_view("-._~/"), byte) > 0) {
      uri += static_cast<char>(byte);
    } else {
      absl::StrAppend(&uri, "%",
                      absl::AsciiStrToUpper(absl::StrCat(absl::Hex(byte, absl::kZeroPad2))));
    }
  }
  return uri;
}

// The user's own, if there is one.
const Frame* FirstWithFile(const Op& op) {
  const Frame* first = nullptr;
  for (const Frame& frame : op.frames()) {
    if (frame.file().empty()) continue;
    if (LibraryOf(frame).empty()) return &frame;
    if (first == nullptr) first = &frame;
  }
  return first;
}

// An alert is known by its file too, so it stands at the op that stays the same.
std::vector<const Op*> CopyFirst(const Finding& finding) {
  std::vector<const Op*> ops;
  for (const Op& op : finding.ops()) ops.push_back(&op);
  if (CopyOf(finding) != nullptr && CopyOf(finding) != ops.front()) std::ranges::reverse(ops);
  return ops;
}

// A divergence has no hazard.
const std::string& AlertOf(const Finding& finding) {
  return finding.hazard().empty() ? finding.fingerprint() : finding.hazard();
}

// The findings of each hazard. GitHub would take those for one alert, and show any one of them.
std::vector<std::vector<const Finding*>> ByHazard(const Report& report) {
  std::vector<std::vector<const Finding*>> hazards;
  std::map<std::string, size_t> places;
  for (const Finding& finding : report.findings()) {
    const auto [place, added] = places.try_emplace(AlertOf(finding), hazards.size());
    if (added) hazards.emplace_back();
    hazards[place->second].push_back(&finding);
  }
  for (auto& alike : hazards)
    std::ranges::stable_partition(alike, [](const Finding* each) { return IsError(*each); });
  return hazards;
}

class Sarif {
 public:
  Sarif(const Report& report, const std::string& trace_path) : report_(report) {
    trace_.set_file(trace_path);
  }

  std::string Write() {
    out_.Object([&] {
      out_.Field("$schema", kSchema);
      out_.Field("version", "2.1.0");
      out_.Key("runs").Array([&] { out_.Object([&] { WriteRun(); }); });
    });
    return out_.Take() + "\n";
  }

 private:
  void WriteRun() {
    out_.Key("tool").Object([&] { out_.Key("driver").Object([&] { WriteDriver(); }); });
    out_.Key("invocations").Array([&] { out_.Object([&] { WriteInvocation(); }); });
    out_.Key("results").Array([&] {
      // GitHub opens an alert for every result, however it is marked. So accepted findings get
      // none.
      for (const auto& alike : ByHazard(report_)) out_.Object([&] { WriteResult(alike); });
      // Many viewers show results and nothing else.
      if (!report_.not_checked().empty()) out_.Object([&] { WriteIncomplete(); });
    });
    out_.Key("properties").Object([&] {
      out_.Field("verdict", report_.verdict());
      out_.Field("summary", Conclusion(report_));
    });
  }

  void WriteDriver() {
    std::set<std::string> rules;
    for (const Finding& finding : report_.findings()) rules.insert(finding.kind());
    if (!report_.not_checked().empty()) rules.insert(kIncomplete);
    out_.Field("name", "racecheck");
    out_.Objects("rules", rules, [&](const std::string& rule) {
      out_.Field("id", rule);
      for (const char* key : {"shortDescription", "fullDescription", "help"}) {
        out_.Key(key).Object([&] { out_.Field("text", Meaning(rule)); });
      }
    });
  }

  void WriteInvocation() {
    std::vector<std::pair<const char*, std::string>> notices;
    for (const std::string& reason : report_.not_checked()) {
      notices.emplace_back("warning", "not checked: " + reason);
    }
    for (const std::string& note : report_.notes()) notices.emplace_back("note", note);
    for (const Suppression& rule : report_.suppressions()) {
      if (rule.hits() > 0) continue;
      notices.emplace_back("note",
                           absl::StrCat("unused suppression: ", rule.source(), ": ", rule.rule()));
    }
    out_.Field("executionSuccessful", true);
    out_.Objects("toolExecutionNotifications", notices, [&](const auto& notice) {
      out_.Field("level", notice.first);
      WriteMessage(Printable(notice.second));
    });
  }

  void WriteResult(const std::vector<const Finding*>& alike) {
    const Finding& finding = *alike.front();
    out_.Field("ruleId", finding.kind());
    out_.Field("level", finding.severity());
    std::string text = ToText(finding, report_).substr(finding.severity().size() + 2);
    text.pop_back();
    if (alike.size() > 1) text += "\n  the same hazard also gives:";
    for (size_t i = 1; i < alike.size() && i <= kMaxOthers; ++i) {
      text += "\n    " + Printable(absl::StrCat(Headline(*alike[i]), ": ", Pair(*alike[i])));
    }
    if (alike.size() > kMaxOthers + 1)
      absl::StrAppend(&text, "\n    and ", WithCommas(alike.size() - kMaxOthers - 1), " more");
    WriteMessage(text);
    WritePlaces(finding);
    out_.Field("occurrenceCount", std::clamp<uint64_t>(finding.count(), 1, INT32_MAX));
    WriteFingerprint(finding.fingerprint(), AlertOf(finding));
    if (report_.has_baseline()) out_.Field("baselineState", "new");
  }

  void WriteIncomplete() {
    out_.Field("ruleId", kIncomplete);
    out_.Field("level", "warning");
    WriteMessage(Printable("not checked: " + absl::StrJoin(report_.not_checked(), "; ")));
    out_.Key("locations").Array([&] { out_.Object([&] { WriteFrame(trace_); }); });
    WriteFingerprint(kIncomplete, kIncomplete);
    if (report_.has_baseline()) out_.Field("baselineState", "new");
  }

  void WritePlaces(const Finding& finding) {
    std::vector<const Op*> placed;
    std::vector<const Op*> with_callers;
    const std::vector<const Op*> ops = CopyFirst(finding);
    for (const Op* op : ops) {
      if (FirstWithFile(*op) != nullptr) placed.push_back(op);
      if (op->frames_size() > 1) with_callers.push_back(op);
    }
    // GitHub refuses a result with no file. With no source, it is the whole trace or program.
    Frame place = placed.empty() ? trace_ : *FirstWithFile(*placed.front());
    if (placed.empty() && !ops.empty() && !ops.front()->frames().empty()) {
      const Frames& frames = ops.front()->frames();
      place.set_function(finding.inside_kernel() ? ops.front()->name() : frames[0].function());
    }
    const auto label = [&](const Op* op) {
      WriteMessage(Printable(absl::StrCat(op->role(), ": ", Name(*op))));
    };
    out_.Key("locations").Array([&] { out_.Object([&] { WriteFrame(place); }); });
    // The ids keep two ops of one site apart, as the schema demands.
    int id = 0;
    out_.Objects("relatedLocations", placed, [&](const Op* op) {
      out_.Field("id", ++id);
      WriteFrame(*FirstWithFile(*op));
      label(op);
    });
    if (with_callers.empty()) return;
    id = 0;
    out_.Objects("stacks", with_callers, [&](const Op* op) {
      label(op);
      out_.Objects("frames", op->frames(), [&](const Frame& frame) {
        out_.Key("location").Object([&] { WriteFrame(frame); });
        if (frame.has_library()) out_.Field("module", Printable(frame.library()));
      });
      out_.Key("properties").Object([&] { out_.Field("number", ++id); });
    });
  }

  void WriteFrame(const Frame& frame) {
    if (!frame.function().empty()) {
      out_.Objects("logicalLocations", std::array{&frame}, [&](const Frame* only) {
        out_.Field("fullyQualifiedName", Printable(FunctionOf(*only)));
      });
    }
    if (frame.file().empty()) return;
    out_.Key("physicalLocation").Object([&] {
      out_.Key("artifactLocation").Object([&] { out_.Field("uri", Uri(frame.file())); });
      if (frame.line() == 0) return;
      out_.Key("region").Object([&] { out_.Field("startLine", frame.line()); });
    });
  }

  void WriteFingerprint(const std::string& fingerprint, const std::string& alert) {
    out_.Key("partialFingerprints").Object([&] {
      out_.Field("racecheck/v1", fingerprint);
      // The only key that GitHub reads. Left out, it becomes a hash of the result's first line.
      out_.Field("primaryLocationLineHash", alert + ":1");
    });
  }

  // In a message, braces are placeholders and [text](target) is a link.
  void WriteMessage(const std::string& printable) {
    out_.Key("message").Object([&] {
      out_.Field("text", absl::StrReplaceAll(printable, {{"{", "{{"}, {"}", "}}"}, {"](", "] ("}}));
    });
  }

  const Report& report_;
  Frame trace_;
  JsonWriter out_{JsonWriter::Layout::kIndented};
};

}  // namespace

std::string ToSarif(const Report& report, const std::string& trace_path) {
  return Sarif(report, trace_path).Write();
}

}  // namespace racecheck::report
