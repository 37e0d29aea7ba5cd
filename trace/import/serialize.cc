// TaskGraph::Serialize.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "trace/import/source.h"
#include "trace/import/task_graph.h"
#include "trace/trace.pb.h"
#include "trace/write/writer.h"

namespace racecheck::trace {

// Ids in the trace are indices plus 1.
class TaskGraph::Serializer {
 public:
  Serializer(const TaskGraph& graph, JobPlace place, std::string& bytes)
      : graph_(graph), place_(place), writer_(StringSink(bytes)) {}

  void Write(const std::string& producer) {
    v1::Header header;
    header.set_producer(producer);
    header.set_process(place_.process);
    header.set_process_count(place_.process_count);
    header.set_streamed(true);
    Put(kHeaderField, header);
    for (const auto& [kind, gap] : graph_.gaps_) WriteGap(kind, gap);
    for (Index i = 0; i < graph_.queues_.size(); ++i) WriteQueue(i);
    for (Index i = 0; i < graph_.buffers_.size(); ++i) WriteBuffer(i);
    for (Index i = 0; i < graph_.sites_.size(); ++i) WriteSite(i);

    const std::vector<bool> stuck = graph_.FindStuck();
    std::vector<std::vector<Index>> waiters(graph_.size());
    for (Index i = 0; i < graph_.size(); ++i) {
      if (const std::optional<Wait>& wait = graph_.nodes_[i].wait) {
        for (const Index poster : wait->posters) waiters[poster].push_back(i);
      }
    }
    for (Index i = 0; i < graph_.size(); ++i) WriteNode(i, stuck[i], waiters[i]);
    (void)writer_.Finish();  // A string takes every byte.
  }

 private:
  void Put(TraceField field, const google::protobuf::Message& message) {
    writer_.Append(field, message.SerializeAsString());
  }

  // Keys are job-wide, and the files of a job have nothing to do with each other.
  std::string Private(const std::string& key) const {
    return place_.process_count == 1 ? key : absl::StrCat(key, " in file ", place_.process + 1);
  }

  void WriteGap(const std::string& kind, const Gap& gap) {
    std::string reason = kind;
    if (!gap.examples.empty()) {
      const uint64_t more = gap.count - gap.examples.size();
      absl::StrAppend(&reason, " (", absl::StrJoin(gap.examples, "; "),
                      more > 0 ? absl::StrCat("; and ", more, " more)") : ")");
    }
    v1::Gap out;
    out.set_reason(ValidUtf8(reason));
    Put(kGapField, out);
  }

  void WriteQueue(Index index) {
    v1::Queue out;
    out.set_id(index + 1);
    out.set_name(graph_.queues_[index].name);
    out.set_device(graph_.queues_[index].device);
    Put(kQueueField, out);
  }

  void WriteBuffer(Index index) {
    const Buffer& buffer = graph_.buffers_[index];
    v1::Buffer out;
    out.set_id(index + 1);
    out.set_name(buffer.name);
    out.set_size(buffer.size);
    if (!buffer.space.empty()) {
      out.mutable_shared()->set_key(Private(buffer.space));
      out.mutable_shared()->set_offset(buffer.base);
    }
    out.set_uninitialized(buffer.uninitialized);
    out.set_unit(buffer.unit);
    out.set_unit_bytes(buffer.unit_bytes);
    out.mutable_shape()->Assign(buffer.shape.begin(), buffer.shape.end());
    Put(kBufferField, out);
  }

  void WriteSite(Index index) {
    const Site& site = graph_.sites_[index];
    v1::Site out;
    out.set_id(index + 1);
    out.set_name(site.name);
    v1::Frame& frame = *out.add_frame();
    frame.set_function(ValidUtf8(site.function));
    frame.set_file(ValidUtf8(site.file));
    frame.set_line(site.line);
    v1::Terms& terms = *out.mutable_terms();
    for (const std::string& place : site.places) terms.add_place(place);
    for (const Scope& scope : site.scopes) {
      v1::Terms::Scope& added = *terms.add_scope();
      added.set_name(scope.name);
      added.set_remedy(scope.remedy);
    }
    terms.set_doubt(site.doubt);
    Put(kSiteField, out);
  }

  static void Fill(const Touch& touch, v1::Access& out) {
    out.set_mode(static_cast<v1::Access::Mode>(touch.mode));
    out.set_buffer(touch.buffer + 1);
    out.set_offset(touch.offset);
    out.set_size(touch.size);
    for (const Dimension& dimension : touch.dimensions) {
      out.add_count(dimension.count);
      out.add_stride(dimension.stride_bytes);
    }
    out.set_approximate(touch.approximate);
  }

  // Each wait has a round of its own. Nothing posts round 0.
  static uint64_t RoundOf(Index node, const Wait& wait) {
    return wait.kind == Wait::Kind::kEndless ? 0 : node + 1;
  }

  void WriteNode(Index index, bool stuck, const std::vector<Index>& waiters) {
    const Node& node = graph_.nodes_[index];
    v1::Op out;
    out.set_id(index + 1);
    out.set_site(node.site + 1);
    out.set_step(node.place);
    if (node.queue != kNoIndex) out.set_queue(node.queue + 1);
    for (const Index other : node.after) out.add_after(other + 1);
    // A stuck op is not checked, so these edges can hide no race.
    if (stuck) {
      for (const Index other : node.held_by) out.add_after(other + 1);
    }
    for (const Touch& touch : node.touches) Fill(touch, *out.add_access());
    if (const std::optional<Wait>& wait = node.wait) {
      out.mutable_await()->set_key(Private(wait->key));
      out.set_round(RoundOf(index, *wait));
      out.set_incidental(wait->kind == Wait::Kind::kIncidental);
      if (out.incidental()) out.mutable_await()->set_count(wait->posters.size());
    }
    // An op has one action, so each further one takes an op of its own.
    for (const Index waiter : waiters) {
      if (out.action_case() != v1::Op::ACTION_NOT_SET) {
        Put(kOpField, out);
        out.Clear();
        out.set_site(node.site + 1);
        out.set_step(node.place);
        out.add_after(index + 1);
      }
      const Wait& wait = *graph_.nodes_[waiter].wait;
      out.set_signal(Private(wait.key));
      out.set_round(RoundOf(waiter, wait));
    }
    Put(kOpField, out);
  }

  const TaskGraph& graph_;
  const JobPlace place_;
  Writer writer_;
};

std::string TaskGraph::Serialize(const std::string& producer, JobPlace place) const {
  std::string bytes;
  Serializer(*this, place, bytes).Write(producer);
  return bytes;
}

}  // namespace racecheck::trace
