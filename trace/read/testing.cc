#include "trace/read/testing.h"

#include <array>
#include <span>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/ids.h"
#include "trace/open/open.h"
#include "trace/read/read_ahead.h"
#include "trace/read/reader.h"
#include "trace/trace.pb.h"

namespace racecheck::trace {
namespace {

template <class Index>
std::string One(const char* label, Index index) {
  const auto number = static_cast<uint32_t>(index);
  return number == UINT32_MAX ? "" : absl::StrCat(" ", label, "=", number);
}

template <class Index>
std::string Many(const char* label, std::span<const Index> indices) {
  const auto show = [](std::string* out, Index index) { absl::StrAppend(out, Raw(index)); };
  return indices.empty() ? "" : absl::StrCat(" ", label, "=", absl::StrJoin(indices, ",", show));
}

std::string Show(std::span<const Access> accesses) {
  constexpr std::array kModes = {"", "read", "write", "update", "atomic"};
  std::string text;
  for (const Access& access : accesses) {
    absl::StrAppend(&text, " ", kModes.at(static_cast<size_t>(access.mode)), "(",
                    access.buffer == kNoBuffer ? "raw" : absl::StrCat(Raw(access.buffer)), " ",
                    access.offset, "+", access.size);
    for (const Dimension& dimension : access.dimensions) {
      absl::StrAppend(&text, " ", dimension.count, "x", dimension.stride_bytes);
    }
    if (access.tag != 0) absl::StrAppend(&text, " tag=", access.tag);
    if (access.mode == Mode::kAtomic) {
      const Atomic& atomic = access.atomic;
      absl::StrAppend(&text, " ", atomic.op, "/", atomic.type, "/", atomic.addends,
                      atomic.returns ? " returns" : "");
      if (atomic.device) absl::StrAppend(&text, " device=", *atomic.device);
    }
    text += access.approximate ? " approximate)" : ")";
  }
  return text;
}

std::string Show(const Op& op) {
  constexpr std::array kActions = {"task",  "record",     "wait",   "join",  "signal",
                                   "await", "collective", "launch", "alloc", "free"};
  std::string text =
      absl::StrCat(op.position, ":", kActions.at(static_cast<size_t>(op.action)),
                   One("target", op.target), Many("joined", op.joined), One("site", op.site),
                   One("queue", op.queue), One("issuer", op.issuer), One("id", op.id),
                   Many("after", op.after), Show(op.accesses), op.opaque ? " opaque" : "",
                   op.incidental ? " incidental" : "", op.observed ? " observed" : "");
  if (!op.key.empty()) absl::StrAppend(&text, " key=", std::string(op.key));
  if (op.action == Action::kAwait) {
    absl::StrAppend(&text, " count=", op.await_count, " waiters=", op.await_waiters);
  }
  if (op.round != 0) absl::StrAppend(&text, " round=", op.round);
  if (op.layer) absl::StrAppend(&text, " layer=", *op.layer);
  if (op.step) absl::StrAppend(&text, " step=", *op.step);
  for (const Call& call : op.calls) {
    absl::StrAppend(&text, " call(", call.kind, " ", std::string(call.communicator), " ", call.rank,
                    "/", call.ranks, " peer=", call.peer, " ", call.count, "x", call.type,
                    " reduce=", call.reduce, ")");
  }
  for (const Patch& patch : op.patches) {
    absl::StrAppend(&text, " patch(", patch.position, Show(patch.accesses), ")");
  }
  if (const Release* release = op.release) {
    absl::StrAppend(&text, " release", Many("queues", release->queues),
                    Many("events", release->events), Many("buffers", release->buffers),
                    Many("graphs", release->graphs), Many("ids", release->ids));
  }
  return text;
}

class Log final : public Declarations {
 public:
  explicit Log(std::vector<std::string>& lines) : lines_(lines) {}

  void OnQueue(QueueIndex index, const v1::Queue& queue) override {
    lines_.push_back(absl::StrCat("queue ", Raw(index), " ", queue.name()));
  }
  void OnSite(SiteIndex index, const v1::Site& site) override {
    lines_.push_back(absl::StrCat("site ", Raw(index), " ", site.name()));
  }
  void OnBuffer(BufferIndex index, const Buffer& buffer) override {
    constexpr std::array kPlaces = {"nowhere", "address", "shared"};
    lines_.push_back(absl::StrCat(
        "buffer ", Raw(index), " ", std::string(buffer.name), " ",
        kPlaces.at(static_cast<size_t>(buffer.placement)), "(", std::string(buffer.shared_key), " ",
        buffer.base, "+", buffer.size, ")", One("device", buffer.device.value_or(UINT32_MAX)),
        One("layer", buffer.layer.value_or(UINT32_MAX)), One("site", buffer.site),
        buffer.uninitialized ? " uninitialized" : ""));
  }
  void OnGraph(GraphIndex index, const Graph& graph) override {
    lines_.push_back(absl::StrCat("graph ", Raw(index), " ", std::string(graph.name)));
    for (const Op& op : graph.ops) lines_.push_back("  " + Show(op));
  }
  void OnLayerPlan(const v1::LayerPlan& plan) override {
    lines_.push_back("plan " + plan.source());
  }
  void OnDevice(const v1::Device& device) override { lines_.push_back("device " + device.uuid()); }
  void OnGap(std::string_view reason) override { lines_.push_back("gap " + std::string(reason)); }

 private:
  std::vector<std::string>& lines_;
};

template <class Open>
Reading ReadToEnd(Open open) {
  Reading reading;
  Log log(reading.lines);
  const auto reader = open(log);
  if (!reader.ok()) return {.error = std::string(reader.status().message())};
  while (const Op* op = (*reader)->Next()) reading.lines.push_back(Show(*op));
  reading.error = std::string((*reader)->status().message());
  reading.cut = (*reader)->cut();
  return reading;
}

}  // namespace

Reading ReadAll(const Input& input) {
  return ReadToEnd([&](Log& log) { return Reader::Open(input, log); });
}

Reading ReadAllAhead(const Input& input, uint64_t direct_ops) {
  return ReadToEnd([&](Log& log) { return ReadAhead::Open(input, log, direct_ops); });
}

Reading ReadBytes(const std::string& bytes) { return ReadAll(*MemoryInput("t", bytes)); }

}  // namespace racecheck::trace
