// The binary encoding of each of trace.proto's messages. Each function appends to `out`, and leaves
// out the fields that hold their default.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "capture/recorder/op.h"
#include "capture/recorder/payload.h"
#include "capture/recorder/recorder.h"

namespace racecheck::capture {

// What the recorder resolved for an op. These replace the op's own fields; 0 is none.
struct OpIds {
  uint64_t id = 0;
  uint32_t queue = 0;
  uint32_t issuer = 0;
  uint32_t site = 0;
};

void EncodeHeader(std::string_view producer, const JobPlace& place, Payload& out);
void EncodeQueue(QueueId id, std::string_view name, std::optional<uint32_t> device, Payload& out);
void EncodeSite(uint32_t id, const Site& site, Payload& out);
void EncodeBuffer(BufferId id, const Buffer& buffer, uint32_t site, Payload& out);
void EncodeLayerPlan(const LayerPlan& plan, Payload& out);
void EncodeDevice(const Device& device, Payload& out);
void EncodeGap(std::string_view reason, Payload& out);
void EncodeOp(const Op& op, const OpIds& ids, Payload& out);
// `op` is as EncodeOp wrote it. `digests` has an entry for each of its accesses, and then for each
// of its patches'.
std::string WithDigests(std::string_view op, std::span<const std::optional<uint64_t>> digests);

// A Graph is its head followed by its ops.
void EncodeGraphHead(GraphId id, std::string_view name, Payload& out);
void EncodeGraphOp(const Op& op, const OpIds& ids, Payload& out);

}  // namespace racecheck::capture
