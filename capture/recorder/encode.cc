#include "capture/recorder/encode.h"

#include <protozero/pbf_writer.hpp>
#include <span>
#include <variant>

#include "capture/recorder/utf8.h"

namespace racecheck::capture {
namespace {

// One message's fields, by the numbers of trace.proto. The recorder's test parses every one of them
// with libprotobuf.
class Fields {
 public:
  explicit Fields(std::string& out) : out_(out) {}

  // An integer, bool, enum or id that has presence: it is written even if zero.
  template <typename T>
  void Present(uint32_t number, T value) {
    Tag(number, protozero::pbf_wire_type::varint);
    Varint(static_cast<uint64_t>(value));
  }

  template <typename T>
  void Number(uint32_t number, T value) {
    if (value != T{}) Present(number, value);
  }

  template <typename T>
  void Number(uint32_t number, std::optional<T> value) {
    if (value) Present(number, *value);
  }

  void Fixed64(uint32_t number, uint64_t value) {
    protozero::pbf_writer(out_).add_fixed64(number, value);
  }

  void PresentText(uint32_t number, std::string_view text) {
    Nested(number, [&] { AppendAsUtf8(text, out_); });
  }

  void Text(uint32_t number, std::string_view text) {
    if (!text.empty()) PresentText(number, text);
  }

  template <typename Range, typename ToVarint>
  void Packed(uint32_t number, const Range& values, ToVarint to_varint) {
    if (values.empty()) return;
    Nested(number, [&] {
      for (const auto& value : values) Varint(to_varint(value));
    });
  }

  template <typename Range>
  void Packed(uint32_t number, const Range& values) {
    Packed(number, values, [](auto value) { return static_cast<uint64_t>(value); });
  }

  // Whatever `write` adds goes inside the field. protozero's nested writer would drop an empty
  // message, and would move every payload; here only one of 128 bytes or more moves.
  template <typename Write>
  void Nested(uint32_t number, Write write) {
    Tag(number, protozero::pbf_wire_type::length_delimited);
    out_.push_back(0);
    const size_t start = out_.size();
    write();
    const size_t size = out_.size() - start;
    const auto size_bytes = static_cast<size_t>(protozero::length_of_varint(size));
    if (size_bytes > 1) out_.insert(start, size_bytes - 1, 0);
    protozero::add_varint_to_buffer(&out_[start - 1], size);
  }

 private:
  void Tag(uint32_t number, protozero::pbf_wire_type type) {
    Varint(number << 3 | static_cast<uint32_t>(type));
  }
  void Varint(uint64_t value) { protozero::add_varint_to_buffer(&out_, value); }

  std::string& out_;
};

void AddFrame(Fields& fields, const Frame& frame) {
  fields.Nested(3, [&] {
    fields.Text(1, frame.function);
    fields.Text(2, frame.file);
    fields.Number(3, frame.line);
  });
}

void AddAccess(Fields& fields, const Access& access) {
  fields.Number(1, access.mode);
  fields.Number(2, access.buffer);
  fields.Number(3, access.offset_bytes);
  fields.Number(4, access.size_bytes);
  fields.Packed(5, access.dimensions, [](const Dimension& d) { return d.count; });
  fields.Packed(6, access.dimensions,
                [](const Dimension& d) { return protozero::encode_zigzag64(d.stride_bytes); });
  fields.Number(7, access.approximate);
  if (access.mode == Mode::kAtomic) {
    fields.Nested(8, [&] {
      fields.Number(1, access.atomic.op);
      fields.Number(2, access.atomic.type);
      fields.Number(3, access.atomic.returns);
      fields.Number(4, access.atomic.addends);
    });
  }
  fields.Number(9, access.tag);
  if (access.digest) fields.Fixed64(10, *access.digest);
  fields.Text(11, access.role);
  fields.Number(12, access.request);
  fields.Number(13, access.position);
}

void AddAccesses(Fields& fields, uint32_t number, std::span<const Access> accesses) {
  for (const Access& access : accesses) fields.Nested(number, [&] { AddAccess(fields, access); });
}

void AddCall(Fields& fields, const Call& call) {
  fields.Number(1, call.kind);
  fields.Text(2, call.communicator);
  fields.Number(3, call.ranks);
  fields.Number(4, call.rank);
  fields.Number(5, call.peer);
  fields.Number(6, call.count);
  fields.Number(7, call.type);
  fields.Number(8, call.reduce);
}

class ActionFields {
 public:
  explicit ActionFields(Fields& fields) : fields_(fields) {}

