// Advice and prefetches for managed memory. They move pages and change no value, so they are only
// remembered, for the program that asks about them.
#include <algorithm>
#include <iterator>
#include <map>
#include <span>
#include <utility>

#include "virtual/cuda/stand_in.h"

namespace racecheck::virtual_gpu {
namespace {

// A cudaMemLocation that can be compared. kNowhere also stands for "not set".
using Home = std::pair<cudaMemLocationType, int>;
constexpr Home kNowhere = {cudaMemLocationTypeInvalid, cudaInvalidDeviceId};
constexpr Home kHost = {cudaMemLocationTypeHost, cudaCpuDeviceId};

// A location for each page, kept as the addresses where it changes.
class Homes {
 public:
  void Set(const void* pointer, Size size, Home location) {
    const auto [begin, end] = PagesOf(pointer, size);
    const Home after = std::prev(changes_.upper_bound(end))->second;
    changes_.erase(changes_.lower_bound(begin), changes_.lower_bound(end));
    changes_[begin] = location;
    changes_[end] = after;
  }

  // Nowhere, unless all the pages have the same.
  Home Common(const void* pointer, Size size) const {
    const auto [begin, end] = PagesOf(pointer, size);
    const auto first = std::prev(changes_.upper_bound(begin));
    const bool agree = std::all_of(first, changes_.lower_bound(end), [&](const auto& change) {
      return change.second == first->second;
    });
    return agree ? first->second : kNowhere;
  }

 private:
  static std::pair<std::uint64_t, std::uint64_t> PagesOf(const void* pointer, Size size) {
    return {Word(pointer) / kPageBytes * kPageBytes, RoundUp(Word(pointer) + size, kPageBytes)};
  }

