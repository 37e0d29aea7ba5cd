#include "racecheck/graph_model.h"

#include <map>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "checker/report/words.h"
#include "common/status.h"
#include "trace/trace.pb.h"

namespace racecheck::graph {
namespace {

// 0 for a value that is no type.
int64_t BytesOf(ElementType type) {
  switch (type) {
    case ElementType::kI8:
    case ElementType::kU8:
    case ElementType::kF8E4M3:
    case ElementType::kF8E5M2:
      return 1;
    case ElementType::kF16:
    case ElementType::kBf16:
      return 2;
    case ElementType::kF32:
    case ElementType::kI32:
    case ElementType::kU32:
      return 4;
    case ElementType::kF64:
    case ElementType::kI64:
    case ElementType::kU64:
      return 8;
  }
  return 0;
}

std::string Listed(const std::vector<int64_t>& numbers) {
  return absl::StrCat("{", absl::StrJoin(numbers, ", "), "}");
}

absl::Status AddBuffer(const Model::Tensor& tensor, v1::Trace& trace) {
  const auto refuse = [&](const std::string& cause) {
    return InvalidInput("tensor ", Quoted(tensor.name), " ", cause);
  };
  int64_t size = BytesOf(tensor.type);
  if (size == 0) return refuse("has no known element type");
  // Innermost first, so that every stride is shown to fit too.
  for (auto extent = tensor.shape.rbegin(); extent != tensor.shape.rend(); ++extent) {
    if (*extent < 0) return refuse("has the negative shape " + Listed(tensor.shape));
    if (__builtin_mul_overflow(size, *extent, &size)) return refuse("has 2^63 bytes or more");
  }
  v1::Buffer& buffer = *trace.add_buffer();
  buffer.set_id(trace.buffer_size());
  buffer.set_name(tensor.name);
  buffer.set_size(size);
  return absl::OkStatus();
}

bool Fits(const Tile& tile, const std::vector<int64_t>& extents) {
  if (tile.offset.size() != extents.size() || tile.shape.size() != extents.size()) return false;
  for (size_t d = 0; d < extents.size(); ++d) {
    if (tile.offset[d] < 0 || tile.shape[d] < 0) return false;
    if (tile.shape[d] > extents[d] - tile.offset[d]) return false;
  }
  return true;
}

void SetRegion(const Tile& tile, const Model::Tensor& tensor, v1::Access& access) {
  const size_t rank = tensor.shape.size();
  std::vector<int64_t> strides(rank, BytesOf(tensor.type));
  for (size_t d = rank; d > 1; --d) strides[d - 2] = strides[d - 1] * tensor.shape[d - 1];
  uint64_t offset = 0;
  for (size_t d = 0; d < rank; ++d) {
    offset += static_cast<uint64_t>(tile.offset[d] * strides[d]);
    if (d + 1 == rank) break;
    access.add_count(tile.shape[d]);
    access.add_stride(strides[d]);
  }
  access.set_offset(offset);
  access.set_size(BytesOf(tensor.type) * (rank == 0 ? 1 : tile.shape.back()));
}

absl::Status AddAccess(const Model& model, const Model::Use& use, v1::Access& access) {
  const Model::Tensor& tensor = model.tensors[use.tensor];
  // In bytes, a tile that is too wide would wrap into the next row and go unnoticed.
  if (!Fits(use.tile, tensor.shape)) {
    return InvalidInput("task ", Quoted(model.tasks[use.task].name), ": the tile of shape ",
                        Listed(use.tile.shape), " at ", Listed(use.tile.offset),
                        " is not within tensor ", Quoted(tensor.name), " of shape ",
                        Listed(tensor.shape));
  }
  access.set_buffer(use.tensor + 1);
  SetRegion(use.tile, tensor, access);
  switch (use.mode) {
    case Model::Use::Mode::kRead:
      access.set_mode(v1::Access::READ);
      break;
    case Model::Use::Mode::kWrite:
      access.set_mode(v1::Access::WRITE);
      break;
    case Model::Use::Mode::kAtomicAdd:
      access.set_mode(v1::Access::ATOMIC);
      access.mutable_atomic()->set_op(v1::ADD);
      access.mutable_atomic()->set_type(static_cast<v1::DataType>(tensor.type));
      break;
  }
  return absl::OkStatus();
}

// A site lists the roots that it runs in as its places, and an op's `step` picks one.
void AddTasks(const Model& model, v1::Trace& trace) {
  std::map<std::tuple<std::string_view, std::string_view, uint32_t>, v1::Site*> sites;
  std::map<std::pair<uint32_t, uint32_t>, int> places;  // By site and root.
  for (const Model::Task& task : model.tasks) {
    v1::Site*& site = sites[{task.name, task.file, task.line}];
    if (site == nullptr) {
      site = trace.add_site();
      site->set_id(trace.site_size());
      site->set_name(task.name);
      if (!task.file.empty() || task.line != 0) {
        v1::Frame& frame = *site->add_frame();
        frame.set_file(task.file);
        frame.set_line(task.line);
      }
    }
    v1::Op& op = *trace.add_op();
    op.set_site(site->id());
    if (!task.root) continue;
    const auto [place, added] =
        places.try_emplace({site->id(), *task.root}, site->terms().place_size());
    if (added) {
      const Model::Root& root = model.roots[*task.root];
      site->mutable_terms()->add_place(absl::StrCat(
          "device task ", model.device_tasks[root.device_task], ", root task ", root.name));
    }
    op.set_step(place->second);
  }
}

}  // namespace

std::vector<std::vector<uint32_t>> Successors(const Model& model) {
  const auto first_barrier = static_cast<uint32_t>(model.tasks.size());
  const size_t barriers = model.device_tasks.empty() ? 0 : model.device_tasks.size() - 1;
  std::vector<std::vector<uint32_t>> successors(first_barrier + barriers);
  for (uint32_t node = 0; node < first_barrier; ++node) {
    const Model::Task& task = model.tasks[node];
    successors[node] = task.successors;
    if (!task.root) continue;
    const uint32_t device_task = model.roots[*task.root].device_task;
    if (device_task > 0) successors[first_barrier + device_task - 1].push_back(node);
    if (device_task < barriers) successors[node].push_back(first_barrier + device_task);
  }
  // An empty device task must not break the chain.
  for (uint32_t node = first_barrier; node + 1 < successors.size(); ++node) {
    successors[node].push_back(node + 1);
  }
  return successors;
}

absl::StatusOr<std::string> Encode(const Model& model) {
  v1::Trace trace;
  // With no field at all, an empty graph would read as a file that was cut.
  trace.mutable_header()->set_producer("racecheck::TaskGraph");
  for (const Model::Tensor& tensor : model.tensors) {
    RETURN_IF_ERROR(AddBuffer(tensor, trace));
  }
  AddTasks(model, trace);
  for (const Model::Use& use : model.uses) {
    RETURN_IF_ERROR(AddAccess(model, use, *trace.mutable_op(use.task)->add_access()));
  }
  for (size_t i = 0; i + 1 < model.device_tasks.size(); ++i) {
    trace.add_op()->set_name("end of device task " + model.device_tasks[i]);
  }
  const std::vector<std::vector<uint32_t>> successors = Successors(model);
  for (uint32_t node = 0; node < successors.size(); ++node) {
    trace.mutable_op(node)->set_id(node + 1);
    for (const uint32_t next : successors[node]) trace.mutable_op(next)->add_after(node + 1);
  }
  std::string bytes;
  if (!trace.SerializeToString(&bytes)) {
    return absl::ResourceExhaustedError("its trace would pass 2 GiB");
  }
  return bytes;
}

}  // namespace racecheck::graph
