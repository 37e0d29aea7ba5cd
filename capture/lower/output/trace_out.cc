#include "capture/lower/output/trace_out.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>

#include "capture/recorder/encode.h"
#include "trace/write/writer.h"

namespace racecheck::lower {
namespace {

constexpr size_t kSpoolBytes = size_t{32} << 20;

struct SpoolEntry {
  uint32_t field = 0;
  uint32_t size = 0;
};

// Valid while `op` is.
capture::Op View(const Op& op) {
  capture::Op view = {.accesses = op.accesses,
                      .action = op.action,
                      .after = op.after,
                      .layer = op.labels.layer,
                      .step = op.labels.step,
                      .opaque = op.opaque,
                      .incidental = op.incidental};
  if (!op.join.empty()) view.action = capture::Join{op.join};
  if (!op.calls.empty()) view.action = capture::Collective{op.calls};
  return view;
}

capture::OpIds IdsOf(const Op& op) {
  return {static_cast<uint64_t>(op.id), static_cast<uint32_t>(op.queue),
          static_cast<uint32_t>(op.issuer), static_cast<uint32_t>(op.site)};
}

template <typename Id>
void MoveAll(std::vector<Id>& from, std::vector<Id>& to) {
  to.insert(to.end(), from.begin(), from.end());
  from.clear();
}

// Objects that one statement made are numbered: "streams[s] #1", "streams[s] #2".
template <typename Info>
std::vector<std::string> NamesOf(const std::deque<Info>& objects, const ResolvedSites& sites) {
  const auto variable = [&](const Name& name) {
    return name.site == SiteId{} ? std::string() : sites[name.site].variable;
  };
  std::map<std::string, std::pair<size_t, size_t>> uses;  // All, and so far.
  for (const Info& object : objects) ++uses[variable(object.name)].first;
  std::vector<std::string> names;
  for (const Info& object : objects) {
    std::string name = variable(object.name);
    auto& [all, so_far] = uses[name];
    if (!name.empty() && all > 1) name.append(" #").append(std::to_string(++so_far));
    if (!object.name.given.empty()) name = object.name.given;
    names.push_back(name.empty() ? object.name.fallback : name);
  }
  return names;
}

void EncodeSite(uint32_t id, const ResolvedSite& site, capture::Payload& out) {
  constexpr uint32_t kTerms = 4;
  constexpr uint32_t kDoubt = 3;
  constexpr uint32_t kHostAccess = 5;
  std::vector<capture::Frame> frames;
  frames.reserve(site.frames.size());
  for (const SourceFrame& at : site.frames) frames.push_back({at.function, at.file, at.line});
  capture::EncodeSite(id, capture::Site(site.name, frames), out);
  if (!site.doubt.empty()) out.Nested(kTerms, [&] { out.Text(kDoubt, site.doubt); });
  out.Number(kHostAccess, site.is_host_access);
}

}  // namespace

QueueId TraceOut::AddQueue(QueueInfo queue) {
  queues_.push_back(std::move(queue));
  Spool(trace::kQueueField);
  return static_cast<QueueId>(queues_.size());
}

BufferId TraceOut::AddBuffer(BufferInfo buffer) {
  buffers_.push_back(std::move(buffer));
  Spool(trace::kBufferField);
  return BufferId{buffers_.size()};
}

void TraceOut::Add(const Op& op) {
  capture::Op view = View(op);
  view.release = {released_.queues, released_.events, released_.buffers, released_.graphs,
                  released_.ops};
  capture::EncodeOp(view, IdsOf(op), payload_);
  constexpr uint32_t kObserved = 25;
  payload_.Number(kObserved, op.observed);
  Spool(trace::kOpField);
  released_ = {};
}

GraphId TraceOut::AddGraph(std::string_view name, std::span<const Op> ops) {
  capture::EncodeGraphHead(GraphId{++last_graph_}, name, payload_);
  for (const Op& op : ops) capture::EncodeGraphOp(View(op), IdsOf(op), payload_);
  Spool(trace::kGraphField);
  return GraphId{last_graph_};
}

void TraceOut::AddPlan(const capture::LayerPlan& plan) {
  capture::EncodeLayerPlan(plan, payload_);
  Spool(trace::kLayerPlanField);
}

void TraceOut::AddDevice(const capture::Device& device) {
  capture::EncodeDevice(device, payload_);
  Spool(trace::kDeviceField);
}

void TraceOut::EndCall() {
  MoveAll(releasing_.queues, released_.queues);
  MoveAll(releasing_.events, released_.events);
  MoveAll(releasing_.buffers, released_.buffers);
  MoveAll(releasing_.graphs, released_.graphs);
  MoveAll(releasing_.ops, released_.ops);
}

void TraceOut::Spool(uint32_t field) {
  const SpoolEntry entry = {field, static_cast<uint32_t>(payload_.bytes().size())};
  spool_.append(reinterpret_cast<const char*>(&entry), sizeof entry).append(payload_.bytes());
  payload_.Clear();
  if (spool_.size() >= kSpoolBytes) Spill();
}

void TraceOut::Spill() {
  if (!spilled_ && !error_) {
    const char* directory = std::getenv("TMPDIR");
    std::string path = directory != nullptr && *directory != 0 ? directory : "/tmp";
    path += "/racecheck-XXXXXX";
    if (const int file = mkostemp(path.data(), O_CLOEXEC); file >= 0) {
      unlink(path.c_str());
      spilled_.reset(fdopen(file, "w+"));
    }
  }
  if (!error_ && (!spilled_ || std::fwrite(spool_.data(), spool_.size(), 1, spilled_.get()) != 1 ||
                  std::fflush(spilled_.get()) != 0)) {
    error_ = std::error_code(errno, std::generic_category());
  }
  spool_.clear();
}

void TraceOut::Replay(const ResolvedSites& sites, trace::Writer& writer) {
  const std::vector<std::string> queue_names = NamesOf(queues_, sites);
  const std::vector<std::string> buffer_names = NamesOf(buffers_, sites);
  uint32_t queue = 0;
  uint64_t buffer = 0;
  const auto write = [&](uint32_t field, std::string_view bytes) {
    payload_.Clear();
    if (field == trace::kQueueField) {
      capture::EncodeQueue(QueueId{queue + 1}, queue_names[queue], queues_[queue].device, payload_);
      ++queue;
    } else if (field == trace::kBufferField) {
      const BufferInfo& info = buffers_[buffer];
      capture::Buffer out = {.name = buffer_names[buffer],
                             .size_bytes = info.size,
                             .device = info.device,
                             .layer = info.layer,
                             .uninitialized = info.uninitialized && !info.place};
      if (info.place) out.place = capture::Shared{info.place->key, info.place->offset};
      capture::EncodeBuffer(BufferId{++buffer}, out, static_cast<uint32_t>(info.name.site),
                            payload_);
    }
    writer.Append(field, bytes.empty() ? payload_.bytes() : bytes);
  };
  SpoolEntry entry;
  if (std::FILE* file = spilled_.get()) {
    if (std::fseek(file, 0, SEEK_SET) != 0) error_ = std::make_error_code(std::errc::io_error);
    for (std::string bytes; std::fread(&entry, sizeof entry, 1, file) == 1;) {
      bytes.resize(entry.size);
      if (std::fread(bytes.data(), 1, entry.size, file) != entry.size) break;
      write(entry.field, bytes);
    }
    if (std::ferror(file) != 0) error_ = std::make_error_code(std::errc::io_error);
  }
  for (std::string_view rest = spool_; !rest.empty();) {
    std::memcpy(&entry, rest.data(), sizeof entry);
    write(entry.field, rest.substr(sizeof entry, entry.size));
    rest.remove_prefix(sizeof entry + entry.size);
  }
}

std::error_code TraceOut::Finish(uint32_t process, uint32_t process_count,
                                 const ResolvedSites& sites, std::span<const std::string> gaps,
                                 trace::Sink sink) {
  if (error_) return error_;
  trace::Writer writer(std::move(sink));
  const auto write = [&](uint32_t field) {
    writer.Append(field, payload_.bytes());
    payload_.Clear();
  };
  capture::EncodeHeader("racecheck run", {process, process_count}, payload_);
  constexpr uint32_t kRooted = 7;
  if (!rooted_) payload_.Present(kRooted, false);  // The last value of a field counts.
  write(trace::kHeaderField);
  for (const std::string& gap : gaps) {
    capture::EncodeGap(gap, payload_);
    write(trace::kGapField);
  }
  for (uint32_t i = 0; i < sites.all.size(); ++i) {
    EncodeSite(i + 1, sites.all[i], payload_);
    write(trace::kSiteField);
  }
  Replay(sites, writer);
  return error_ ? error_ : writer.Finish();
}

}  // namespace racecheck::lower
