#include "capture/lower/frameworks/tensors.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "capture/lower/memory/access.h"
#include "capture/lower/work/observed.h"

namespace racecheck::lower {
namespace {

using footprint::Doubt;
using log::TensorUse;
using Tensor = Operation::Tensor;
// The values of each index that is known, by its place among the op's tensors.
using Indices = std::map<size_t, std::vector<int64_t>>;

constexpr uint64_t kMostIndices = 1 << 13;

Access ViewOf(const Tensor& tensor, bool with_indexed_axes = true) {
  Access view = Span(Mode::kRead, tensor.use.address, tensor.use.element_bytes);
  for (const log::TensorAxis& axis : tensor.axes) {
    if (axis.index != 0 && !with_indexed_axes) continue;
    view.dimensions.push_back({axis.count, static_cast<int64_t>(axis.stride_bytes)});
  }
  return view;
}

Range HullOf(const Tensor& tensor) {
  Access view = ViewOf(tensor);
  return Normalize(view);
}

Indices IndicesOf(const Operation& operation, std::string_view observed, const Contents& contents) {
  Indices indices;
  for (size_t i = 0; i < operation.tensors.size(); ++i) {
    const TensorUse& use = operation.tensors[i].use;
    if ((use.flags & TensorUse::kIndex) == 0) continue;
    const uint64_t size = HullOf(operation.tensors[i]).size();
    std::string bytes(observed.substr(0, size));
    observed.remove_prefix(bytes.size());
    if (size > kMostIndices * std::min<uint64_t>(use.element_bytes, sizeof(int64_t))) continue;
    if (bytes.size() != size) {
      bytes.resize(size);
      if (!contents.Read(use.address, bytes)) continue;
    }
    std::string_view rest = bytes;
    if (use.element_bytes == sizeof(int64_t)) indices[i] = log::Take<int64_t>(rest);
    if (use.element_bytes != sizeof(int32_t)) continue;
    const std::vector<int32_t> narrow = log::Take<int32_t>(rest);
    indices[i].assign(narrow.begin(), narrow.end());
  }
  return indices;
}

// Where each slice that the indices pick starts, from the tensor's first byte. Empty if the tensor
// is not indexed, or if that is not known.
std::set<uint64_t> PickedOffsets(const Tensor& tensor, const Indices& indices) {
  std::vector<uint64_t> offsets;
  for (const log::TensorAxis& axis : tensor.axes) {
    if (axis.index == 0) continue;
    const auto values = indices.find(axis.index - 1);
    if (values == indices.end()) return {};
    if (offsets.empty()) offsets.resize(values->second.size());
    if (offsets.size() != values->second.size()) return {};
    for (size_t i = 0; i < offsets.size(); ++i) {
      const int64_t value = values->second[i];
      const uint64_t position = value < 0 ? value + axis.count : value;
      if (position >= axis.count) return {};
      offsets[i] += position * axis.stride_bytes;
    }
  }
  return {offsets.begin(), offsets.end()};
}

// Slices that are evenly spaced share an access.
std::vector<Access> SlicesAt(const std::set<uint64_t>& offsets, const Tensor& tensor) {
  std::vector<Access> slices;
  for (auto next = offsets.begin(); next != offsets.end();) {
    const uint64_t first = *next++;
    const uint64_t stride = next == offsets.end() ? 0 : *next - first;
    uint64_t count = 1;
    for (; next != offsets.end() && *next == first + count * stride; ++next) ++count;
    Access& slice = slices.emplace_back(ViewOf(tensor, /*with_indexed_axes=*/false));
    slice.offset_bytes += first;
    slice.dimensions.push_back({count, static_cast<int64_t>(stride)});
  }
  return slices;
}

// The tensors that a bound may stand for: the closest matches of its pointer among those in it.
std::vector<size_t> TensorsBehind(const footprint::Access& bound, const Operation& operation,
                                  const footprint::Launch& launch, const AddressSpace& space) {
  const std::string_view word = launch.arguments[*bound.argument].substr(bound.argument_offset);
  const auto pointer = log::Record{.body = word}.As<uint64_t>();
  const Range block = Range::Sized(bound.address(), bound.region.run_bytes);
  std::vector<size_t> starting_there;
  std::vector<size_t> around_it;
  std::vector<size_t> in_block;
  for (size_t i = 0; i < operation.tensors.size(); ++i) {
    const Tensor& tensor = operation.tensors[i];
    if (!block.Contains(Range::Sized(tensor.use.address, 1))) continue;
    // A struct's unused bytes can hold an old pointer, to where the op has yet to allocate.
    if ((tensor.use.flags & TensorUse::kNew) != 0 && space.IsInFreedBlock(block.begin)) continue;
    if (tensor.use.address == pointer) starting_there.push_back(i);
    if (HullOf(tensor).Contains(Range::Sized(pointer, 1))) around_it.push_back(i);
    in_block.push_back(i);
  }
  if (!starting_there.empty()) return starting_there;
  return around_it.empty() ? in_block : around_it;
}

// Whether the bytes are those of a result that the op allocates only after this launch.
bool IsYetToCome(Range bytes, const Operation& operation, const AddressSpace& space) {
  const auto is_its_result = [&](const Tensor& tensor) {
    return (tensor.use.flags & TensorUse::kNew) != 0 && HullOf(tensor).Contains(bytes);
  };
  const auto is_freed = [&](Range part) { return space.IsInFreedBlock(part.begin); };
  return std::ranges::any_of(operation.tensors, is_its_result) &&
         std::ranges::any_of(space.CutAtBlocks(bytes), is_freed);
}

// They keep the bound's place around a dependency wait.
void AddUsedBytes(const Run& run, const footprint::Access& bound, const Operation& operation,
                  const AddressSpace& space, footprint::Footprint& found) {
  const size_t first = found.accesses.size();
  for (const log::Touch& touch : run.touches) {
    Access bytes = AccessOf(touch);
    if (IsYetToCome(Normalize(bytes), operation, space)) continue;
    AddTouch(touch, /*follows_flags=*/false, space, found);
  }
  for (footprint::Access& access : std::span(found.accesses).subspan(first)) {
    access.before_wait = bound.before_wait;
    access.hoisted = bound.hoisted;
  }
}

}  // namespace

bool IsBoundedByArguments(const footprint::Footprint& found) {
  return found.opaque.empty() && !found.accesses.empty() &&
         std::ranges::all_of(found.accesses,
                             [](const auto& access) { return access.doubt == Doubt::kNoPtx; });
}

void NarrowToTensors(const Operation& operation, const footprint::Launch& launch,
                     const std::optional<Run>& run, const Memory& memory,
                     footprint::Footprint& found) {
  // Another pointer among the arguments of such an op is left over in a struct's unused bytes.
  const bool uses_only_tensors = operation.is_built_in || (run && !run->touches.empty());
  std::map<size_t, footprint::Access> bound_by_tensor;
  for (footprint::Access& bound : std::exchange(found.accesses, {})) {
    std::vector<size_t> tensors;
    if (bound.argument) tensors = TensorsBehind(bound, operation, launch, memory.space);
    for (const size_t tensor : tensors) bound_by_tensor.try_emplace(tensor, bound);
    if (tensors.empty() && !uses_only_tensors) found.accesses.push_back(std::move(bound));
  }
  if (operation.is_built_in) found.unplaced.clear();

  if (run && !run->touches.empty() && !bound_by_tensor.empty()) {
    return AddUsedBytes(*run, bound_by_tensor.begin()->second, operation, memory.space, found);
  }
  const Indices indices = IndicesOf(operation, run ? run->indices : "", memory.contents);
  for (auto& [place, access] : bound_by_tensor) {
    const Tensor& tensor = operation.tensors[place];
    const std::set<uint64_t> offsets = PickedOffsets(tensor, indices);
    const bool is_exact = !offsets.empty() || (tensor.use.flags & TensorUse::kPartly) == 0;
    if (is_exact) access.doubt = Doubt::kNone;
    access.mode = tensor.use.mode == TensorUse::kRead    ? footprint::Mode::kRead
                  : tensor.use.mode == TensorUse::kWrite ? footprint::Mode::kWrite
                                                         : footprint::Mode::kReadWrite;
    for (Access& view : offsets.empty() ? std::vector{ViewOf(tensor)} : SlicesAt(offsets, tensor)) {
      if (Normalize(view).size() == 0) continue;
      access.region = *RegionOf(view);
      found.accesses.push_back(access);
    }
  }
}

}  // namespace racecheck::lower
