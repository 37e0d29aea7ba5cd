// A whole file, mapped read-only. Pages load as they are touched.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace racecheck::runtime {

bool FileExists(const std::string& path);

class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Open(const std::string& path);

  std::string_view bytes() const { return {mapping_.get(), size_}; }

 private:
  std::shared_ptr<const char> mapping_;
  size_t size_ = 0;
};

}  // namespace racecheck::runtime
