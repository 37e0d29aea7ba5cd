#include "common/scratch.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

namespace racecheck {

std::filesystem::path TemporaryFolder(const char* preferred) {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen == nullptr || *chosen == '\0')
    return access(preferred, W_OK) == 0 ? preferred : "/tmp";
  std::error_code ignored;
  return std::filesystem::absolute(chosen, ignored);
}

ScratchFolder::ScratchFolder() : owner_(getpid()) {
  const std::filesystem::path parent = TemporaryFolder();
  const std::string what = "cannot make a folder in " + parent.string();
  std::string path = parent / "racecheck-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) {
    status_ = absl::ErrnoToStatus(errno, what);
  } else {
    path_ = path;
  }
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  if (status_.ok() && getpid() == owner_) std::filesystem::remove_all(path_, ignored);
}

}  // namespace racecheck
