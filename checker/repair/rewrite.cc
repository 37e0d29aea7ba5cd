#include "checker/repair/rewrite.h"

#include <algorithm>
#include <deque>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "trace/trace.pb.h"

namespace racecheck::checker {
namespace {

using v1::Op;
using v1::Trace;

struct OpEdit {
  uint64_t id = 0;  // Set for a source: its own id, or a new one.
  bool is_source = false;
  absl::InlinedVector<uint64_t, 1> after;  // Positions.
  absl::InlinedVector<uint32_t, 1> posts;  // Indices into Edits::keys.
  absl::InlinedVector<uint32_t, 1> awaits;
};

struct Edits {
  absl::btree_map<uint64_t, OpEdit> ops;  // By position.
  std::map<uint64_t, std::vector<std::pair<int, int>>> graphs;
  std::vector<std::string> keys;
  absl::flat_hash_set<uint64_t> kept_ids;  // Sources' own, which must no longer be released.
  uint64_t first_await_id = 0;
};

// The trace has been read once, so its fields are well formed.
template <class Message>
Message Parse(std::string_view payload) {
  Message message;
  message.ParseFromArray(payload.data(), static_cast<int>(payload.size()));
  return message;
}

struct OpIds {
  uint64_t own = 0;
  uint64_t highest_named = 0;
  bool releases = false;
};

OpIds ScanIds(std::string_view payload) {
  OpIds ids;
  const auto name = [&](uint64_t id) {
    return ids.highest_named = std::max(ids.highest_named, id), id;
  };
  for (protozero::pbf_reader op(payload.data(), payload.size()); op.next();) {
    const bool varint = op.wire_type() == protozero::pbf_wire_type::varint;
    if (op.tag() == Op::kIdFieldNumber && varint) {
      ids.own = name(op.get_uint64());
    } else if (op.tag() == Op::kAfterFieldNumber && varint) {
      name(op.get_uint64());
    } else if (op.tag() == Op::kAfterFieldNumber &&
               op.wire_type() == protozero::pbf_wire_type::length_delimited) {
      for (const uint64_t id : op.get_packed_uint64()) name(id);
    } else if (op.tag() == Op::kReleaseFieldNumber) {
      ids.releases = true;
      op.skip();
    } else {
      op.skip();
    }
  }
  return ids;
}

// New ids start above every id in use, or far from the top where there is no room above.
uint64_t FirstFreeId(uint64_t highest) {
  constexpr uint64_t kFarFromBothEnds = 0x5d1e'ce00'0000'0000;
  return highest < UINT64_MAX - UINT32_MAX ? highest + 1 : kFarFromBothEnds;
}

absl::Status AssignIds(const trace::Input& input, Edits& edits) {
  if (edits.ops.empty()) return absl::OkStatus();
  auto source = input.Open();
  if (!source.ok()) return source.status();
  uint64_t highest = 0;
  auto edit = edits.ops.begin();
  for (trace::Field field; (*source)->Next(field);) {
    if (field.number != Trace::kOpFieldNumber) continue;
    const OpIds ids = ScanIds(field.payload);
    highest = std::max(highest, ids.highest_named);
    if (ids.releases) {
      const Op op = Parse<Op>(field.payload);
      for (const uint64_t id : op.release().op()) highest = std::max(highest, id);
    }
    if (edit == edits.ops.end() || edit->first != field.index) continue;
    if (edit->second.is_source && ids.own != 0) edits.kept_ids.insert(edit->second.id = ids.own);
    ++edit;
  }
  uint64_t next = FirstFreeId(highest);
  for (auto& [position, op] : edits.ops) {
    if (op.is_source && op.id == 0) op.id = next++;
  }
  edits.first_await_id = next;
  return (*source)->status();
}

class Rewriter : public trace::FieldSource {
 public:
  Rewriter(std::unique_ptr<trace::FieldSource> source, const Edits& edits)
      : source_(std::move(source)), edits_(edits), next_edit_(edits.ops.begin()) {}

  bool Next(trace::Field& field) override {
    if (replacements_.empty()) {
      if (!source_->Next(field)) return false;
      Rewrite(field);
      if (replacements_.empty()) return true;
      replaced_ = field;
    }
    payload_ = std::move(replacements_.front());
    replacements_.pop_front();
    field = replaced_;
    field.payload = payload_;
    return true;
  }

  absl::Status status() const override { return source_->status(); }
  bool ended_early() const override { return source_->ended_early(); }
  std::string Describe(uint64_t place) const override { return source_->Describe(place); }

 private:
  void Rewrite(const trace::Field& field) {
    if (field.number == Trace::kOpFieldNumber) {
      RewriteOp(field);
    } else if (field.number == Trace::kGraphFieldNumber && !edits_.graphs.empty()) {
      RewriteGraph(Parse<v1::Graph>(field.payload));
    } else if (field.number == Trace::kHeaderFieldNumber && !edits_.keys.empty()) {
      // The added ops have no issuer.
      auto header = Parse<v1::Header>(field.payload);
      header.set_rooted(false);
      replacements_.push_back(header.SerializeAsString());
    } else if (field.number == Trace::kFooterFieldNumber) {
      auto footer = Parse<v1::Footer>(field.payload);
      footer.set_op_count(footer.op_count() + edits_.keys.size());
      footer.clear_checksum();
      replacements_.push_back(footer.SerializeAsString());
    }
  }

