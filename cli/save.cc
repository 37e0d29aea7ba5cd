#include "cli/save.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/output.h"
#include "cli/traces.h"
#include "common/status.h"
#include "trace/inspect/print.h"
#include "trace/trace.pb.h"
#include "trace/write/writer.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<bool> IsCut(const trace::Input& input, v1::Header& header) {
  ASSIGN_OR_RETURN(const auto source, input.Open());
  bool has_footer = false;
  for (trace::Field field; source->Next(field);) {
    has_footer |= field.number == v1::Trace::kFooterFieldNumber;
    if (field.number == v1::Trace::kHeaderFieldNumber)
      header.ParseFromString(std::string(field.payload));
  }
  RETURN_IF_ERROR(source->status());
  return source->ended_early() || (header.streamed() && !has_footer);
}

absl::Status WriteBinary(const trace::Input& input, trace::Compression compression,
                         Output& output) {
  v1::Header header;
  ASSIGN_OR_RETURN(const bool cut, IsCut(input, header));
  ASSIGN_OR_RETURN(const auto source, input.Open());

  // Output keeps the cause of a failed write for its Commit.
  const auto sink = [&](std::string_view bytes) {
    return output.Write(bytes) ? std::error_code() : std::make_error_code(std::errc::io_error);
  };
  trace::Writer writer(sink, compression);
  header.set_streamed(true);
  writer.Append(trace::kHeaderField, header.SerializeAsString());
  for (trace::Field field; source->Next(field);) {
    if (field.number != v1::Trace::kHeaderFieldNumber &&
        field.number != v1::Trace::kFooterFieldNumber) {
      writer.Append(field.number, field.payload);
    }
  }
  const std::error_code error = cut ? writer.FinishWithoutFooter() : writer.Finish();
  if (error && error != std::errc::io_error) return absl::InternalError(error.message());
  return source->status();
}

// A trace under such a name would be taken for something else, such as a repaired plan.
bool HasForeignEnding(const fs::path& path) {
  const fs::path ending = path.extension();
  return ending == ".gz" || ending == ".xml" || ending == ".json" || ending == ".csv";
}

absl::StatusOr<std::unique_ptr<Output>> OpenTraceOutput(const std::string& path) {
  if (HasForeignEnding(path)) {
    return InvalidInput(path, ": what is written is a trace; name it .pb, .pb.zst or .txtpb");
  }
  return Output::Open(path);
}

fs::path SavedName(const fs::path& input) {
  fs::path name = input.filename();
  while (HasForeignEnding(name)) name.replace_extension();
  return name;
}

std::string FileNameFor(const trace::Input& input, std::set<std::string>& taken) {
  const fs::path name = SavedName(input.name());
  std::string unique = name;
  for (int copy = 2; !taken.insert(unique).second; ++copy)
    unique = absl::StrCat(copy, "-", name.string());
  return unique;
}

}  // namespace

absl::Status CanSaveTrace(const std::string& path) {
  // Opening a pipe and closing it again would end its reader.
  std::error_code ignored;
  return fs::is_fifo(path, ignored) ? absl::OkStatus() : OpenTraceOutput(path).status();
}

absl::Status SaveTrace(const trace::Input& input, const std::string& path) {
  ASSIGN_OR_RETURN(const auto output, OpenTraceOutput(path));
  const absl::Status status =
      path.ends_with(".txtpb")
          ? trace::PrintText(input, [&](std::string_view text) { return output->Write(text); })
          : WriteBinary(input, trace::CompressionFor(path), *output);
  return status.ok() ? output->Commit() : status;
}

absl::Status SaveJob(std::span<const trace::Input* const> inputs, const std::string& directory) {
  std::set<std::string> taken;
  std::vector<std::string> names;
  for (const trace::Input* input : inputs) names.push_back(FileNameFor(*input, taken));

  std::error_code error;
  fs::create_directories(directory, error);
  if (error) return absl::ErrnoToStatus(error.value(), directory);
  for (const fs::path& file : FilesIn(directory, error)) {
    const std::string name = file.filename();
    if (!name.starts_with('.') && !taken.contains(name)) {
      return absl::FailedPreconditionError(absl::StrCat(
          directory, ": it holds ", name, ", which is not of this job; name a new directory"));
    }
  }
  if (error) return absl::ErrnoToStatus(error.value(), directory);
  for (size_t i = 0; i < inputs.size(); ++i) {
    RETURN_IF_ERROR(SaveTrace(*inputs[i], fs::path(directory) / names[i]));
  }
  return absl::OkStatus();
}

bool IsSavedInput(const fs::path& file, std::span<const std::string> operands) {
  const fs::path name = file.filename();
  std::error_code ignored;
  // A lone file is saved as --output itself, and never into a folder.
  const auto exists = [&](const std::string& operand) { return fs::exists(operand, ignored); };
  const bool are_several = std::ranges::count_if(operands, exists) > 1;
  const auto gives_name = [&](const std::string& operand) {
    return (are_several && SavedName(operand) == name) ||
           std::ranges::count(FilesIn(operand, ignored), name, SavedName) > 0;
  };
  return std::ranges::any_of(operands, gives_name) && ReadsAsTrace(file);
}

absl::Status CheckDestination(const Arguments& arguments,
                              std::span<const trace::Input* const> inputs) {
  const fs::path path = arguments.Get("output");
  if (path.empty() || path == "-")
    return InvalidInput("--output=PATH must say where the new trace goes");
  std::vector<fs::path> originals(arguments.operands.begin(), arguments.operands.end());
  std::error_code ignored;
  for (const trace::Input* input : inputs) {
    originals.emplace_back(input->name());
    if (!fs::is_directory(input->name(), ignored)) continue;
    // A folder of PyPTO's files is one input.
    for (fs::recursive_directory_iterator entry(input->name(), ignored), end; entry != end;
         entry.increment(ignored)) {
      originals.push_back(entry->path());
    }
  }
  for (const fs::path& original : originals) {
    const bool is_file = !fs::is_directory(original, ignored);
    if (is_file && (fs::equivalent(original, path, ignored) ||
                    fs::equivalent(original, path / original.filename(), ignored))) {
      return InvalidInput("--output would overwrite ", original.string());
    }
  }
  return absl::OkStatus();
}

absl::Status SaveAsGiven(const Arguments& arguments, std::span<const trace::Input* const> inputs) {
  const std::string& operand = arguments.operands.front();
  std::error_code ignored;
  const bool is_job = inputs.size() > 1 ||
                      (fs::is_directory(operand, ignored) && inputs.front()->name() != operand);
  const std::string path = arguments.Get("output");
  return is_job ? SaveJob(inputs, path) : SaveTrace(*inputs.front(), path);
}

}  // namespace racecheck::cli
