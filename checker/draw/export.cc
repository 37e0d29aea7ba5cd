#include "checker/draw/export.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "checker/draw/plotter.h"
#include "checker/explain/describer.h"
#include "checker/report/enums.h"
#include "checker/report/json_writer.h"
#include "checker/report/phrases.h"
#include "checker/report/printable.h"
#include "checker/rules/observed_order.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

using report::JsonWriter;
using report::Printable;
using Write = std::function<bool(std::string_view)>;

// In the format's microseconds. The gap leaves room for arrows.
constexpr uint64_t kTickTime = 10;
constexpr uint64_t kSliceTime = 8;
constexpr size_t kFlushBytes = size_t{64} << 10;

class Exporter : public Observer {
 public:
  Exporter(const Job& job, const Analysis& analysis, const Write& write)
      : catalog_(job.catalog),
        analysis_(analysis),
        describer_(job.catalog, analysis.reading.processes),
        write_(write) {}

  absl::Status Run(Job& job) {
    absl::Status status;
    out_.Object([&] {
      out_.Key("traceEvents").Array([&] {
        // The analysis has taught the job all that could make a reading start again.
        int readings = 0;
        status = Read(job, [&]() -> Observer& {
                   stopped_ |= ++readings > 1;
                   return *this;
                 }).status();
        if (readings > 1) status.Update(absl::DataLossError("a trace changed while it was read"));
        if (!status.ok() || stopped_) return;
        WriteStuckOps();
        WriteFindings();
        WriteNames();
      });
    });
    if (status.ok() && !stopped_) write_(out_.Take() + "\n");
    return status;
  }

  void OnStep(const Step& step, Order& /*order*/) override {
    if (stopped_) return;
    const std::optional<Slice> slice = plotter_.Add(step);
    if (!slice) return;
    WriteOp(step.task->op, *slice, "op");
    for (const Arrow& arrow : plotter_.arrows()) {
      WriteFlow(Name(arrow.via), "wait", arrow.from, *slice);
    }
  }

  void OnStuck(const Task& task) override { stuck_.push_back(task.op); }
  bool satisfied() const override { return stopped_; }

 private:
  // Its name and its location.
  const std::pair<std::string, std::string>& WordsFor(SiteId id) {
    const auto [entry, added] = sites_.try_emplace(id);
    if (added) {
      const report::Site site = describer_.Describe(id);
      entry->second = {Printable(site.name()), Printable(report::Location(site.frames()))};
    }
    return entry->second;
  }

  // Viewers treat process and thread 0 as the kernel's, so both count from 1.
  template <class More>
  void Event(const char* phase, std::string_view name, uint32_t track, const More& more) {
    out_.Object([&] {
      out_.Field("ph", phase);
      out_.Field("name", name);
      out_.Field("pid", plotter_.tracks()[track].process + 1);
      out_.Field("tid", analysis_.reading.processes.size() + track + 1);
      more();
    });
    if (out_.untaken_bytes() >= kFlushBytes) stopped_ |= !write_(out_.Take());
  }

  void WriteOp(const OpInfo& op, Slice slice, const char* category) {
    const std::pair<std::string, std::string>& site = WordsFor(op.site);
    const std::string name = site.first.empty() ? absl::StrCat("op ", op.id.position) : site.first;
    Event("X", name, slice.track, [&] {
      out_.Field("cat", category);
      out_.Field("ts", slice.tick * kTickTime);
      out_.Field("dur", kSliceTime);
      out_.Key("args").Object([&] {
        out_.Field("index", op.id.position);
        if (!site.second.empty()) out_.Field("at", site.second);
        if (op.step) out_.Field("step", *op.step);
        if (op.layer) out_.Field("layer", *op.layer);
        if (op.graph) out_.Field("graph", Printable(op.graph->name));
      });
    });
  }

  // Each end binds to the slice that encloses it.
  void WriteFlow(std::string_view name, const char* category, Slice from, Slice to) {
    ++flows_;
    const auto end = [&](const char* phase, Slice slice, uint64_t offset) {
      Event(phase, name, slice.track, [&] {
        out_.Field("cat", category);
        out_.Field("ts", slice.tick * kTickTime + offset);
        out_.Field("id", flows_);
        if (*phase == 'f') out_.Field("bp", "e");
      });
    };
    end("s", from, kSliceTime - 1);
    end("f", to, 1);
  }

