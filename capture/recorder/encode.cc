#include "capture/recorder/encode.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <span>
#include <string>
#include <variant>

// The numbers are those of trace.proto. The recorder's test parses each of them with libprotobuf.
namespace racecheck::capture {
namespace {

void AddFrame(Payload& out, const Frame& frame) {
  out.Nested(3, [&] {
    out.Text(1, frame.function);
    out.Text(2, frame.file);
    out.Number(3, frame.line);
  });
}

void AddAccess(Payload& out, const Access& access) {
  out.Number(1, access.mode);
  out.Number(2, access.buffer);
  out.Number(3, access.offset_bytes);
  out.Number(4, access.size_bytes);
  out.Packed(5, access.dimensions, [](const Dimension& d) { return d.count; });
  out.Packed(6, access.dimensions,
             [](const Dimension& d) { return protozero::encode_zigzag64(d.stride_bytes); });
  out.Number(7, access.approximate);
  if (access.mode == Mode::kAtomic) {
    out.Nested(8, [&] {
      out.Number(1, access.atomic.op);
      out.Number(2, access.atomic.type);
      out.Number(3, access.atomic.returns);
      out.Number(4, access.atomic.addends);
      out.Number(5, access.atomic.device);
    });
  }
  out.Number(9, access.tag);
  if (access.digest) out.Fixed64(10, *access.digest);
  out.Text(11, access.role);
  out.Number(12, access.request);
  out.Number(13, access.position);
}

void AddAccesses(Payload& out, uint32_t number, std::span<const Access> accesses) {
  for (const Access& access : accesses) out.Nested(number, [&] { AddAccess(out, access); });
}

void AddCall(Payload& out, const Call& call) {
  out.Number(1, call.kind);
  out.Text(2, call.communicator);
  out.Number(3, call.ranks);
  out.Number(4, call.rank);
  out.Number(5, call.peer);
  out.Number(6, call.count);
  out.Number(7, call.type);
  out.Number(8, call.reduce);
}

// Copies an Op, or a Patch, whose accesses are the field `number`. Each takes one of `digests`.
std::string AddDigests(std::string_view message, uint32_t number,
                       std::span<const std::optional<uint64_t>>& digests) {
  constexpr uint32_t kPatch = 23;
  constexpr uint32_t kAccessOfPatch = 2;
  constexpr uint32_t kDigest = 10;
  std::string out;
  protozero::pbf_reader reader(message.data(), message.size());
  for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
    const uint32_t field = reader.tag();
    if (field != number && field != kPatch) {
      reader.skip();
      out.append(start, reader.data().data());
      continue;
    }
    std::string inner = reader.get_string();
    if (field == kPatch) {
      inner = AddDigests(inner, kAccessOfPatch, digests);
    } else {
      // The last value of a field counts.
      if (digests.front()) protozero::pbf_writer(inner).add_fixed64(kDigest, *digests.front());
      digests = digests.subspan(1);
    }
    protozero::pbf_writer(out).add_message(field, inner);
  }
  return out;
}

class ActionEncoder {
 public:
  explicit ActionEncoder(Payload& out) : out_(out) {}

  void operator()(std::monostate /*none*/) {}
  void operator()(const RecordEvent& record) { out_.Present(8, record.event); }
  void operator()(const WaitEvent& wait) { out_.Present(9, wait.event); }
  void operator()(const Join& join) {
    out_.Nested(10, [&] { out_.Packed(1, join.queues); });
  }
  void operator()(const Signal& signal) {
    out_.PresentText(11, signal.key);
    out_.Number(kRound, signal.round);
  }
  void operator()(const Await& await) {
    out_.Nested(12, [&] {
      out_.Text(1, await.key);
      out_.Number(2, await.count);
      out_.Number(3, await.waiters);
    });
    out_.Number(kRound, await.round);
  }
  void operator()(const Collective& collective) {
    out_.Nested(13, [&] {
      for (const Call& call : collective.calls) out_.Nested(1, [&] { AddCall(out_, call); });
    });
  }
  void operator()(const Launch& launch) {
    out_.Present(14, launch.graph);
    out_.Number(kRound, launch.round);
    for (const Patch& patch : launch.patches) {
      out_.Nested(23, [&] {
        out_.Number(1, patch.op);
        AddAccesses(out_, 2, patch.accesses);
      });
    }
  }
  void operator()(const Alloc& alloc) { out_.Present(16, alloc.buffer); }
  void operator()(const Free& free) { out_.Present(17, free.buffer); }

