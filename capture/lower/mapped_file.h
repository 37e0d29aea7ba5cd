// A regular file's bytes, mapped read-only.
#pragma once

#include <memory>
#include <string>
#include <string_view>

namespace racecheck::lower {

class MappedFile {
 public:
  // Null on failure, with errno set.
  static std::unique_ptr<MappedFile> Open(const std::string& path);

  explicit MappedFile(std::string_view mapping) : bytes_(mapping) {}
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

}  // namespace racecheck::lower
