#include "checker/explain/describer.h"

#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "checker/report/words.h"
#include "common/cpp_name.h"

namespace racecheck::checker {

const char* Name(Via via) {
  // The parts of one op, and a gate, read as its queue's order.
  constexpr const char* kNames[] = {"queue",  "issuer",     "after",  "event", "join",
                                    "signal", "collective", "launch", "queue", "queue"};
  static_assert(std::size(kNames) == static_cast<size_t>(Via::kGate) + 1);
  return kNames[static_cast<size_t>(via)];
}

report::Site Describer::Describe(SiteId id) const {
  const Site& site = catalog_.site(id);
  report::Site described;
  described.set_name(site.name);
  for (const Frame& frame : site.frames) {
    report::Frame& added = *described.add_frames();
    added.set_function(frame.function);
    if (frame.line == 0 && IsSharedObject(frame.file)) {
      added.set_library(frame.file);
    } else {
      added.set_file(frame.file);
    }
    added.set_line(frame.line);
  }
  return described;
}

report::Op Describer::Describe(const OpInfo& op) const {
  report::Site site = Describe(op.site);
  report::Op described;
  described.set_name(site.name());
  if (const std::string& raw = catalog_.site(op.site).raw_name; !raw.empty())
    described.set_raw_name(raw);
  *described.mutable_frames() = std::move(*site.mutable_frames());
  described.set_process(processes_[op.id.process].number);
  described.set_index(op.id.position);
  if (op.graph) {
    described.set_graph(op.graph->name.empty() ? absl::StrCat("#", op.graph->graph_id)
                                               : op.graph->name);
  }
  if (op.queue) described.set_queue(catalog_.queue(*op.queue).DisplayName());
  if (op.device) described.set_device(*op.device);
  if (const Terms* terms = TermsOf(op.site); terms != nullptr && !terms->places.empty()) {
    if (op.step && *op.step < terms->places.size()) described.set_place(terms->places[*op.step]);
  } else if (op.step) {
    described.set_step(*op.step);
  }
  if (const std::string& test = catalog_.site(op.site).test; !test.empty())
    described.set_test(test);
  if (op.layer) described.set_layer(*op.layer);
  return described;
}

report::Link Describer::Describe(const Hop& hop) const {
  report::Link link;
  link.set_via(Name(hop.via));
  *link.mutable_from() = Describe(hop.from->op.value_or(OpInfo()));
  *link.mutable_to() = Describe(hop.to->op.value_or(OpInfo()));
  if (hop.via == Via::kSignal || hop.via == Via::kCollective) link.set_name(hop.to->channel);
  return link;
}

std::string Describer::Mention(const OpInfo& op) const {
  std::string text = Quoted(catalog_.site(op.site).name);
  if (op.queue) absl::StrAppend(&text, " on ", Quoted(catalog_.queue(*op.queue).DisplayName()));
  if (processes_.size() > 1)
    absl::StrAppend(&text, " in process ", processes_[op.id.process].number);
  return text;
}

}  // namespace racecheck::checker
