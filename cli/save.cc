#include "cli/save.h"

#include <filesystem>
#include <set>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/output.h"
#include "trace/inspect/print.h"
#include "trace/trace.pb.h"
#include "trace/write/writer.h"

namespace racecheck::cli {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<bool> IsCut(const trace::Input& input, v1::Header& header) {
  const auto source = input.Open();
  if (!source.ok()) return source.status();
  bool has_footer = false;
  for (trace::Field field; (*source)->Next(field);) {
    has_footer |= field.number == v1::Trace::kFooterFieldNumber;
    if (field.number == v1::Trace::kHeaderFieldNumber)
      header.ParseFromString(std::string(field.payload));
  }
  if (!(*source)->status().ok()) return (*source)->status();
  return (*source)->ended_early() || (header.streamed() && !has_footer);
}

absl::Status WriteBinary(const trace::Input& input, trace::Compression compression,
                         Output& output) {
  v1::Header header;
  const absl::StatusOr<bool> cut = IsCut(input, header);
  if (!cut.ok()) return cut.status();
  const auto source = input.Open();
  if (!source.ok()) return source.status();

  // Output keeps the cause of a failed write for its Commit.
  const auto sink = [&](std::string_view bytes) {
    return output.Write(bytes) ? std::error_code() : std::make_error_code(std::errc::io_error);
  };
  trace::Writer writer(sink, compression);
  header.set_streamed(true);
  writer.Append(trace::kHeaderField, header.SerializeAsString());
  for (trace::Field field; (*source)->Next(field);) {
    if (field.number != v1::Trace::kHeaderFieldNumber &&
        field.number != v1::Trace::kFooterFieldNumber) {
      writer.Append(field.number, field.payload);
    }
  }
  const std::error_code error = *cut ? writer.FinishWithoutFooter() : writer.Finish();
  if (error && error != std::errc::io_error) return absl::InternalError(error.message());
  return (*source)->status();
}

// A trace under such a name would be taken for something else, such as a repaired plan.
bool HasForeignEnding(const fs::path& path) {
  const fs::path ending = path.extension();
  return ending == ".gz" || ending == ".xml" || ending == ".json" || ending == ".csv";
}

absl::StatusOr<std::unique_ptr<Output>> OpenTraceOutput(const std::string& path) {
  if (HasForeignEnding(path)) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": what is written is a trace; name it .pb, .pb.zst or .txtpb"));
  }
  return Output::Open(path);
}

std::string FileNameFor(const trace::Input& input, std::set<std::string>& taken) {
  fs::path name = fs::path(input.name()).filename();
  while (HasForeignEnding(name)) name.replace_extension();
  if (name.extension() == ".xml" || name.extension() == ".json") name.replace_extension(".trace");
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
  const auto output = OpenTraceOutput(path);
  if (!output.ok()) return output.status();
  const absl::Status status =
      path.ends_with(".txtpb")
          ? trace::PrintText(input, [&](std::string_view text) { return (*output)->Write(text); })
          : WriteBinary(input, trace::CompressionFor(path), **output);
  return status.ok() ? (*output)->Commit() : status;
}

absl::Status SaveJob(std::span<const trace::Input* const> inputs, const std::string& directory) {
  std::set<std::string> taken;
  std::vector<std::string> names;
  for (const trace::Input* input : inputs) names.push_back(FileNameFor(*input, taken));

  std::error_code error;
  fs::create_directories(directory, error);
  fs::directory_iterator entry;
  if (!error) entry = fs::directory_iterator(directory, error);
  for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with('.') && !taken.contains(name)) {
      return absl::FailedPreconditionError(absl::StrCat(
          directory, ": it holds ", name, ", which is not of this job; name a new directory"));
    }
  }
  if (error) return absl::InvalidArgumentError(absl::StrCat(directory, ": ", error.message()));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (absl::Status status = SaveTrace(*inputs[i], fs::path(directory) / names[i]); !status.ok())
      return status;
  }
  return absl::OkStatus();
}

absl::Status CheckDestination(const Arguments& arguments,
                              std::span<const trace::Input* const> inputs) {
  const fs::path path = arguments.Get("output");
  if (path.empty() || path == "-")
    return absl::InvalidArgumentError("--output=PATH must say where the new trace goes");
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
      return absl::InvalidArgumentError(
          absl::StrCat("--output would overwrite ", original.string()));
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
