#include "checker/report/sarif.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "checker/report/json_writer.h"
#include "checker/report/phrases.h"
#include "checker/report/printable.h"
#include "checker/report/text.h"
#include "checker/rules/kinds.h"

namespace racecheck::report {
namespace {

constexpr const char* kSchema =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
constexpr const char* kIncomplete = "incomplete";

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

const Frame* FirstWithFile(const Op& op) {
  const auto found =
      std::ranges::find_if(op.frames(), [](const Frame& frame) { return !frame.file().empty(); });
  return found == op.frames().end() ? nullptr : &*found;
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
      for (const Finding& finding : report_.findings()) out_.Object([&] { WriteResult(finding); });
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

  void WriteResult(const Finding& finding) {
    out_.Field("ruleId", finding.kind());
    out_.Field("level", finding.severity());
    std::string text = ToText(finding, report_).substr(finding.severity().size() + 2);
    text.pop_back();
    WriteMessage(text);
    WritePlaces(finding);
    out_.Field("occurrenceCount", std::clamp<uint64_t>(finding.count(), 1, INT32_MAX));
    WriteFingerprint(finding.fingerprint());
    if (report_.has_baseline()) out_.Field("baselineState", "new");
  }

  void WriteIncomplete() {
    out_.Field("ruleId", kIncomplete);
    out_.Field("level", "warning");
    WriteMessage(Printable("not checked: " + absl::StrJoin(report_.not_checked(), "; ")));
    out_.Key("locations").Array([&] { out_.Object([&] { WriteFrame(trace_); }); });
    WriteFingerprint(kIncomplete);
    if (report_.has_baseline()) out_.Field("baselineState", "new");
  }

  void WritePlaces(const Finding& finding) {
    std::vector<const Op*> placed;
    std::vector<const Op*> with_callers;
    for (const Op& op : finding.ops()) {
      if (FirstWithFile(op) != nullptr) placed.push_back(&op);
      if (op.frames_size() > 1) with_callers.push_back(&op);
    }
    const auto label = [&](const Op* op) {
      WriteMessage(Printable(absl::StrCat(op->role(), ": ", Name(*op))));
    };
    out_.Key("locations").Array([&] {
      out_.Object([&] { WriteFrame(placed.empty() ? trace_ : *FirstWithFile(*placed.front())); });
    });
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
      });
      out_.Key("properties").Object([&] { out_.Field("number", ++id); });
    });
  }

  void WriteFrame(const Frame& frame) {
    if (!frame.function().empty()) {
      out_.Objects("logicalLocations", std::array{&frame}, [&](const Frame* only) {
        out_.Field("fullyQualifiedName", Printable(only->function()));
      });
    }
    if (frame.file().empty()) return;
    out_.Key("physicalLocation").Object([&] {
      out_.Key("artifactLocation").Object([&] { out_.Field("uri", Uri(frame.file())); });
      out_.Key("region").Object([&] { out_.Field("startLine", std::max(frame.line(), 1U)); });
    });
  }

  void WriteFingerprint(const std::string& fingerprint) {
    out_.Key("partialFingerprints").Object([&] {
      out_.Field("racecheck/v1", fingerprint);
      // The only key that GitHub reads. Left out, it becomes a hash of the result's first line.
      out_.Field("primaryLocationLineHash", fingerprint + ":1");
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
