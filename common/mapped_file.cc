#include "common/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "absl/cleanup/cleanup.h"
#include "common/status.h"

namespace racecheck {

absl::StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  struct stat info{};
  if (fstat(descriptor, &info) != 0) return absl::ErrnoToStatus(errno, path);
  if (!S_ISREG(info.st_mode)) return InvalidInput(path, ": not a regular file");
  MappedFile file;
  file.size_ = info.st_size;
  if (file.size_ == 0) return file;
  void* mapping = mmap(nullptr, file.size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (mapping == MAP_FAILED) return absl::ErrnoToStatus(errno, path);
  file.mapping_.reset(static_cast<const char*>(mapping),
                      [mapping, size = file.size_](const char*) { munmap(mapping, size); });
  return file;
}

}  // namespace racecheck
