#include "capture/lower/work/library_calls.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "capture/lower/memory/access.h"

namespace racecheck::lower {
namespace {

constexpr uint64_t kMaxTableEntries = uint64_t{1} << 20;

int64_t InBytes(int64_t elements, const log::Operand& operand) {
  return static_cast<int64_t>(static_cast<uint64_t>(elements) * operand.element_bytes);
}

// A library picks its kernel, and so its order of summing, by these.
void AddToConfig(const log::Operand& operand, std::string& config) {
  absl::StrAppend(&config, config.empty() ? "operands " : ", ", operand.rows, "x", operand.columns);
  if (operand.batch != 1) absl::StrAppend(&config, "x", operand.batch);
  absl::StrAppend(&config, " of ", 8 * operand.element_bytes, " bits");
}

}  // namespace

bool LaunchesKernel(const log::Record& library_call) {
  return !library_call.tail.empty() ||
         (library_call.As<log::LibraryCall>().flags & log::LibraryCall::kOpaque);
}

Task LibraryCalls::Lower(const log::Record& record, const std::optional<Run>& run) {
  const auto call = record.As<log::LibraryCall>();
  Task task = {.is_kernel = LaunchesKernel(record)};  // P1
  Op& op = task.ops.emplace_back(Op{sites_.Of(record)});
  if (task.is_kernel) op.effect.kind = Effect::Kind::kComputes;
  std::string_view tail = record.tail;
  for (const log::Operand& operand : log::Take<log::Operand>(tail)) {
    AddToConfig(operand, op.config);
    AddOperand(op, operand, run && (run->ran() || !run->touches.empty()));
  }
  if (run) {
    for (const log::Touch& touch : run->touches) {
      Access access = AccessOf(touch);
      access.approximate = (touch.flags & log::Touch::kBound) != 0;
      memory_.Touch(op, std::move(access));
    }
  }
  AddWorkspace(op, record);
  if (op.opaque || (call.flags & log::LibraryCall::kOpaque)) memory_.MakeOpaque(op);
  if (call.flags & log::LibraryCall::kAtomics) {  // B4, H11
    remarks_.Note("the handle of {} allows atomics, so its results can differ from run to run",
                  op.site);
  }
  return task;
}

void LibraryCalls::AddOperand(Op& op, const log::Operand& operand, bool device_read_tables) {
  if (operand.rows == 0 || operand.columns == 0 || operand.batch == 0) return;
  const Mode mode = operand.mode == log::Operand::kRead    ? Mode::kRead
                    : operand.mode == log::Operand::kWrite ? Mode::kWrite
                                                           : Mode::kReadWrite;
  Access matrix = Span(mode, operand.address, operand.rows * operand.element_bytes);
  matrix.dimensions = {{operand.columns, InBytes(operand.leading, operand)}};
  matrix.approximate = (operand.flags & log::Operand::kApproximate) != 0;
  if (matrix.approximate) sites_.Doubt(op.site, "it may use only a part of a matrix");
  if (!(operand.flags & log::Operand::kTable)) {
    matrix.dimensions.push_back({operand.batch, InBytes(operand.batch_stride, operand)});
    return memory_.Touch(op, std::move(matrix));
  }
  memory_.Touch(op, Span(Mode::kRead, operand.address, operand.batch * sizeof(uint64_t)));
  if (device_read_tables) return;
  std::vector<uint64_t> table(operand.batch <= kMaxTableEntries ? operand.batch : 0);
  const std::span bytes(reinterpret_cast<char*>(table.data()), table.size() * sizeof(uint64_t));
  if (table.empty() || !memory_.contents.Read(operand.address, bytes)) {
    op.opaque = true;
    remarks_.Note(std::string("what `")
                      .append(sites_.NameOf(op.site))
                      .append("` touches is not all known: the host did not copy in its table of "
                              "pointers"));
    return;
  }
  for (const uint64_t pointer : table) {
    matrix.offset_bytes = pointer;
    memory_.Touch(op, matrix);
  }
}

void LibraryCalls::AddWorkspace(Op& op, const log::Record& record) {
  const auto call = record.As<log::LibraryCall>();
  if (call.workspace != 0) {  // B2
    return memory_.Touch(op, Span(Mode::kWrite, call.workspace, call.workspace_bytes));
  }
  if (call.handle == 0) return;
  Handle& handle = handles_[call.handle];
  if (record.header.vendor == log::Vendor::kHip) {  // H10
    if (handle.workspace == BufferId{}) {
      handle.workspace = out_.AddBuffer({{.given = "a rocBLAS handle's workspace"}, 1});
    }
    sites_.Doubt(op.site, "it may not need the handle's workspace");
    op.accesses.push_back(
        {.mode = Mode::kWrite, .buffer = handle.workspace, .size_bytes = 1, .approximate = true});
  } else if (const uint64_t before = std::exchange(handle.stream, call.target.handle);
             before != 0 && before != handle.stream) {  // B3
    remarks_.Note(
        "the handle of {} is used on several streams with its default workspace; if they run at "
        "once, cuBLAS does not promise the same bits on every run",
        op.site);
  }
}

}  // namespace racecheck::lower
