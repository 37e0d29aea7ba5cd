#include "trace/open/open.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "common/status.h"
#include "common/text.h"
#include "trace/import/import.h"
#include "trace/open/amendments.h"
#include "trace/open/binary_source.h"
#include "trace/open/byte_window.h"
#include "trace/open/storage.h"
#include "trace/open/text_source.h"

namespace racecheck::trace {
namespace {

using namespace std::string_view_literals;
using Inputs = std::vector<std::unique_ptr<Input>>;

constexpr size_t kSniffBytes = 512;
constexpr size_t kAmendedHeaderBytes = 4096;

// Formats that people may well try, and that deserve better than "not a trace".
absl::Status RefuseLookalike(std::string_view head) {
  if (head.starts_with("\xfd\x37zXZ") || head.starts_with("BZh") || head.starts_with("PK\3\4") ||
      head.starts_with("\x04\x22\x4d\x18")) {
    return InvalidInput(
        "it is compressed with xz, bzip2, zip or lz4; only zstd and gzip can be read");
  }
  return absl::OkStatus();
}

// The first byte cannot decide: a binary trace opens with 0x0a, a newline. But its ids, versions
// and short lengths are control characters, which text does not have.
bool IsBinary(std::string_view head) {
  const auto is_control = [](unsigned char c) {
    return c < ' ' && "\t\n\v\f\r\x1b"sv.find(static_cast<char>(c)) == std::string_view::npos;
  };
  if (BeginsAsTrace(head) || std::ranges::any_of(DecodeText(head).utf8, is_control)) return true;
  // An op with only a long name is all printable: ':', a length, '2', a length, the name.
  return head.size() > 2 && head[0] == ':' && head[2] == '2';
}

absl::StatusOr<std::unique_ptr<FieldSource>> SourceOf(Storage& storage) {
  auto window = std::make_unique<ByteWindow>(storage);
  window->Fill(kSniffBytes);
  RETURN_IF_ERROR(window->status());
  const std::string_view head = window->bytes().substr(0, kSniffBytes);
  RETURN_IF_ERROR(RefuseLookalike(head));
  return IsBinary(head) ? BinarySource(std::move(window)) : TextSource(std::move(window));
}

class StoredInput final : public Input {
 public:
  StoredInput(std::string name, std::unique_ptr<Storage> storage)
      : name_(std::move(name)), storage_(std::move(storage)) {}

  std::string name() const override { return name_; }
  Storage& storage() const { return *storage_; }

  // Reads no more than the first bytes, which a pipe keeps in memory.
  bool BeginsAsBinary() const {
    ByteWindow window(*storage_);
    window.Fill(kSniffBytes);
    const std::string_view head = window.bytes().substr(0, kSniffBytes);
    return RefuseLookalike(head).ok() && IsBinary(head);
  }

  absl::StatusOr<std::unique_ptr<FieldSource>> Open() const override {
    std::call_once(amendments_read_,
                   [&] { amendments_ = std::make_shared<Amendments>(FindAmendments()); });
    ASSIGN_OR_RETURN(std::unique_ptr<FieldSource> source, SourceOf(*storage_));
    return Amend(std::move(source), amendments_);
  }

 private:
  // It looks at the header through a copy, since a pipe may be readable only once.
  Amendments FindAmendments() const {
    ByteWindow window(*storage_);
    window.Fill(kAmendedHeaderBytes);
    const auto head = MemoryStorage(std::string(window.bytes().substr(0, kAmendedHeaderBytes)));
    const auto header = SourceOf(*head);
    if (!header.ok() || ReadAmendments(**header).empty()) return {};
    const auto whole = SourceOf(*storage_);
    return whole.ok() ? ReadAmendments(**whole) : Amendments();
  }

  const std::string name_;
  const std::unique_ptr<Storage> storage_;
  mutable std::once_flag amendments_read_;
  mutable std::shared_ptr<const Amendments> amendments_;
};

absl::StatusOr<std::unique_ptr<StoredInput>> OpenDescriptor(const std::string& name,
                                                            int descriptor) {
  if (descriptor < 0) return InvalidInput(name, ": ", std::generic_category().message(errno));
  absl::StatusOr<std::unique_ptr<Storage>> storage = DescriptorStorage(descriptor);
  RETURN_IF_ERROR(FailureAt(name, storage.status()));
  return std::make_unique<StoredInput>(name, *std::move(storage));
}

absl::StatusOr<std::unique_ptr<StoredInput>> OpenFile(const std::string& path) {
  return OpenDescriptor(path, TEMP_FAILURE_RETRY(open(path.c_str(), O_RDONLY | O_CLOEXEC)));
}

// False for a trace that ends before it.
absl::StatusOr<bool> ReadFirstField(const Input& input) {
  ASSIGN_OR_RETURN(const auto source, input.Open());
  if (Field field; source->Next(field)) return true;
  RETURN_IF_ERROR(source->status());
  return false;
}

bool IsTraceFile(const std::string& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  const absl::StatusOr<std::unique_ptr<StoredInput>> input = OpenFile(path);
  return input.ok() && ReadFirstField(**input).value_or(false);
}

// Sorts what the paths name into traces and other tools' files.
class Opener {
 public:
  absl::Status AddPath(const std::string& path) {
    std::error_code ignored;  // Opening the path reports it.
    if (path != "-" && std::filesystem::is_directory(path, ignored)) return AddDirectory(path);
    ASSIGN_OR_RETURN(
        auto input, path == "-" ? OpenDescriptor("<stdin>", fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0))
                                : OpenFile(path));
    unread_.push_back(input.get());
    traces_.push_back(std::move(input));
    return absl::OkStatus();
  }

