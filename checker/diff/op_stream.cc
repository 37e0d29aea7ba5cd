#include "checker/diff/op_stream.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "google/protobuf/stubs/logging.h"

namespace racecheck::checker::diff {
namespace {

constexpr uint32_t kOpsPerTurn = 64;
constexpr size_t kMaxPlans = 64;

}  // namespace

Word Words::Intern(const std::string& text) {
  if (const auto known = words_.find(text); known != words_.end()) return known->second;
  const auto word = static_cast<Word>(texts_.size());
  words_.emplace(texts_.emplace_back(text), word);
  return word;
}

class OpStream::Cursor {
 public:
  Cursor(File& file, uint32_t place, Words& words) : file_(file), words_(words) {
    current_.id.process = place;
    file_.plans.clear();
    auto source = file.input->Open();
    status_ = source.status();
    if (source.ok()) source_ = *std::move(source);
  }

  const StreamedOp* Next() {
    if (!status_.ok()) return nullptr;
    if (current_.op != nullptr && current_.op->has_launch()) Enter();
    while (!launches_.empty() && launches_.back().next == launches_.back().graph->op_size()) {
      launches_.pop_back();
    }
    if (launches_.empty() ? !ReadOp() : !ExpandOp()) return nullptr;
    const v1::Op& op = *current_.op;
    const auto site = op.has_site() ? file_.sites.find(op.site()) : file_.sites.end();
    const bool declared = site != file_.sites.end();
    current_.site = declared ? site->second.name : words_.Intern(op.name());
    current_.declared_site = declared ? &site->second.declared : nullptr;
    current_.ordinal = ops_++;
    step_ = current_.step.value_or(step_);
    return &current_;
  }

  std::optional<uint32_t> DeviceOf(uint64_t buffer) const {
    const auto found = devices_.find(buffer);
    return found == devices_.end() ? std::nullopt : std::optional(found->second);
  }

  Progress progress() const { return {step_, ops_}; }
  uint32_t place() const { return current_.id.process; }
  absl::Status status() const {
    if (status_.ok()) return status_;
    return {status_.code(), absl::StrCat(file_.input->name(), ": ", status_.message())};
  }

 private:
  struct Launch {
    const v1::Graph* graph = nullptr;
    Word name = 0;
    std::optional<uint64_t> step;
    std::optional<uint32_t> layer;
    absl::flat_hash_map<uint64_t, const v1::Patch*> patches;
    int next = 0;
  };

  void Enter() {
    const auto graph = graphs_.find(current_.op->launch());
    if (graph == graphs_.end()) return;
    const std::string& name = graph->second.name();
    Launch& launch = launches_.emplace_back(Launch{
        &graph->second, words_.Intern(name.empty() ? "#" : name), current_.step, current_.layer});
    for (const v1::Patch& patch : current_.op->patch()) launch.patches[patch.op()] = &patch;
  }

  bool ExpandOp() {
    Launch& launch = launches_.back();
    Describe(launch.graph->op(launch.next++));
    if (const auto patch = launch.patches.find(current_.op->id()); patch != launch.patches.end()) {
      current_.accesses = &patch->second->access();
    }
    if (launch.step) current_.step = launch.step;
    if (!current_.layer) current_.layer = launch.layer;
    current_.graph = launch.name;
    ++current_.id.inner;
    return true;
  }

  bool ReadOp() {
    for (const uint64_t graph : top_.release().graph()) graphs_.erase(graph);
    for (const uint64_t buffer : top_.release().buffer()) devices_.erase(buffer);
    for (trace::Field field; source_->Next(field);) {
      if (!Take(field)) {
        status_ = absl::InvalidArgumentError(
            absl::StrCat(source_->Describe(field.place), ": a config or a role is not UTF-8 text"));
        return false;
      }
      if (field.number != v1::Trace::kOpFieldNumber) continue;
      Describe(top_);
      current_.id.position = field.index;
      current_.id.inner = 0;
      current_.graph = 0;
      const auto queue = file_.queues.find(top_.queue());
      current_.queue = queue == file_.queues.end() ? nullptr : &queue->second;
      return true;
    }
    status_ = source_->status();
    return false;
  }

  void Describe(const v1::Op& op) {
    current_.op = &op;
    current_.accesses = &op.access();
    current_.step = op.has_step() ? std::optional(op.step()) : std::nullopt;
    current_.layer = op.has_layer() ? std::optional(op.layer()) : std::nullopt;
  }

  // False if the field does not parse.
  bool Take(const trace::Field& field) {
    const auto parse = [&](google::protobuf::MessageLite& message) {
      return message.ParseFromArray(field.payload.data(), static_cast<int>(field.payload.size()));
    };
    if (field.number == v1::Trace::kOpFieldNumber) return parse(top_);
    if (v1::Queue queue; field.number == v1::Trace::kQueueFieldNumber) {
      if (!parse(queue)) return false;
      file_.queues.try_emplace(queue.id(), queue);
    } else if (v1::Site site; field.number == v1::Trace::kSiteFieldNumber) {
      if (!parse(site)) return false;
      const bool by_frame = site.name().empty() && site.frame_size() > 0;
      const Word name = words_.Intern(by_frame ? site.frame(0).function() : site.name());
      file_.sites.try_emplace(site.id(), File::Site{name, site});
    } else if (v1::Buffer buffer; field.number == v1::Trace::kBufferFieldNumber) {
      if (!parse(buffer)) return false;
      if (buffer.has_device()) devices_[buffer.id()] = buffer.device();
    } else if (v1::Graph graph; field.number == v1::Trace::kGraphFieldNumber) {
      if (!parse(graph)) return false;
      graphs_[graph.id()].Swap(&graph);
    } else if (field.number == v1::Trace::kLayerPlanFieldNumber && file_.plans.size() < kMaxPlans) {
      return parse(file_.plans.emplace_back());
    }
    return true;
  }

  File& file_;
  Words& words_;
  const google::protobuf::LogSilencer silencer_;
  std::unique_ptr<trace::FieldSource> source_;
  absl::Status status_;
  absl::node_hash_map<uint64_t, v1::Graph> graphs_;
  absl::flat_hash_map<uint64_t, uint32_t> devices_;
  v1::Op top_;
  std::vector<Launch> launches_;
  StreamedOp current_;
  uint64_t ops_ = 0;
  uint64_t step_ = 0;
};

OpStream::OpStream(std::vector<File>& files, Words& words) {
  for (uint32_t place = 0; place < files.size(); ++place) {
    cursors_.push_back(std::make_unique<Cursor>(files[place], place, words));
    waiting_.push_back({{}, place});
  }
}

OpStream::~OpStream() = default;

const StreamedOp* OpStream::Next() {
  while (status_.ok()) {
    if (current_ != nullptr && left_in_turn_-- > 0) {
      if (const StreamedOp* op = current_->Next()) return op;
      status_ = current_->status();
    } else if (current_ != nullptr) {
      waiting_.emplace_back(current_->progress(), current_->place());
      std::ranges::push_heap(waiting_, std::greater());
    }
    current_ = nullptr;
    if (waiting_.empty()) break;
    std::ranges::pop_heap(waiting_, std::greater());
    current_ = cursors_[waiting_.back().second].get();
    waiting_.pop_back();
    left_in_turn_ = kOpsPerTurn;
  }
  return nullptr;
}

std::optional<uint32_t> OpStream::DeviceOf(uint64_t buffer) const {
  return current_->DeviceOf(buffer);
}

}  // namespace racecheck::checker::diff