  void operator()(std::monostate /*none*/) {}
  void operator()(const RecordEvent& record) { fields_.Present(8, record.event); }
  void operator()(const WaitEvent& wait) { fields_.Present(9, wait.event); }
  void operator()(const Join& join) {
    fields_.Nested(10, [&] { fields_.Packed(1, join.queues); });
  }
  void operator()(const Signal& signal) {
    fields_.PresentText(11, signal.key);
    fields_.Number(kRound, signal.round);
  }
  void operator()(const Await& await) {
    fields_.Nested(12, [&] {
      fields_.Text(1, await.key);
      fields_.Number(2, await.count);
      fields_.Number(3, await.waiters);
    });
    fields_.Number(kRound, await.round);
  }
  void operator()(const Collective& collective) {
    fields_.Nested(13, [&] {
      for (const Call& call : collective.calls) fields_.Nested(1, [&] { AddCall(fields_, call); });
    });
  }
  void operator()(const Launch& launch) {
    fields_.Present(14, launch.graph);
    fields_.Number(kRound, launch.round);
    for (const Patch& patch : launch.patches) {
      fields_.Nested(23, [&] {
        fields_.Number(1, patch.op);
        AddAccesses(fields_, 2, patch.accesses);
      });
    }
  }
  void operator()(const Alloc& alloc) { fields_.Present(16, alloc.buffer); }
  void operator()(const Free& free) { fields_.Present(17, free.buffer); }

 private:
  static constexpr uint32_t kRound = 22;

  Fields& fields_;
};

void AddRelease(Fields& fields, const Release& release) {
  if (release.queues.empty() && release.events.empty() && release.buffers.empty() &&
      release.graphs.empty() && release.ops.empty()) {
    return;
  }
  fields.Nested(24, [&] {
    fields.Packed(1, release.queues);
    fields.Packed(2, release.events);
    fields.Packed(3, release.buffers);
    fields.Packed(4, release.graphs);
    fields.Packed(5, release.ops);
  });
}

}  // namespace

void EncodeHeader(std::string_view producer, const JobPlace& place, std::string& out) {
  constexpr uint32_t kVersion = 1;
  constexpr bool kStreamed = true;
  constexpr bool kRooted = true;
  Fields fields(out);
  fields.Number(1, kVersion);
  fields.Text(2, producer);
  fields.Number(3, place.process);
  fields.Number(4, place.process_count);
  fields.Number(5, kStreamed);
  fields.Text(6, place.job);
  fields.Number(7, kRooted);
}

void EncodeQueue(QueueId id, std::string_view name, std::optional<uint32_t> device,
                 std::string& out) {
  Fields fields(out);
  fields.Number(1, id);
  fields.Text(2, name);
  fields.Number(3, device);
}

void EncodeSite(uint32_t id, const Site& site, std::string& out) {
  Fields fields(out);
  fields.Number(1, id);
  fields.Text(2, site.name);
  if (site.where.line() != 0) {
    AddFrame(fields, {site.where.function_name(), site.where.file_name(), site.where.line()});
  }
  for (const Frame& frame : site.callers) AddFrame(fields, frame);
}

void EncodeBuffer(BufferId id, const Buffer& buffer, uint32_t site, std::string& out) {
  Fields fields(out);
  fields.Number(1, id);
  fields.Text(2, buffer.name);
  fields.Number(3, buffer.size_bytes);
  if (const auto* address = std::get_if<Address>(&buffer.place)) fields.Present(4, address->value);
  if (const auto* shared = std::get_if<Shared>(&buffer.place)) {
    fields.Nested(5, [&] {
      fields.Text(1, shared->key);
      fields.Number(2, shared->offset);
    });
  }
  fields.Number(6, buffer.device);
  fields.Number(7, buffer.layer);
  fields.Number(8, buffer.uninitialized);
  fields.Number(9, site);
}

void EncodeLayerPlan(const LayerPlan& plan, std::string& out) {
  Fields fields(out);
  fields.Text(1, plan.source);
  fields.Number(2, plan.layer_count);
  for (const Stage& stage : plan.stages) {
    fields.Nested(3, [&] {
      fields.Packed(1, stage.devices);
      fields.Number(2, stage.begin);
      fields.Number(3, stage.end);
    });
  }
}

void EncodeDevice(const Device& device, std::string& out) {
  Fields fields(out);
  fields.Number(1, device.number);
  fields.Text(2, device.name);
  fields.Text(3, device.host);
  fields.Text(4, device.uuid);
}

void EncodeGap(std::string_view reason, std::string& out) { Fields(out).Text(1, reason); }

void EncodeOp(const Op& op, const OpIds& ids, std::string& out) {
  Fields fields(out);
  fields.Number(1, ids.id);
  fields.Number(2, ids.queue);
  fields.Number(3, ids.issuer);
  fields.Packed(4, op.after);
  fields.Number(5, ids.site);
  AddAccesses(fields, 7, op.accesses);
  std::visit(ActionFields(fields), op.action);
  fields.Number(15, op.layer);
  fields.Number(18, op.step);
  fields.Number(19, op.opaque);
  fields.Number(20, op.incidental);
  fields.Text(21, op.config);
  AddRelease(fields, op.release);
}

void EncodeGraphHead(GraphId id, std::string_view name, std::string& out) {
  Fields fields(out);
  fields.Number(1, id);
  fields.Text(2, name);
}

void EncodeGraphOp(const Op& op, const OpIds& ids, std::string& out) {
  Fields(out).Nested(3, [&] { EncodeOp(op, ids, out); });
}

}  // namespace racecheck::capture