  // Pipes are read only now, because one writer may open them all before it writes to any.
  absl::StatusOr<Inputs> Finish() && {
    for (const StoredInput* input : unread_) {
      if (input->BeginsAsBinary()) continue;
      const absl::StatusOr<bool> has_field = ReadFirstField(*input);
      // Its first record is too long, so it is no other tool's file, and is not read twice more.
      if (absl::IsOutOfRange(has_field.status())) {
        return InvalidInput(input->name(), ": ", has_field.status().message());
      }
      if (has_field.value_or(false) || !TakeIfForeign(*input)) continue;
      std::erase_if(traces_, [&](const auto& trace) { return trace.get() == input; });
    }
    if (foreign_.empty()) return std::move(traces_);
    if (!traces_.empty()) {
      const absl::StatusOr<bool> has_field = ReadFirstField(*traces_.front());
      RETURN_IF_ERROR(FailureAt(traces_.front()->name(), has_field.status()));
      return InvalidInput(traces_.front()->name(), ": ",
                          *has_field
                              ? "a trace cannot be checked together with another tool's files"
                              : "the file is empty");
    }
    ASSIGN_OR_RETURN(std::vector<Imported> imported, Import(foreign_));
    for (Imported& one : imported)
      traces_.push_back(MemoryInput(std::move(one.name), std::move(one.trace)));
    return std::move(traces_);
  }

 private:
  // What cannot be read is left to the trace's reader, which tells a cut file from a damaged one.
  bool TakeIfForeign(const StoredInput& input) {
    std::optional<ForeignFile> file =
        Recognize(input.name(), input.storage()).value_or(std::nullopt);
    if (!file) return false;
    foreign_.push_back(*std::move(file));
    return true;
  }

  absl::Status AddDirectory(const std::string& directory) {
    std::vector<std::string> paths;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
         entry.increment(error)) {
      if (!entry->path().filename().string().starts_with('.')) paths.push_back(entry->path());
    }
    if (error) return InvalidInput(directory, ": ", error.message());
    if (paths.empty()) return InvalidInput(directory, ": the directory holds no trace files");
    std::ranges::sort(paths);
    if (std::ranges::any_of(paths, IsTraceFile)) return AddJob(paths);

    const absl::StatusOr<std::vector<ForeignFile>> found = FindPyptoFiles(directory);
    if (!found.ok())
      return AddJob(paths).ok() && foreign_.empty() ? absl::OkStatus() : found.status();
    if (found->empty()) return AddJob(paths);
    foreign_.insert(foreign_.end(), found->begin(), found->end());
    return absl::OkStatus();
  }

  absl::Status AddJob(const std::vector<std::string>& paths) {
    constexpr absl::string_view kRule = " (a job's directory must hold only its traces)";
    for (const std::string& path : paths) {
      std::error_code ignored;
      if (std::filesystem::is_directory(path, ignored)) {
        return InvalidInput(path, ": a directory is not a trace", kRule);
      }
      ASSIGN_OR_RETURN(std::unique_ptr<StoredInput> input, OpenFile(path));
      if (std::filesystem::is_regular_file(path, ignored)) {  // Any other read could block.
        const absl::StatusOr<bool> has_field = ReadFirstField(*input);
        if (!has_field.value_or(false) && TakeIfForeign(*input)) continue;
        if (!has_field.ok()) return InvalidInput(path, ": ", has_field.status().message(), kRule);
      }
      traces_.push_back(std::move(input));
    }
    return absl::OkStatus();
  }

  Inputs traces_;
  std::vector<const StoredInput*> unread_;
  std::vector<ForeignFile> foreign_;
};

}  // namespace

absl::StatusOr<Inputs> OpenInputs(std::span<const std::string> paths) {
  if (std::ranges::count(paths, "-") > 1) return InvalidInput("-: standard input is named twice");
  Opener opener;
  for (const std::string& path : paths) RETURN_IF_ERROR(opener.AddPath(path));
  return std::move(opener).Finish();
}

std::unique_ptr<Input> MemoryInput(std::string name, std::string bytes) {
  return std::make_unique<StoredInput>(std::move(name), MemoryStorage(std::move(bytes)));
}

std::vector<const Input*> Pointers(std::span<const std::unique_ptr<Input>> inputs) {
  std::vector<const Input*> pointers;
  pointers.reserve(inputs.size());
  for (const std::unique_ptr<Input>& input : inputs) pointers.push_back(input.get());
  return pointers;
}

}  // namespace racecheck::trace
