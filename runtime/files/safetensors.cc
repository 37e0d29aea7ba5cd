#include "runtime/files/safetensors.h"

#include <bit>
#include <cstring>
#include <set>

#include "absl/strings/str_join.h"
#include "common/status.h"
#include "runtime/files/model_file.h"

namespace racecheck::runtime {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

using kernels::DType;

absl::StatusOr<DType> ParseType(const std::string& name) {
  if (name == "F32") return DType::kF32;
  if (name == "F16") return DType::kF16;
  if (name == "BF16") return DType::kBF16;
  return InvalidInput("has type '", name, "'; only BF16, F16 and F32 are supported");
}

// What is not an integer reads as -1, which no shape or offset may be.
std::vector<int64_t> Integers(const Json& list) {
  std::vector<int64_t> values;
  for (const Json& item : list.Items()) values.push_back(item.Int().value_or(-1));
  return values;
}

absl::StatusOr<kernels::Matrix> View(const Json& description, std::string_view data,
                                     const std::vector<int64_t>& shape) {
  ASSIGN_OR_RETURN(const DType type, ParseType(description["dtype"].Text()));
  if (const std::vector<int64_t> stored = Integers(description["shape"]); stored != shape) {
    return InvalidInput("has shape [", absl::StrJoin(stored, ", "), "], but config.json implies [",
                        absl::StrJoin(shape, ", "), "]");
  }
  const std::vector<int64_t> range = Integers(description["data_offsets"]);
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0]) {
    return InvalidInput("has malformed data_offsets");
  }
  if (range[1] > std::ssize(data))
    return InvalidInput("ends past the end of the file; is it cut short?");
  int64_t size_bytes = kernels::SizeOf(type);
  bool overflows = false;
  for (const int64_t extent : shape) {
    overflows |= __builtin_mul_overflow(size_bytes, extent, &size_bytes);
  }
  if (overflows || size_bytes != range[1] - range[0]) {
    return InvalidInput("has ", range[1] - range[0],
                        " bytes, which does not fit its shape and type");
  }
  return kernels::Matrix::Dense(kernels::BufferId::kUnshared,
                                const_cast<char*>(data.data() + range[0]), type,
                                size_bytes / kernels::SizeOf(type) / shape.back(), shape.back());
}

}  // namespace

absl::StatusOr<Safetensors> Safetensors::Open(const std::string& folder) {
  Safetensors tensors;
  tensors.folder_ = folder;
  const std::string whole = folder + "/model.safetensors";
  const std::string index_path = whole + ".index.json";
  if (FileExists(whole) || !FileExists(index_path)) {
    RETURN_IF_ERROR(tensors.AddFile(whole));
    return tensors;
  }
  ASSIGN_OR_RETURN(const Json index, Json::Load(index_path));
  std::set<std::string> shards;
  for (const auto& [name, shard] : index["weight_map"].Members()) {
    if (shard.Text().empty()) return InvalidInput(index_path, ": no file is given for ", name);
    shards.insert(shard.Text());
  }
  if (shards.empty()) return InvalidInput(index_path, ": weight_map is missing or empty");
  for (const std::string& shard : shards) {
    RETURN_IF_ERROR(tensors.AddFile(absl::StrCat(folder, "/", shard)));
  }
  return tensors;
}

absl::Status Safetensors::AddFile(const std::string& path) {
  ASSIGN_OR_RETURN(MappedFile file, MapModelFile(path));
  std::string_view bytes = files_.emplace_back(std::move(file)).bytes();
  uint64_t header_bytes = 0;
  if (bytes.size() < sizeof header_bytes)
    return InvalidInput(path, ": too short for a safetensors file");
  std::memcpy(&header_bytes, bytes.data(), sizeof header_bytes);
  bytes.remove_prefix(sizeof header_bytes);
  if (header_bytes > bytes.size()) {
    return InvalidInput(path,
                        ": its header is longer than the file; cut short, or not safetensors");
  }
  const absl::StatusOr<Json> header = Json::Parse(bytes.substr(0, header_bytes));
  RETURN_IF_ERROR(FailureAt(path + ": header", header.status()));
  for (const auto& [name, description] : header->Members()) {
    if (name == "__metadata__") continue;
    const auto [entry, added] =
        entries_.try_emplace(name, Entry{path, description, bytes.substr(header_bytes)});
    if (!added) return InvalidInput(path, ": tensor ", name, " is also in ", entry->second.path);
  }
  return absl::OkStatus();
}

std::vector<std::string> Safetensors::NamesStartingWith(const std::string& prefix) const {
  std::vector<std::string> names;
  for (auto entry = entries_.lower_bound(prefix);
       entry != entries_.end() && entry->first.starts_with(prefix); ++entry) {
    names.push_back(entry->first);
  }
  return names;
}

absl::StatusOr<kernels::Matrix> Safetensors::Get(const std::string& name,
                                                 const std::vector<int64_t>& shape) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return InvalidInput(folder_, ": tensor ", name, " is missing");
  const Entry& entry = found->second;
  absl::StatusOr<kernels::Matrix> view = View(entry.description, entry.file_data, shape);
  if (!view.ok()) return InvalidInput(entry.path, ": tensor ", name, " ", view.status().message());
  return view;
}

}  // namespace racecheck::runtime
