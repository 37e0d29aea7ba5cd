#include "runtime/files/model_file.h"

#include <sys/stat.h>

#include <utility>

#include "common/status.h"
#include "common/text.h"

namespace racecheck::runtime {

bool FileExists(const std::string& path) {
  // A dangling link counts, so that opening it reports the real trouble.
  struct stat info{};
  return lstat(path.c_str(), &info) == 0;
}

absl::StatusOr<MappedFile> MapModelFile(const std::string& path) {
  ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(path));
  if (!file.bytes().starts_with("version https://git-lfs")) return file;
  return InvalidInput(path, ": a Git LFS pointer, not the file itself; run `git lfs pull`");
}

absl::StatusOr<std::string> ReadModelText(const std::string& path) {
  ASSIGN_OR_RETURN(const MappedFile file, MapModelFile(path));
  DecodedText text = DecodeText(file.bytes());
  if (text.failed) return InvalidInput(path, ": ", kUndecodable);
  return std::move(text.utf8);
}

}  // namespace racecheck::runtime
