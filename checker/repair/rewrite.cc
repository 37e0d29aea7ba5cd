#include "checker/repair/rewrite.h"

#include <algorithm>
#include <deque>
#include <map>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <utility>

#include "checker/repair/edits.h"
#include "common/status.h"

namespace racecheck::checker {
namespace {

using v1::Op;
using v1::Trace;

Op SignalAfter(uint64_t source, const std::string& key) {
  Op signal;
  signal.set_name("fix_signal");
  signal.add_after(source);
  signal.set_signal(key);
  return signal;
}

Op AwaitWithId(uint64_t id, const std::string& key) {
  Op await;
  await.set_name("fix_await");
  await.set_id(id);
  await.mutable_await()->set_key(key);
  await.mutable_await()->set_waiters(1);
  return await;
}

class Rewriter : public trace::FieldSource {
 public:
  Rewriter(std::unique_ptr<trace::FieldSource> source, const Edits& edits)
      : source_(std::move(source)),
        edits_(edits),
        next_edit_(edits.ops.begin()),
        next_op_id_(edits.first_free_op_id),
        next_graph_id_(edits.first_free_graph_id) {}

  bool Next(trace::Field& field) override {
    if (replacements_.empty()) {
      if (!source_->Next(field)) return false;
      Rewrite(field);
      if (replacements_.empty()) return true;
      replaced_ = field;
    }
    field = replaced_;
    field.number = replacements_.front().first;
    field.payload = payload_ = std::move(replacements_.front().second);
    replacements_.pop_front();
    return true;
  }

  absl::Status status() const override { return source_->status(); }
  bool ended_early() const override { return source_->ended_early(); }
  std::string Describe(uint64_t place) const override { return source_->Describe(place); }

 private:
  void Emit(uint32_t number, const google::protobuf::MessageLite& message) {
    replacements_.emplace_back(number, message.SerializeAsString());
  }

  void Rewrite(const trace::Field& field) {
    if (field.number == Trace::kOpFieldNumber) {
      RewriteOp(field);
    } else if (field.number == Trace::kGraphFieldNumber && !edits_.graphs.empty()) {
      Emit(field.number, edits_.graphs.at(ParseField<v1::Graph>(field.payload).id()));
    } else if (field.number == Trace::kHeaderFieldNumber && edits_.added_ops > 0) {
      // The added ops have no issuer.
      auto header = ParseField<v1::Header>(field.payload);
      header.set_rooted(false);
      Emit(field.number, header);
    } else if (field.number == Trace::kFooterFieldNumber) {
      auto footer = ParseField<v1::Footer>(field.payload);
      footer.set_op_count(footer.op_count() + edits_.added_ops);
      footer.clear_checksum();
      Emit(field.number, footer);
    }
  }

  void RewriteOp(const trace::Field& field) {
    const bool edited = next_edit_ != edits_.ops.end() && next_edit_->first == field.index;
    const bool releases = !edits_.kept_ids.empty() && HasRelease(field.payload);
    if (!edited && !releases) return;
    const OpEdit unedited;
    const OpEdit& edit = edited ? (next_edit_++)->second : unedited;
    std::vector<const Handshake*> own;
    std::vector<const Handshake*> inside;
    for (const Handshake& each : edit.handshakes)
      (each.path.size() == 1 ? own : inside).push_back(&each);

    std::string op(field.payload);
    if (releases || !inside.empty()) {
      Op parsed = ParseField<Op>(op);
      v1::Release& release = *parsed.mutable_release();
      auto& ids = *release.mutable_op();
      const auto kept = [&](uint64_t id) { return edits_.kept_ids.contains(id); };
      ids.erase(std::remove_if(ids.begin(), ids.end(), kept), ids.end());
      if (!inside.empty()) LaunchCopy(parsed, inside, 1, 0, release);
      op = parsed.SerializeAsString();
    }

    // Fields appended to a message are merged into it.
    protozero::pbf_writer appended(op);
    if (edit.is_source) appended.add_uint64(Op::kIdFieldNumber, edit.id);
    for (const uint64_t position : edit.after) {
      appended.add_uint64(Op::kAfterFieldNumber, edits_.ops.at(position).id);
    }
    for (const Handshake* handshake : own) {
      if (handshake->posts) continue;
      Emit(field.number, AwaitWithId(next_op_id_, handshake->key));
      appended.add_uint64(Op::kAfterFieldNumber, next_op_id_++);
    }
    replacements_.emplace_back(field.number, op);
    for (const Handshake* handshake : own) {
      if (handshake->posts) Emit(field.number, SignalAfter(edit.id, handshake->key));
    }
  }

  // Declares a copy of the launch's graph with the handshakes, whose paths lead into it at `depth`.
  void LaunchCopy(Op& launch, const std::vector<const Handshake*>& handshakes, size_t depth,
                  uint64_t outer_round, v1::Release& release) {
    v1::Graph graph = edits_.graphs.at(launch.launch());
    // What this launch replaces may name buffers that are gone by now.
    for (const v1::Patch& patch : launch.patch()) {
      std::ranges::find(*graph.mutable_op(), patch.op(), &Op::id)->clear_access();
    }
    const uint64_t round = outer_round + launch.round();
    std::map<uint64_t, std::vector<const Handshake*>> deeper;
    for (const Handshake* handshake : handshakes) {
      const uint64_t position = handshake->path[depth];
      if (handshake->path.size() > depth + 1) {
        deeper[position].push_back(handshake);
        continue;
      }
      Op added = handshake->posts ? SignalAfter(IdOfOp(graph, position), handshake->key)
                                  : AwaitWithId(FreeOpId(graph), handshake->key);
      // Rounds add up modulo 2^64, and both ends must come to 0.
      added.set_round(-round);
      if (!handshake->posts) graph.mutable_op(static_cast<int>(position))->add_after(added.id());
      *graph.add_op() = std::move(added);
    }
    for (const auto& [position, within] : deeper) {
      LaunchCopy(*graph.mutable_op(static_cast<int>(position)), within, depth + 1, round, release);
    }
    graph.set_id(next_graph_id_++);
    launch.set_launch(graph.id());
    release.add_graph(graph.id());
    Emit(Trace::kGraphFieldNumber, graph);
  }

  std::unique_ptr<trace::FieldSource> source_;
  const Edits& edits_;
  absl::btree_map<uint64_t, OpEdit>::const_iterator next_edit_;
  uint64_t next_op_id_;
  uint64_t next_graph_id_;
  trace::Field replaced_;
  std::deque<std::pair<uint32_t, std::string>> replacements_;  // Field numbers and payloads.
  std::string payload_;
};

class RewrittenInput : public trace::Input {
 public:
  RewrittenInput(const trace::Input& original, Edits edits)
      : original_(original), edits_(std::move(edits)) {}

  std::string name() const override { return original_.name(); }

  absl::StatusOr<std::unique_ptr<trace::FieldSource>> Open() const override {
    ASSIGN_OR_RETURN(auto source, original_.Open());
    return std::make_unique<Rewriter>(std::move(source), edits_);
  }

 private:
  const trace::Input& original_;
  Edits edits_;
};

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<trace::Input>>> WithEdges(
    std::span<const trace::Input* const> inputs, std::span<const Process> processes,
    std::span<const Edge> edges) {
  ASSIGN_OR_RETURN(std::vector<Edits> edits, PlanEdits(inputs, processes, edges));
  std::vector<std::unique_ptr<trace::Input>> rewritten;
  rewritten.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    rewritten.push_back(std::make_unique<RewrittenInput>(*inputs[i], std::move(edits[i])));
  }
  return rewritten;
}

}  // namespace racecheck::checker
