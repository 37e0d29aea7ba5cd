#include "checker/job/footprint.h"

#include <algorithm>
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

Shared<Footprint> Describe(const trace::Access& access, Origin origin, Buffer* buffer,
                           geometry::Region&& region) {
  Shared<Footprint> made(new Footprint);
  Footprint& footprint = *made;
  footprint.user = User{origin.site, access.mode, access.approximate, origin.host_access};
  footprint.tag = access.tag;
  footprint.region = std::move(region);
  if (access.mode == trace::Mode::kAtomic) {
    const trace::Atomic& atomic = access.atomic;
    static_assert(v1::XOR < 8 && v1::DataType_MAX < 16, "User::commutes_as has 7 bits");
    if (Commutes(atomic)) footprint.user.commutes_as = atomic.op << 4 | atomic.type;
    if (atomic.device) footprint.user.scope = *atomic.device + 1;
    footprint.returns_old_value = atomic.returns;
    if (atomic.op == v1::ADD && IsFloat(atomic.type)) footprint.float_addends = atomic.addends;
  }
  if (buffer == nullptr) return made;
  const BufferInfo& info = buffer->info;
  footprint.buffer = Shared<Buffer>(buffer);
  footprint.space = buffer->space;
  footprint.may_be_uninitialized = buffer->uninitialized;
  footprint.leaves_buffer =
      footprint.region.start < info.base || footprint.region.end() > info.base + info.size;
  return made;
}

}  // namespace

bool FootprintMaker::HasDimensions(const Recent& recent, const trace::Access& access) {
  const auto same = [](const trace::Dimension& a, const trace::Dimension& b) {
    return a.count == b.count && a.stride_bytes == b.stride_bytes;
  };
  return std::equal(access.dimensions.begin(), access.dimensions.end(), recent.dimensions.begin(),
                    same);
}

bool FootprintMaker::MissedBefore(const Key& key, const trace::Access& access) {
  if (++misses_ < kFewestRecent && missed_.empty()) return true;
  missed_.resize(kMostRecent);
  const size_t hash = Hash(key);
  const uint64_t rows = access.dimensions.empty() ? 0 : access.dimensions.back().count;
  const auto trace = static_cast<uint16_t>(hash + rows);
  const bool again = std::exchange(missed_[hash >> 16 & (kMostRecent - 1)], trace) == trace;
  second_misses_ += again ? 1 : 0;
  return again;
}

void FootprintMaker::Make(const trace::Access& access, Origin origin, const Key& key,
                          Recent& recent, Footprints::List& footprints) {
  // A state that is tagged with its step differs from the last in nothing else, notes included.
  Key retagged = recent.key;
  retagged.tag = key.tag;
  if (retagged == key && HasDimensions(recent, access)) {
    recent.footprint = Shared<Footprint>(new Footprint(*recent.footprint));
    recent.footprint->references = 1;
    recent.key.tag = recent.footprint->tag = key.tag;
    footprints.push_back(recent.footprint);
    return;
  }

  const geometry::Address base = key.buffer != nullptr ? key.buffer->info.base : 0;
  std::optional<geometry::Region> region =
      geometry::Region::Of(base + access.offset, access.size, access.dimensions);
  if (!region) return;
  Shared<Footprint> whole = Describe(access, origin, key.buffer, std::move(*region));
  if (key.buffer == nullptr) {
    whole->space = addresses_;
  } else if (access.approximate && whole->leaves_buffer) {
    for (geometry::Region& piece :
         geometry::Clip(whole->region, base, base + key.buffer->info.size)) {
      footprints.push_back(Describe(access, origin, key.buffer, std::move(piece)));
    }
    return;
  }
  footprints.push_back(std::move(whole));

  // The key tells neither atomics nor further dimensions apart.
  if (access.mode == trace::Mode::kAtomic || access.dimensions.size() > recent.dimensions.size())
    return;
  if (recent.footprint && !MissedBefore(key, access)) return;
  recent.key = key;
  recent.footprint = footprints.back();
  std::ranges::copy(access.dimensions, recent.dimensions.begin());
  if (second_misses_ <= recent_.size()) return;
  if (4 * second_misses_ > misses_ && recent_.size() < kMostRecent) {
    recent_ = std::vector<Recent>(4 * recent_.size());
  }
  misses_ = second_misses_ = 0;
}

}  // namespace racecheck::checker
