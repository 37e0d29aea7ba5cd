#include "checker/report/html.h"

#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "checker/report/causes.h"
#include "checker/report/json_writer.h"
#include "checker/report/phrases.h"
#include "checker/report/printable.h"
#include "checker/report/stacks.h"
#include "checker/report/text.h"
#include "checker/report/words.h"

namespace racecheck::report {

// The files in page/, which the build turns into strings.
extern const char kPageScript[];
extern const char kPageStyle[];

namespace {

class PageData {
 public:
  explicit PageData(const Report& report) : report_(report) {
    std::vector<const Finding*> all;
    for (const auto* list : {&report.findings(), &report.accepted()}) {
      for (const Finding& finding : *list) all.push_back(&finding);
    }
    distinctions_ = Distinctions(all);
  }

  std::string Write(const std::string& title) {
    out_.Object([&] {
      Text("title", title);
      Text("verdict", report_.verdict());
      Text("conclusion", Conclusion(report_));
      Texts("notChecked", report_.not_checked());
      Texts("notes", report_.notes());
      Texts("unusedBaseline", report_.baseline().unused());
      const auto finding = [&](const Finding& each) { WriteFinding(each); };
      out_.Objects("findings", report_.findings(), finding);
      out_.Objects("accepted", report_.accepted(), finding);
      out_.Objects("fixes", report_.fixes(), [&](const Fix& fix) {
        Text("text", fix.message());
        Text("where", fix.where());
        out_.Field("count", fix.count());
      });
      out_.Objects("plans", report_.layer_plans(), [&](const LayerPlan& plan) { WritePlan(plan); });
      out_.Objects("waits", report_.waits(), [&](const Wait& wait) {
        WriteOp(wait.op());
        Text("waitsFor", wait.waits_for());
      });
      out_.Objects("suppressions", report_.suppressions(), [&](const Suppression& rule) {
        Text("source", rule.source());
        Text("rule", rule.rule());
        Text("reason", rule.reason());
        out_.Field("hits", rule.hits());
      });
    });
    // With no "<", nothing in the data can end or comment out its script element.
    return absl::StrReplaceAll(out_.Take(), {{"<", "\\u003c"}});
  }

 private:
  void Text(std::string_view key, std::string_view text) { out_.Field(key, Printable(text)); }

  template <class List>
  void Texts(std::string_view key, const List& texts) {
    out_.Key(key).Array([&] {
      for (const std::string& text : texts) out_.Value(Printable(text));
    });
  }

  template <class List>
  void Numbers(std::string_view key, const List& numbers) {
    out_.Key(key).Array([&] {
      for (const uint32_t number : numbers) out_.Value(number);
    });
  }

  void WriteOp(const Op& op) {
    Text("name", Name(op));
    Text("location", Location(op.frames()));
    Text("place", Place(op, report_.summary().processes() > 1));
    Text("phase", Phase(op));
    out_.Field("index", op.index());
  }

  void WriteFinding(const Finding& finding) {
    Text("kind", finding.kind());
    Text("severity", finding.severity());
    Text("headline", Headline(finding));
    Text("fingerprint", finding.fingerprint());
    Text("leader", finding.same_cause_as());
    Text("distinction", distinctions_[&finding]);
    Text("advice", finding.advice());
    Text("acceptedBy", finding.accepted_by());
    Text("reason", finding.reason());
    Texts("facts", Facts(finding));
    Numbers("fixes", finding.fixes());
    out_.Objects("ops", finding.ops(), [&](const Op& op) {
      WriteOp(op);
      Text("role", op.role());
      if (op.has_layer()) out_.Field("layer", op.layer());
      if (op.frames_size() < 2) return;
      const Op& other = finding.ops(&op == &finding.ops(0) ? finding.ops_size() - 1 : 0);
      Texts("callers", StackLines(op, other, Stacks::kShort));
      Texts("stack", StackLines(op, other, Stacks::kFull));
    });
    if (finding.has_buffer()) {
      out_.Key("buffer").Object([&] {
        Text("name", Quoted(finding.buffer().name()));
        out_.Field("size", finding.buffer().size());
        Text("unit", finding.buffer().unit());
        out_.Field("unitBytes", finding.buffer().unit_bytes());
      });
    }
    if (finding.overlap().has_tile()) out_.Field("pitch", finding.overlap().tile().pitch_bytes());
    if (finding.has_scene()) out_.Key("scene").Object([&] { WriteScene(finding.scene()); });
  }

  void WriteScene(const Scene& scene) {
    out_.Objects("nodes", scene.nodes(), [&](const Scene::Node& node) {
      WriteOp(node.op());
      out_.Field("finish", node.finish());
      out_.Field("sync", node.sync());
      out_.Field("inLine", node.in_line());
      out_.Field("opsBefore", node.ops_before());
      // An imported file's own term for an op's place need not tell its queues apart.
      Op queued = node.op();
      queued.clear_place();
      Text("queue", Place(queued, report_.summary().processes() > 1));
      // Two queues may share a name.
      out_.Field("line", node.line());
    });
    const auto arrow = [&](const Scene::Arrow& each) {
      out_.Field("from", each.from());
      out_.Field("to", each.to());
      Text("via", each.via());
    };
    out_.Objects("arrows", scene.arrows(), arrow);
    if (scene.has_missing()) out_.Key("missing").Object([&] { arrow(scene.missing()); });
    Numbers("parties", scene.parties());
    out_.Field("unordered", scene.unordered());
    if (scene.has_last_common()) out_.Field("lastCommon", scene.last_common());
    out_.Objects("regions", scene.regions(), [&](const Scene::Region& region) {
      out_.Field("op", region.op());
      out_.Field("start", region.start());
      out_.Field("run", region.run_bytes());
      out_.Objects("axes", region.axes(), [&](const Scene::Axis& axis) {
        out_.Field("count", axis.count());
        out_.Field("stride", axis.stride_bytes());
      });
    });
  }

  void WritePlan(const LayerPlan& plan) {
    Text("source", Quoted(plan.source()));
    out_.Field("layers", plan.layer_count());
    out_.Objects("stages", plan.stages(), [&](const LayerPlan::Stage& stage) {
      const std::span<const uint32_t> devices(stage.devices().data(), stage.devices_size());
      Text("owner", devices.empty() ? "host" : Numbered("device", devices));
      out_.Field("begin", stage.begin());
      out_.Field("end", stage.end());
    });
  }

  const Report& report_;
  std::map<const Finding*, std::string> distinctions_;
  JsonWriter out_{JsonWriter::Layout::kCompact};
};

}  // namespace

// The text report comes first in the page, for viewers that block scripts; the script replaces it.
std::string ToHtml(const Report& report, const std::string& title) {
  return absl::StrCat(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
      "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
      "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>",
      report.verdict(), ": ", Markup(title), " - racecheck</title>\n<style>", kPageStyle,
      "</style>\n<pre id=\"plain\">", MarkupLines(ToText(report)),
      "</pre>\n<script id=\"data\" type=\"application/json\">", PageData(report).Write(title),
      "</script>\n<script>\n\"use strict\";", kPageScript, "</script>\n</html>\n");
}

}  // namespace racecheck::report
