#include "capture/lower/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace racecheck::lower {

std::unique_ptr<MappedFile> MappedFile::Open(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return nullptr;
  struct stat status{};
  void* mapping = MAP_FAILED;
  errno = EINVAL;
  if (fstat(file, &status) == 0 && S_ISREG(status.st_mode)) {
    mapping = status.st_size == 0 ? nullptr
                                  : mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
  }
  const int error = errno;
  close(file);
  errno = error;
  if (mapping == MAP_FAILED) return nullptr;
  return std::make_unique<MappedFile>(
      std::string_view(static_cast<char*>(mapping), status.st_size));
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

}  // namespace racecheck::lower
