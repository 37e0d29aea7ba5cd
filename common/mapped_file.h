// A whole file, mapped read-only. Pages load as they are touched, and copies share the mapping.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace racecheck {

class MappedFile {
 public:
  // An error reads "PATH: cause".
  static absl::StatusOr<MappedFile> Open(const std::string& path);

  std::string_view bytes() const { return {mapping_.get(), size_}; }

 private:
  std::shared_ptr<const char> mapping_;
  size_t size_ = 0;
};

}  // namespace racecheck
