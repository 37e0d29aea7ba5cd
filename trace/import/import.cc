#include "trace/import/import.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "common/status.h"
#include "common/text.h"
#include "trace/import/deps.h"
#include "trace/import/msccl.h"
#include "trace/import/mscclpp.h"
#include "trace/import/pypto.h"
#include "trace/open/byte_window.h"

namespace racecheck::trace {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHeadBytes = 4096;
constexpr size_t kMaxFileBytes = size_t{2} << 30;
constexpr int kMaxFolderDepth = 3;

// Nothing if it is not text, which saves reading all of some other large file in a folder.
absl::StatusOr<DecodedText> Load(const std::string& name, Storage& storage) {
  ByteWindow window(storage);
  window.Fill(kHeadBytes);
  DecodedText head = DecodeText(window.bytes().substr(0, kHeadBytes));
  if (head.failed) return head;
  if (head.utf8.find('\0') != std::string::npos) return DecodedText();
  std::string bytes;
  while (window.Fill(1)) {
    bytes += window.bytes();
    window.Consume(window.bytes().size());
    if (bytes.size() > kMaxFileBytes)
      return InvalidInput(name, ": past the limit of 2 GiB for an import");
  }
  RETURN_IF_ERROR(FailureAt(name, window.status()));
  if (window.ended_inside_frame()) return InvalidInput(name, ": the compressed file is cut short");
  return DecodeText(bytes);
}

// By signs that a file keeps when it is broken, so that its own reader can say how.
std::optional<Format> FormatOf(const Source& source) {
  const std::string_view text = Trim(source.text());
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (text.starts_with('<') && has("<algo")) return Format::kMsccl;
  if (text.starts_with('{') || text.starts_with('/') || text.starts_with('#')) {
    if (has("\"gpus\"") || has("\"threadblocks\"")) return Format::kMscclpp;
    if (has("\"edges\"") && (has("\"tasks\"") || has("\"pred\""))) return Format::kDeps;
    if (has("\"task_id\"") && has("\"kernel_ids\"") && has("\"scope\"")) return Format::kDeps;
  }
  if (IsPyptoTopology(source)) return Format::kPyptoTopology;
  if (IsPyptoAccessFile(source)) return Format::kPyptoAccessFile;
  if (IsPyptoLog(source)) return Format::kPyptoLog;
  return std::nullopt;
}

absl::StatusOr<std::optional<ForeignFile>> RecognizePath(const std::string& path) {
  const int descriptor = TEMP_FAILURE_RETRY(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (descriptor < 0) return absl::ErrnoToStatus(errno, path);
  const absl::StatusOr<std::unique_ptr<Storage>> storage = DescriptorStorage(descriptor);
  RETURN_IF_ERROR(FailureAt(path, storage.status()));
  return Recognize(path, **storage);
}

// Whether a launch is described by several such files together.
bool IsPart(const ForeignFile& file) { return file.format >= Format::kPyptoTopology; }

PyptoRun ReadRun(const std::vector<const ForeignFile*>& files) {
  const auto only = [&](Format format, const char* what) -> const Source* {
    const Source* found = nullptr;
    for (const ForeignFile* file : files) {
      if (file->format != format) continue;
      if (found != nullptr) {
        throw Refusal{absl::StrCat(file->source->name(), ": a second ", what, ", after ",
                                   found->name(), "; check one run at a time")};
      }
      found = file->source.get();
    }
    return found;
  };
  std::vector<const Source*> logs;
  for (const ForeignFile* file : files) {
    if (file->format == Format::kPyptoLog) logs.push_back(file->source.get());
  }
  PyptoRun run;
  ReadPyptoLogs(logs, run);
  if (const Source* source = only(Format::kPyptoTopology, "topology"))
    ReadPyptoTopology(*source, run);
  if (const Source* source = only(Format::kPyptoAccessFile, "access file"))
    ReadPyptoAccessFile(*source, run);
  return run;
}

std::string Convert(const std::vector<const ForeignFile*>& files, JobPlace place) {
  const Source& source = *files.front()->source;
  switch (files.front()->format) {
    case Format::kMsccl:
      return ImportMsccl(source).Serialize("racecheck import: MSCCL", place);
    case Format::kMscclpp:
      return ImportMscclpp(source).Serialize("racecheck import: MSCCL++", place);
    case Format::kDeps:
      return ImportDeps(source).Serialize("racecheck import: deps.json", place);
    default:
      return LowerPypto(ReadRun(files)).Serialize("racecheck import: PyPTO", place);
  }
}

}  // namespace

absl::StatusOr<std::optional<ForeignFile>> Recognize(const std::string& name, Storage& storage) {
  ASSIGN_OR_RETURN(DecodedText text, Load(name, storage));
  const auto source = std::make_shared<Source>(name, std::move(text.utf8));
  const std::optional<Format> format = FormatOf(*source);
  if (!format) return std::nullopt;
  ForeignFile file{*format, source};
  if (text.failed)
    file.decoding = InvalidInput(name, ": line ", source->line_count(), ": ", kUndecodable);
  return file;
}

absl::StatusOr<std::vector<ForeignFile>> FindPyptoFiles(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const bool hidden = entry->path().filename().string().starts_with('.');
    if (hidden || entry.depth() == kMaxFolderDepth) entry.disable_recursion_pending();
    std::error_code ignored;
    if (!hidden && entry->is_regular_file(ignored)) paths.push_back(entry->path());
  }
  if (error) return absl::ErrnoToStatus(error.value(), folder);
  std::ranges::sort(paths);

