#include "tests/oracle/encode.h"

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tests/oracle/job.h"
#include "trace/trace.pb.h"

namespace racecheck::oracle {
namespace {

// Cuts a file into traces of one field each, whose concatenation is the file.
class Splitter {
 public:
  explicit Splitter(const v1::Trace& file) : file_(file) {}

  std::vector<v1::Trace> Split(Layout layout) && {
    if (file_.has_header()) *Next().mutable_header() = file_.header();
    for (const v1::Site& site : file_.site()) *Next().add_site() = site;
    if (layout == Layout::kDeclarationsFirst) DeclareTheRest();
    for (const v1::Op& op : file_.op()) {
      DeclareNamesIn(op);
      *Next().add_op() = op;
    }
    if (layout == Layout::kDeclarationsLate) DeclareTheRest();
    if (file_.has_footer()) *Next().mutable_footer() = file_.footer();
    return std::move(fields_);
  }

 private:
  using enum Name::Kind;

  v1::Trace& Next() { return fields_.emplace_back(); }

  void DeclareTheRest() {
    for (const v1::Queue& queue : file_.queue()) Declare({kQueue, queue.id()});
    for (const v1::Buffer& buffer : file_.buffer()) Declare({kBuffer, buffer.id()});
    for (const v1::Graph& graph : file_.graph()) Declare({kGraph, graph.id()});
    for (const v1::LayerPlan& plan : file_.layer_plan()) *Next().add_layer_plan() = plan;
    for (const v1::Device& device : file_.device()) *Next().add_device() = device;
    for (const v1::Gap& gap : file_.gap()) *Next().add_gap() = gap;
  }

  void DeclareNamesIn(const v1::Op& op) {
    for (const Name& name : NamesUsedBy({.op = &op, .accesses = &op.access()})) Declare(name);
    for (const Name& name : NamesReleasedBy(op)) Declare(name);
    for (const v1::Patch& patch : op.patch()) {
      for (const v1::Access& access : patch.access()) Declare({kBuffer, access.buffer()});
    }
  }

  void Declare(const Name& name) {
    if (name.id == 0 || !declared_.insert(name).second) return;
    if (name.kind == kQueue) *Next().add_queue() = *Find(file_.queue(), name.id);
    if (name.kind == kBuffer) *Next().add_buffer() = *Find(file_.buffer(), name.id);
    if (name.kind != kGraph) return;
    const v1::Graph& graph = *Find(file_.graph(), name.id);
    for (const v1::Op& op : graph.op()) DeclareNamesIn(op);
    *Next().add_graph() = graph;
  }

  const v1::Trace& file_;
  std::set<Name> declared_;
  std::vector<v1::Trace> fields_;
};

}  // namespace

std::string ToBinary(const v1::Trace& file, Layout layout) {
  std::string bytes;
  for (const v1::Trace& field : Splitter(file).Split(layout)) field.AppendToString(&bytes);
  return bytes;
}

std::string ToText(const v1::Trace& file, Layout layout) {
  std::string text;
  for (const v1::Trace& field : Splitter(file).Split(layout)) {
    text += field.ShortDebugString() + "\n";
  }
  return text;
}

}  // namespace racecheck::oracle
