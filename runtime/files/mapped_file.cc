#include "runtime/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"

namespace racecheck::runtime {

bool FileExists(const std::string& path) {
  // A dangling link counts, so that opening it reports the real trouble.
  struct stat info{};
  return lstat(path.c_str(), &info) == 0;
}

absl::StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  const auto failure = [&] {
    return InvalidInput(path, ": ", std::generic_category().message(errno));
  };
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return failure();
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  struct stat info{};
  if (fstat(descriptor, &info) != 0) return failure();
  if (!S_ISREG(info.st_mode)) return InvalidInput(path, ": not a regular file");
  MappedFile file;
  file.size_ = info.st_size;
  if (file.size_ == 0) return file;
  void* mapping = mmap(nullptr, file.size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (mapping == MAP_FAILED) return failure();
  file.mapping_.reset(static_cast<const char*>(mapping),
                      [mapping, size = file.size_](const char*) { munmap(mapping, size); });
  if (file.bytes().starts_with("version https://git-lfs")) {
    return InvalidInput(path, ": a Git LFS pointer, not the file itself; run `git lfs pull`");
  }
  return file;
}

}  // namespace racecheck::runtime