  std::vector<ForeignFile> files;
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(std::optional<ForeignFile> file, RecognizePath(path));
    if (!file || (!IsPart(*file) && file->format != Format::kDeps)) continue;
    files.emplace_back(*std::move(file)).folder = folder;
  }
  return files;
}

absl::StatusOr<std::vector<Imported>> Import(std::span<const ForeignFile> files) {
  std::vector<std::vector<const ForeignFile*>> groups;
  std::vector<const ForeignFile*> parts;
  for (const ForeignFile& file : files) {
    RETURN_IF_ERROR(file.decoding);
    (IsPart(file) ? parts : groups.emplace_back()).push_back(&file);
  }
  if (!parts.empty()) groups.push_back(std::move(parts));

  std::vector<Imported> traces;
  try {
    for (const std::vector<const ForeignFile*>& group : groups) {
      const ForeignFile& first = *group.front();
      const JobPlace place{static_cast<uint32_t>(traces.size()),
                           static_cast<uint32_t>(groups.size())};
      const bool is_whole_folder = !first.folder.empty() && groups.size() == 1;
      traces.push_back(
          {is_whole_folder ? first.folder : first.source->name(), Convert(group, place)});
    }
  } catch (const Refusal& refusal) {
    return absl::InvalidArgumentError(refusal.message);
  }
  return traces;
}

absl::StatusOr<pypto::Launch> ReadPyptoLaunch(std::span<const std::string> paths) {
  std::vector<ForeignFile> files;
  for (const std::string& path : paths) {
    const size_t known = files.size();
    if (std::error_code ignored; fs::is_directory(path, ignored)) {
      ASSIGN_OR_RETURN(const std::vector<ForeignFile> found, FindPyptoFiles(path));
      std::ranges::copy_if(found, std::back_inserter(files), IsPart);
    } else {
      ASSIGN_OR_RETURN(const std::optional<ForeignFile> file, RecognizePath(path));
      if (file && IsPart(*file)) files.push_back(*file);
    }
    if (files.size() == known)
      return InvalidInput(path, ": no PyPTO log, topology or access file is here");
  }
  std::vector<const ForeignFile*> parts;
  for (const ForeignFile& file : files) {
    RETURN_IF_ERROR(file.decoding);
    parts.push_back(&file);
  }
  try {
    return ReadRun(parts).launch;
  } catch (const Refusal& refusal) {
    return absl::InvalidArgumentError(refusal.message);
  }
}

}  // namespace racecheck::trace
