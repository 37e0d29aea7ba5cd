#include "trace/import/table.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace racecheck::trace {
namespace {

constexpr size_t kMaxLinesAboveHeader = 50;
constexpr int kEnoughNames = 3;

std::vector<std::string_view> Split(std::string_view line, char separator) {
  std::vector<std::string_view> cells;
  bool quoted = false;
  bool bracketed = false;
  for (size_t begin = 0, at = 0; at <= line.size(); ++at) {
    if (at < line.size()) {
      if (line[at] == '"') quoted = !quoted;
      if (line[at] == '[' || line[at] == ']') bracketed = line[at] == '[';
      if (line[at] != separator || quoted || bracketed) continue;
    }
    std::string_view cell = Trim(line.substr(begin, at - begin));
    if (cell.size() >= 2 && cell.front() == '"' && cell.back() == '"')
      cell = Trim(cell.substr(1, cell.size() - 2));
    cells.push_back(cell);
    begin = at + 1;
  }
  while (!cells.empty() && cells.back().empty()) cells.pop_back();
  return cells;
}

}  // namespace

std::optional<Table> Table::Find(const Source& source,
                                 std::initializer_list<std::string_view> names) {
  Table table(source);
  const auto has_column = [&](std::string_view name) { return table.FindColumn(name).has_value(); };
  while (++table.line_ <= std::min(source.line_count(), kMaxLinesAboveHeader)) {
    for (const char separator : {',', ';', '\t', '|'}) {
      table.separator_ = separator;
      table.header_ = Split(source.Line(table.line_), separator);
      if (std::ranges::count_if(names, has_column) >= kEnoughNames) return table;
    }
  }
  return std::nullopt;
}

std::optional<size_t> Table::FindColumn(std::string_view name) const {
  const auto found = std::ranges::find_if(header_, [&](std::string_view other) {
    return absl::EqualsIgnoreCase(ForAbsl(other), ForAbsl(name));
  });
  return found == header_.end() ? std::nullopt : std::optional<size_t>(found - header_.begin());
}

size_t Table::Column(std::string_view name) const {
  const std::optional<size_t> column = FindColumn(name);
  if (!column) source_->Reject(line_, "the header has no column `", ForAbsl(name), "`");
  return *column;
}

bool Table::Next() {
  while (line_ < source_->line_count()) {
    cells_ = Split(source_->Line(++line_), separator_);
    if (cells_.empty() || cells_ == header_) continue;
    // A spreadsheet's "#VALUE!" opens a full row, which must not pass for a comment.
    const std::string_view first = cells_.front();
    const bool is_comment =
        first.starts_with("# ") || (first.starts_with('#') && cells_.size() < header_.size() / 2);
    if (!is_comment) return true;
  }
  return false;
}

std::string_view Table::Cell(size_t column) const {
  return column < cells_.size() ? cells_[column] : std::string_view();
}

void Table::RejectCell(size_t column, const std::string& expected) const {
  const std::string_view name = header_[std::min(column, header_.size() - 1)];
  source_->Reject(
      line_, "`", ValidUtf8(name), "` must be ", expected, ", but ",
      column < cells_.size() ? "is " + Excerpt(cells_[column]) : "the row ends before it");
}

uint64_t Table::Unsigned(size_t column, uint64_t most) const {
  const std::optional<uint64_t> number = ParseUnsigned(Cell(column));
  if (!number || *number > most) {
    RejectCell(column, most == UINT64_MAX ? "a whole number in plain digits"
                                          : absl::StrCat("a whole number from 0 to ", most));
  }
  return *number;
}

std::vector<uint64_t> Table::List(size_t column) const {
  constexpr const char* kExpected = "a list such as [0;48]";
  const std::string_view cell = Cell(column);
  if (!cell.starts_with('[') || !cell.ends_with(']')) RejectCell(column, kExpected);
  std::vector<uint64_t> numbers;
  const std::string_view inside = Trim(cell.substr(1, cell.size() - 2));
  if (inside.empty()) return numbers;
  for (const absl::string_view item : absl::StrSplit(ForAbsl(inside), absl::ByAnyChar(";,"))) {
    const std::optional<uint64_t> number = ParseUnsigned({item.data(), item.size()});
    if (!number) RejectCell(column, kExpected);
    numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace racecheck::trace