  void WriteStuckOps() {
    std::ranges::sort(stuck_, {}, &OpInfo::id);
    for (const OpInfo& op : stuck_) WriteOp(op, stuck_at_[op.id] = plotter_.AddStuck(op), "stuck");
  }

  void WriteFindings() {
    for (const std::string& reason : analysis_.reading.missing)
      WriteNotice("not checked: " + reason);
    if (analysis_.reading.counts.all == 0) WriteNotice("not checked: the trace has no ops");
    if (!stuck_.empty()) WriteNotice("not checked: the ops in the category `stuck` never started");
    int number = 0;
    for (const Finding& finding : analysis_.findings.all()) {
      const std::string name =
          absl::StrCat(report::Name(finding.severity), ": ",
                       finding.witness.doubt == Doubt::kNone ? "" : "possible ",
                       Name(finding.key.kind), " #", ++number);
      bool marked = false;
      for (const Party& party : finding.witness.parties) {
        const auto stuck = stuck_at_.find(party.op.id);
        if (party.time == kNoTime && stuck == stuck_at_.end()) continue;
        WriteMark(name, party,
                  party.time == kNoTime ? stuck->second : plotter_.SliceAt(party.time));
        marked = true;
      }
      if (!marked) WriteNotice(name);
    }
  }

  void WriteMark(const std::string& name, const Party& party, Slice slice) {
    Event("i", name, slice.track, [&] {
      out_.Field("cat", "finding");
      out_.Field("ts", slice.tick * kTickTime + kSliceTime / 2);
      out_.Field("s", "t");
      out_.Key("args").Object([&] { out_.Field("role", party.role); });
    });
  }

  void WriteNotice(const std::string& text) {
    out_.Object([&] {
      out_.Field("ph", "i");
      out_.Field("name", Printable(text));
      out_.Field("cat", "notice");
      out_.Field("pid", 1);
      out_.Field("tid", 1);
      out_.Field("ts", 0);
      out_.Field("s", "g");
    });
  }

  std::string NameOf(const Track& track) const {
    std::string name = "no queue";
    if (track.queue) {
      const Queue& queue = catalog_.queue(*track.queue);
      name = absl::StrCat(queue.device ? absl::StrCat("device ", *queue.device) : "host", ": ",
                          queue.DisplayName());
    }
    if (track.in_graph) name += ", graphs";
    if (track.row > 0) absl::StrAppend(&name, " (", track.row + 1, ")");
    return Printable(name);
  }

  void WriteNames() {
    std::vector<bool> named(analysis_.reading.processes.size());
    for (uint32_t i = 0; i < plotter_.tracks().size(); ++i) {
      const Track& track = plotter_.tracks()[i];
      const auto write = [&](const char* what, const std::string& name) {
        Event("M", what, i, [&] { out_.Key("args").Object([&] { out_.Field("name", name); }); });
      };
      write("thread_name", NameOf(track));
      if (named[track.process]) continue;
      named[track.process] = true;
      write("process_name",
            absl::StrCat("process ", analysis_.reading.processes[track.process].number));
    }
  }

  const Catalog& catalog_;
  const Analysis& analysis_;
  const Describer describer_;
  const Write& write_;
  JsonWriter out_{JsonWriter::Layout::kCompact};
  Plotter plotter_;
  absl::flat_hash_map<SiteId, std::pair<std::string, std::string>> sites_;
  std::vector<OpInfo> stuck_;
  std::map<OpId, Slice> stuck_at_;
  uint64_t flows_ = 0;
  bool stopped_ = false;
};

}  // namespace

absl::Status Export(std::span<const trace::Input* const> inputs, const Options& options,
                    const Write& write) {
  Catalog catalog;
  Job job{inputs, options, catalog};
  job.options.tuning.fold_graphs = false;
  ASSIGN_OR_RETURN(const Analysis analysis, AnalyzeAndWeigh(job));
  return Exporter(job, analysis, write).Run(job);
}

}  // namespace racecheck::checker
