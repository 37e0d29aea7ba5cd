// The tensors of a Hugging Face folder: model.safetensors, or the shards that its index names.
// Files are mapped, not read. A tensor is checked when it is asked for, so tensors that the model
// does not use may be of any type.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/mapped_file.h"
#include "kernels/matrix.h"
#include "runtime/files/json.h"

namespace racecheck::runtime {

class Safetensors {
 public:
  static absl::StatusOr<Safetensors> Open(const std::string& folder);

  bool Has(const std::string& name) const { return entries_.contains(name); }
  std::vector<std::string> NamesStartingWith(const std::string& prefix) const;

  // The tensor, which must have this shape, with its last dimension as columns. The view is
  // read-only, may be unaligned, and lasts as long as this object.
  absl::StatusOr<kernels::Matrix> Get(const std::string& name,
                                      const std::vector<int64_t>& shape) const;

 private:
  struct Entry {
    std::string path;
    Json description;
    std::string_view file_data;  // All that follows the header.
  };

  absl::Status AddFile(const std::string& path);

  std::string folder_;
  std::vector<MappedFile> files_;
  std::map<std::string, Entry> entries_;
};

}  // namespace racecheck::runtime