  std::map<std::uint64_t, Home> changes_ = {{0, kNowhere}};
};

// All<Hints> is keyed by the allocation's id.
struct Hints {
  Homes read_mostly;  // The host where it is set.
  Homes preferred;
  Homes prefetched;
  std::map<int, Homes> accessed_by;  // By device.
};

Hints& HintsOf(const void* pointer, Size size) {
  Require(size != 0 && ResidenceOf(Word(pointer), size) == Residence::kManaged);
  return All<Hints>()[AllocationAt(Word(pointer))->id];
}

// As the calls of CUDA 12 name a location.
cudaMemLocation LocationOf(int device) {
  return {device == cudaCpuDeviceId ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice, device};
}

Home Checked(cudaMemLocation location) {
  if (location.type == cudaMemLocationTypeDevice) FindDevice(location.id);
  return location.type == cudaMemLocationTypeHost ? kHost : Home(location.type, location.id);
}

// As the older attributes name a location.
int DeviceAt(Home location) {
  const bool is_host = location != kNowhere && location.first != cudaMemLocationTypeDevice;
  return is_host ? cudaCpuDeviceId : location.second;
}

void Advise(const void* pointer, Size size, cudaMemoryAdvise advice, cudaMemLocation at) {
  Hints& hints = HintsOf(pointer, size);
  switch (advice) {
    case cudaMemAdviseSetReadMostly:
      return hints.read_mostly.Set(pointer, size, kHost);
    case cudaMemAdviseUnsetReadMostly:
      return hints.read_mostly.Set(pointer, size, kNowhere);
    case cudaMemAdviseSetPreferredLocation:
      return hints.preferred.Set(pointer, size, Checked(at));
    case cudaMemAdviseUnsetPreferredLocation:
      return hints.preferred.Set(pointer, size, kNowhere);
    case cudaMemAdviseSetAccessedBy:
      return hints.accessed_by[DeviceAt(Checked(at))].Set(pointer, size, Checked(at));
    case cudaMemAdviseUnsetAccessedBy:
      return hints.accessed_by[DeviceAt(Checked(at))].Set(pointer, size, kNowhere);
  }
  Fail(cudaErrorInvalidValue);
}

void AdviseForDevice(const void* pointer, Size size, cudaMemoryAdvise advice, int device) {
  Advise(pointer, size, advice, LocationOf(device));
}

void Prefetch(const void* pointer, Size size, cudaMemLocation location) {
  HintsOf(pointer, size).prefetched.Set(pointer, size, Checked(location));
}

void PrefetchToDevice(const void* pointer, Size size, int device) {
  Prefetch(pointer, size, LocationOf(device));
}

// Each location serves the ranges from its entry of `starts` on.
void PrefetchBatch(void** pointers, const Size* sizes, Size count, const cudaMemLocation* locations,
                   const Size* starts, Size location_count) {
  Require(pointers != nullptr && sizes != nullptr && locations != nullptr && starts != nullptr &&
          location_count != 0);
  for (Size i = 0, chosen = 0; i < count; ++i) {
    while (chosen + 1 < location_count && starts[chosen + 1] <= i) ++chosen;
    HintsOf(pointers[i], sizes[i])
        .prefetched.Set(pointers[i], sizes[i], Checked(locations[chosen]));
  }
}

void StreamAttachMemAsync(cudaStream_t, void* pointer, Size size) {
  HintsOf(pointer, std::max<Size>(size, 1));
}

int AttributeOf(const Hints& hints, cudaMemRangeAttribute attribute, const void* pointer,
                Size size) {
  switch (attribute) {
    case cudaMemRangeAttributeReadMostly:
      return hints.read_mostly.Common(pointer, size) == kHost ? 1 : 0;
    case cudaMemRangeAttributePreferredLocation:
      return DeviceAt(hints.preferred.Common(pointer, size));
    case cudaMemRangeAttributePreferredLocationType:
      return hints.preferred.Common(pointer, size).first;
    case cudaMemRangeAttributePreferredLocationId:
      return hints.preferred.Common(pointer, size).second;
    case cudaMemRangeAttributeLastPrefetchLocation:
      return DeviceAt(hints.prefetched.Common(pointer, size));
    case cudaMemRangeAttributeLastPrefetchLocationType:
      return hints.prefetched.Common(pointer, size).first;
    case cudaMemRangeAttributeLastPrefetchLocationId:
      return hints.prefetched.Common(pointer, size).second;
    default:
      Fail(cudaErrorInvalidValue);
  }
}

void MemRangeGetAttribute(void* data, Size data_size, cudaMemRangeAttribute attribute,
                          const void* pointer, Size size) {
  const Hints& hints = HintsOf(pointer, size);
  Require(data != nullptr && data_size != 0 && data_size % sizeof(int) == 0);
  const std::span values(static_cast<int*>(data), data_size / sizeof(int));
  if (attribute != cudaMemRangeAttributeAccessedBy) {
    Require(values.size() == 1);
    values[0] = AttributeOf(hints, attribute, pointer, size);
    return;
  }
  std::ranges::fill(values, cudaInvalidDeviceId);
  auto next = values.begin();
  for (const auto& [device, pages] : hints.accessed_by) {
    if (next != values.end() && pages.Common(pointer, size) != kNowhere) *next++ = device;
  }
}

void MemRangeGetAttributes(void** data, Size* data_sizes, cudaMemRangeAttribute* attributes,
                           Size count, const void* pointer, Size size) {
  Require(data != nullptr && data_sizes != nullptr && attributes != nullptr);
  for (Size i = 0; i < count; ++i) {
    MemRangeGetAttribute(data[i], data_sizes[i], attributes[i], pointer, size);
  }
}

}  // namespace

void DefineManaged() {
  Define("cuMemAdvise cudaMemAdvise@12", AdviseForDevice);
  Define("cuMemAdvise_v2 cudaMemAdvise cudaMemAdvise_v2", Advise);
  Define("cuMemPrefetchAsync cudaMemPrefetchAsync@12", PrefetchToDevice);
  Define("cuMemPrefetchAsync_v2 cudaMemPrefetchAsync cudaMemPrefetchAsync_v2", Prefetch);
  Define("cuMemPrefetchBatchAsync cudaMemPrefetchBatchAsync", PrefetchBatch);
  Define("cuStreamAttachMemAsync cudaStreamAttachMemAsync", StreamAttachMemAsync);
  Define("cuMemRangeGetAttribute cudaMemRangeGetAttribute", MemRangeGetAttribute);
  Define("cuMemRangeGetAttributes cudaMemRangeGetAttributes", MemRangeGetAttributes);
}

}  // namespace racecheck::virtual_gpu