  void RewriteOp(const trace::Field& field) {
    const bool edited = next_edit_ != edits_.ops.end() && next_edit_->first == field.index;
    const bool releases = !edits_.kept_ids.empty() && ScanIds(field.payload).releases;
    if (!edited && !releases) return;
    std::string op =
        releases ? WithoutKeptIds(Parse<Op>(field.payload)) : std::string(field.payload);
    if (!edited) return replacements_.push_back(std::move(op));

    // Fields appended to a message are merged into it.
    const OpEdit& edit = (next_edit_++)->second;
    protozero::pbf_writer appended(op);
    if (edit.is_source) appended.add_uint64(Op::kIdFieldNumber, edit.id);
    for (const uint64_t position : edit.after) {
      appended.add_uint64(Op::kAfterFieldNumber, edits_.ops.at(position).id);
    }
    for (const uint32_t key : edit.awaits) {
      Op await;
      await.set_name("fix_await");
      await.set_id(edits_.first_await_id + key);
      await.mutable_await()->set_key(edits_.keys[key]);
      replacements_.push_back(await.SerializeAsString());
      appended.add_uint64(Op::kAfterFieldNumber, await.id());
    }
    replacements_.push_back(op);
    for (const uint32_t key : edit.posts) {
      Op signal;
      signal.set_name("fix_signal");
      signal.add_after(edit.id);
      signal.set_signal(edits_.keys[key]);
      replacements_.push_back(signal.SerializeAsString());
    }
  }

  std::string WithoutKeptIds(Op op) const {
    auto& ids = *op.mutable_release()->mutable_op();
    const auto kept = [&](uint64_t id) { return edits_.kept_ids.contains(id); };
    ids.erase(std::remove_if(ids.begin(), ids.end(), kept), ids.end());
    return op.SerializeAsString();
  }

  void RewriteGraph(v1::Graph graph) {
    const auto edges = edits_.graphs.find(graph.id());
    if (edges == edits_.graphs.end()) return;
    uint64_t highest = 0;
    for (const Op& op : graph.op()) highest = std::max(highest, op.id());
    uint64_t next = FirstFreeId(highest);
    for (const auto& [from, to] : edges->second) {
      if (graph.op(from).id() == 0) graph.mutable_op(from)->set_id(next++);
      graph.mutable_op(to)->add_after(graph.op(from).id());
    }
    replacements_.push_back(graph.SerializeAsString());
  }

  std::unique_ptr<trace::FieldSource> source_;
  const Edits& edits_;
  absl::btree_map<uint64_t, OpEdit>::const_iterator next_edit_;
  trace::Field replaced_;
  std::deque<std::string> replacements_;
  std::string payload_;
};

class RewrittenInput : public trace::Input {
 public:
  RewrittenInput(const trace::Input& original, Edits edits)
      : original_(original), edits_(std::move(edits)) {}

  std::string name() const override { return original_.name(); }

  absl::StatusOr<std::unique_ptr<trace::FieldSource>> Open() const override {
    auto source = original_.Open();
    if (!source.ok()) return source.status();
    return std::make_unique<Rewriter>(std::move(*source), edits_);
  }

 private:
  const trace::Input& original_;
  Edits edits_;
};

uint32_t AddKey(Edits& edits, const std::string& key) {
  edits.keys.push_back(key);
  return static_cast<uint32_t>(edits.keys.size() - 1);
}

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<trace::Input>>> WithEdges(
    std::span<const trace::Input* const> inputs, std::span<const Process> processes,
    std::span<const Edge> edges) {
  std::vector<Edits> edits(inputs.size());
  for (const auto& [from, to, graph_id, cause] : edges) {
    Edits& source = edits[processes[from.process].input];
    Edits& target = edits[processes[to.process].input];
    if (graph_id != 0) {
      source.graphs[graph_id].emplace_back(from.position, to.position);
      continue;
    }
    source.ops[from.position].is_source = true;
    if (from.process == to.process) {
      target.ops[to.position].after.push_back(from.position);
      continue;
    }
    const std::string key = absl::StrCat("fix ", processes[from.process].number, ":", from.position,
                                         " to ", processes[to.process].number, ":", to.position);
    source.ops[from.position].posts.push_back(AddKey(source, key));
    target.ops[to.position].awaits.push_back(AddKey(target, key));
  }
  std::vector<std::unique_ptr<trace::Input>> rewritten;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (absl::Status status = AssignIds(*inputs[i], edits[i]); !status.ok()) return status;
    rewritten.push_back(std::make_unique<RewrittenInput>(*inputs[i], std::move(edits[i])));
  }
  return rewritten;
}

}  // namespace racecheck::checker
