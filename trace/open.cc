#include "trace/open.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "trace/binary_source.h"
#include "trace/byte_window.h"
#include "trace/storage.h"
#include "trace/text_source.h"

namespace racecheck::trace {
namespace {

using namespace std::string_view_literals;
using Inputs = std::vector<std::unique_ptr<Input>>;

constexpr size_t kSniffBytes = 512;

// Every other byte is zero, and the rest are ASCII text.
bool IsUnmarkedUtf16(std::string_view head) {
  constexpr size_t kEnoughBytes = 16;
  if (head.size() < kEnoughBytes) return false;
  const size_t high = head[0] == '\0' ? 0 : 1;
  for (size_t i = 0; i < kEnoughBytes; i += 2) {
    const unsigned char low = head[i + 1 - high];
    if (head[i + high] != '\0' || !(absl::ascii_isprint(low) || absl::ascii_isspace(low))) {
      return false;
    }
  }
  return true;
}

// Formats that people may well try, and that deserve better than "not a trace".
absl::Status RefuseLookalike(std::string_view head) {
  const auto refuse = [](const char* cause) { return absl::InvalidArgumentError(cause); };
  if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff") ||
      head.starts_with("\0\0\xfe\xff"sv) || IsUnmarkedUtf16(head)) {
    return refuse("the text is UTF-16 or UTF-32; save it as UTF-8");
  }
  if (head.starts_with("\xfd\x37zXZ") || head.starts_with("BZh") || head.starts_with("PK\3\4") ||
      head.starts_with("\x04\x22\x4d\x18")) {
    return refuse("it is compressed with xz, bzip2, zip or lz4; only zstd and gzip can be read");
  }
  return absl::OkStatus();
}

// The first byte cannot decide: a binary trace opens with 0x0a, a newline. But its ids, versions
// and short lengths are control characters, which text does not have.
bool IsBinary(std::string_view head) {
  if (head.starts_with("\xef\xbb\xbf")) return false;
  const auto is_control = [](unsigned char c) {
    return c < ' ' && "\t\n\v\f\r\x1b"sv.find(static_cast<char>(c)) == std::string_view::npos;
  };
  if (std::ranges::any_of(head, is_control) || IsUnfinishedField(head)) return true;
  // An op with only a long name is all printable: ':', a length, '2', a length, the name.
  return head.size() > 2 && head[0] == ':' && head[2] == '2';
}

class StoredInput final : public Input {
 public:
  StoredInput(std::string name, std::unique_ptr<Storage> storage)
      : name_(std::move(name)), storage_(std::move(storage)) {}

  std::string name() const override { return name_; }

  absl::StatusOr<std::unique_ptr<FieldSource>> Open() const override {
    auto window = std::make_unique<ByteWindow>(*storage_);
    window->Fill(kSniffBytes);
    if (!window->status().ok()) return window->status();
    const std::string_view head = window->bytes().substr(0, kSniffBytes);
    if (absl::Status status = RefuseLookalike(head); !status.ok()) return status;
    return IsBinary(head) ? BinarySource(std::move(window)) : TextSource(std::move(window));
  }

 private:
  const std::string name_;
  const std::unique_ptr<Storage> storage_;
};

absl::Status Error(const std::string& name, absl::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat(name, ": ", cause));
}

absl::Status AddDescriptor(const std::string& name, int descriptor, Inputs& inputs) {
  if (descriptor < 0) return Error(name, std::generic_category().message(errno));
  absl::StatusOr<std::unique_ptr<Storage>> storage = DescriptorStorage(descriptor);
  if (!storage.ok()) return Error(name, storage.status().message());
  inputs.push_back(std::make_unique<StoredInput>(name, *std::move(storage)));
  return absl::OkStatus();
}

absl::Status AddFile(const std::string& path, Inputs& inputs) {
  return AddDescriptor(path, TEMP_FAILURE_RETRY(open(path.c_str(), O_RDONLY | O_CLOEXEC)), inputs);
}

absl::Status ReadFirstField(const Input& input) {
  const absl::StatusOr<std::unique_ptr<FieldSource>> source = input.Open();
  if (!source.ok()) return source.status();
  Field field;
  (*source)->Next(field);
  return (*source)->status();
}

absl::Status AddDirectory(const std::string& directory, Inputs& inputs) {
  std::vector<std::string> paths;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(directory, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) paths.push_back(entry->path());
  }
  if (error) return Error(directory, error.message());
  if (paths.empty()) return Error(directory, "the directory holds no trace files");
  std::ranges::sort(paths);

  constexpr absl::string_view kRule = " (a job's directory must hold only its traces)";
  for (const std::string& path : paths) {
    if (std::filesystem::is_directory(path, error)) {
      return Error(path, absl::StrCat("a directory is not a trace", kRule));
    }
    if (absl::Status status = AddFile(path, inputs); !status.ok()) return status;
    if (!std::filesystem::is_regular_file(path, error)) continue;  // A read could block.
    if (const absl::Status status = ReadFirstField(*inputs.back()); !status.ok()) {
      return Error(path, absl::StrCat(status.message(), kRule));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Inputs> OpenInputs(std::span<const std::string> paths) {
  if (std::ranges::count(paths, "-") > 1) return Error("-", "standard input is named twice");
  Inputs inputs;
  for (const std::string& path : paths) {
    absl::Status status;
    std::error_code ignored;  // Opening the path reports it.
    if (path == "-") {
      status = AddDescriptor("<stdin>", fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), inputs);
    } else if (std::filesystem::is_directory(path, ignored)) {
      status = AddDirectory(path, inputs);
    } else {
      status = AddFile(path, inputs);
    }
    if (!status.ok()) return status;
  }
  return inputs;
}

std::unique_ptr<Input> MemoryInput(std::string name, std::string bytes) {
  return std::make_unique<StoredInput>(std::move(name), MemoryStorage(std::move(bytes)));
}

}  // namespace racecheck::trace
