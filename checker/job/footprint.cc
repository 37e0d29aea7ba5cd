#include "checker/job/footprint.h"

#include <optional>
#include <utility>

#include "trace/trace.pb.h"

namespace racecheck::checker {
namespace {

bool IsFloat(int32_t type) {
  return type == v1::F16 || type == v1::BF16 || type == v1::F32 || type == v1::F64 ||
         type == v1::F8_E4M3 || type == v1::F8_E5M2;
}

bool IsInteger(int32_t type) { return type >= v1::I8 && type <= v1::U64; }

bool Commutes(const trace::Atomic& atomic) {
  if (atomic.returns) return false;
  switch (atomic.op) {
    case v1::MIN:
    case v1::MAX:
    case v1::AND:
    case v1::OR:
    case v1::XOR:
      return IsInteger(atomic.type) || IsFloat(atomic.type);
    case v1::ADD:
    case v1::MUL:
      return IsInteger(atomic.type);
    default:
      return false;
  }
}

}  // namespace

void AppendFootprints(const trace::Access& access, SiteId site, Buffer* buffer, SpaceId addresses,
                      std::vector<Footprint>& footprints) {
  if (access.size == 0) return;
  const Address first = (buffer != nullptr ? buffer->info.base : 0) + access.offset;
  Footprint& footprint = footprints.emplace_back();
  if (access.dimensions.empty()) {
    footprint.region.start = first;
    footprint.region.run_bytes = access.size;
  } else if (std::optional<Region> region = Region::Of(first, access.size, access.dimensions)) {
    footprint.region = std::move(*region);
  } else {
    footprints.pop_back();
    return;
  }
  footprint.space = buffer != nullptr ? buffer->space : addresses;
  footprint.user = {site, access.mode, access.approximate};
  footprint.tag = access.tag;
  footprint.buffer = Shared<Buffer>(buffer);
  if (access.mode == trace::Mode::kAtomic) {
    const trace::Atomic& atomic = access.atomic;
    if (Commutes(atomic)) footprint.user.commutes_as = atomic.op << 8 | atomic.type;
    if (atomic.op == v1::ADD && IsFloat(atomic.type)) footprint.float_addends = atomic.addends;
  }

  if (buffer == nullptr || !access.approximate || !LeavesBuffer(footprint)) return;
  const Footprint whole = std::move(footprint);
  footprints.pop_back();
  const BufferInfo& info = buffer->info;
  for (Region& piece : Clip(whole.region, info.base, info.base + info.size)) {
    footprints.emplace_back(whole).region = std::move(piece);
  }
}

}  // namespace racecheck::checker
