// The binary encoding of each of trace.proto's messages. Each function appends to `out`, and leaves
// out the fields that hold their default.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "capture/recorder/op.h"
#include "capture/recorder/recorder.h"

namespace racecheck::capture {

// What the recorder resolved for an op. These replace the op's own fields; 0 is none.
struct OpIds {
  uint64_t id = 0;
  uint32_t queue = 0;
  uint32_t issuer = 0;
  uint32_t site = 0;
};

void EncodeHeader(std::string_view producer, const JobPlace& place, std::string& out);
void EncodeQueue(QueueId id, std::string_view name, std::optional<uint32_t> device,
                 std::string& out);
void EncodeSite(uint32_t id, const Site& site, std::string& out);
void EncodeBuffer(BufferId id, const Buffer& buffer, uint32_t site, std::string& out);
void EncodeLayerPlan(const LayerPlan& plan, std::string& out);
void EncodeDevice(const Device& device, std::string& out);
void EncodeGap(std::string_view reason, std::string& out);
void EncodeOp(const Op& op, const OpIds& ids, std::string& out);

// A Graph is its head followed by its ops.
void EncodeGraphHead(GraphId id, std::string_view name, std::string& out);
void EncodeGraphOp(const Op& op, const OpIds& ids, std::string& out);

}  // namespace racecheck::capture
