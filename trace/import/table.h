// Separated values with a header row, as a program writes them or a spreadsheet saves them: with
// commas, semicolons, tabs or bars, quotes, titles above the header, and blank or "#" lines.
// No cell may span lines. A separator inside [brackets] is part of its cell.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trace/import/source.h"

namespace racecheck::trace {

class Table {
 public:
  // Nothing unless one of the first lines has three of `names`, in any order and case.
  static std::optional<Table> Find(const Source& source,
                                   std::initializer_list<std::string_view> names);

  std::optional<size_t> FindColumn(std::string_view name) const;
  size_t Column(std::string_view name) const;
  size_t column_count() const { return header_.size(); }

  // Moves to the next row of data. The header may come again, as in files that were joined.
  bool Next();

  size_t line() const { return line_; }
  // Without the empty cells at the row's end.
  size_t cell_count() const { return cells_.size(); }
  std::string_view Cell(size_t column) const;
  uint64_t Unsigned(size_t column, uint64_t most = UINT64_MAX) const;
  // "[0;48]".
  std::vector<uint64_t> List(size_t column) const;

  [[noreturn]] void RejectCell(size_t column, const std::string& expected) const;

 private:
  explicit Table(const Source& source) : source_(&source) {}

  const Source* source_;
  char separator_ = ',';
  size_t line_ = 0;
  std::vector<std::string_view> header_;
  std::vector<std::string_view> cells_;
};

}  // namespace racecheck::trace