 private:
  static constexpr uint32_t kRound = 22;

  Payload& out_;
};

void AddRelease(Payload& out, const Release& release) {
  if (release.queues.empty() && release.events.empty() && release.buffers.empty() &&
      release.graphs.empty() && release.ops.empty()) {
    return;
  }
  out.Nested(24, [&] {
    out.Packed(1, release.queues);
    out.Packed(2, release.events);
    out.Packed(3, release.buffers);
    out.Packed(4, release.graphs);
    out.Packed(5, release.ops);
  });
}

}  // namespace

void EncodeHeader(std::string_view producer, const JobPlace& place, Payload& out) {
  constexpr uint32_t kVersion = 2;
  constexpr bool kStreamed = true;
  constexpr bool kRooted = true;
  out.Number(1, kVersion);
  out.Text(2, producer);
  out.Number(3, place.process);
  out.Number(4, place.process_count);
  out.Number(5, kStreamed);
  out.Text(6, place.job);
  out.Number(7, kRooted);
}

void EncodeQueue(QueueId id, std::string_view name, std::optional<uint32_t> device, Payload& out) {
  out.Number(1, id);
  out.Text(2, name);
  out.Number(3, device);
}

void EncodeSite(uint32_t id, const Site& site, Payload& out) {
  out.Number(1, id);
  out.Text(2, site.name);
  if (site.where.line() != 0) {
    AddFrame(out, {site.where.function_name(), site.where.file_name(), site.where.line()});
  }
  for (const Frame& frame : site.callers) AddFrame(out, frame);
}

void EncodeBuffer(BufferId id, const Buffer& buffer, uint32_t site, Payload& out) {
  out.Number(1, id);
  out.Text(2, buffer.name);
  out.Number(3, buffer.size_bytes);
  if (const auto* address = std::get_if<Address>(&buffer.place)) out.Present(4, address->value);
  if (const auto* shared = std::get_if<Shared>(&buffer.place)) {
    out.Nested(5, [&] {
      out.Text(1, shared->key);
      out.Number(2, shared->offset);
    });
  }
  out.Number(6, buffer.device);
  out.Number(7, buffer.layer);
  out.Number(8, buffer.uninitialized);
  out.Number(9, site);
}

void EncodeLayerPlan(const LayerPlan& plan, Payload& out) {
  out.Text(1, plan.source);
  out.Number(2, plan.layer_count);
  for (const Stage& stage : plan.stages) {
    out.Nested(3, [&] {
      out.Packed(1, stage.devices);
      out.Number(2, stage.begin);
      out.Number(3, stage.end);
    });
  }
  out.Number(4, plan.inferred);
}

void EncodeDevice(const Device& device, Payload& out) {
  out.Number(1, device.number);
  out.Text(2, device.name);
  out.Text(3, device.host);
  out.Text(4, device.uuid);
}

void EncodeGap(std::string_view reason, Payload& out) { out.Text(1, reason); }

void EncodeOp(const Op& op, const OpIds& ids, Payload& out) {
  out.Number(1, ids.id);
  out.Number(2, ids.queue);
  out.Number(3, ids.issuer);
  out.Packed(4, op.after);
  out.Number(5, ids.site);
  AddAccesses(out, 7, op.accesses);
  std::visit(ActionEncoder(out), op.action);
  out.Number(15, op.layer);
  out.Number(18, op.step);
  out.Number(19, op.opaque);
  out.Number(20, op.incidental);
  out.Text(21, op.config);
  AddRelease(out, op.release);
}

std::string WithDigests(std::string_view op, std::span<const std::optional<uint64_t>> digests) {
  return AddDigests(op, 7, digests);
}

void EncodeGraphHead(GraphId id, std::string_view name, Payload& out) {
  out.Number(1, id);
  out.Text(2, name);
}

void EncodeGraphOp(const Op& op, const OpIds& ids, Payload& out) {
  out.Nested(3, [&] { EncodeOp(op, ids, out); });
}

}  // namespace racecheck::capture
