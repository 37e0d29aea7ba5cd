#include "capture/image/source_lines.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <string_view>
#include <vector>

#include "capture/image/bytes.h"
#include "capture/image/elf_file.h"
#include "capture/image/symbols.h"
#include "ptx/syntax/module.h"

namespace racecheck::image {
namespace {

// Past its end it gives zeros and empty texts.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }

  std::string_view Take(uint64_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  template <typename T>
  T Fixed() {
    return Load<T>(Take(sizeof(T))).value_or(0);
  }
  std::string_view Text() { return UpToZero(Take(UpToZero(rest_).size() + 1)); }
  uint64_t Unsigned() { return Leb128(/*is_signed=*/false); }
  uint64_t Signed() { return Leb128(/*is_signed=*/true); }

 private:
  uint64_t Leb128(bool is_signed) {
    uint64_t value = 0;
    for (int shift = 0; shift < 63; shift += 7) {
      const auto byte = Fixed<uint8_t>();
      value |= uint64_t{byte & 0x7fU} << shift;
      if ((byte & 0x80) != 0) continue;
      return is_signed && (byte & 0x40) != 0 ? value | ~uint64_t{0x7f} << shift : value;
    }
    return value;
  }

  std::string_view rest_;
};

struct Row {
  uint64_t function = 0;  // How many have ended before it.
  uint64_t address = 0;
  uint64_t file = 1;
  uint32_t line = 1;
  uint64_t caller = 0;  // The row that it was inlined at, from 1.
};

struct LineTable {
  std::string_view FileOf(const Row& row) const {
    return row.file - 1 < files.size() ? std::string_view(files[row.file - 1]) : "";
  }

  std::vector<std::string> files;
  std::vector<Row> rows;
  std::vector<uint64_t> function_sizes;
};

std::vector<std::string> TakeFiles(Cursor& header) {
  std::vector<std::string_view> folders;
  for (std::string_view name; !(name = header.Text()).empty();) folders.push_back(name);
  std::vector<std::string> files;
  for (std::string_view name; !(name = header.Text()).empty();) {
    const uint64_t folder = header.Unsigned() - 1;
    header.Unsigned();  // Its time.
    header.Unsigned();  // Its size.
    std::string& path = files.emplace_back();
    if (folder < folders.size() && !name.starts_with('/')) path.append(folders[folder]) += '/';
    path.append(name);
  }
  return files;
}

void RunExtended(Cursor operation, Row& row, LineTable& table) {
  enum : uint8_t { kEndSequence = 1, kSetAddress, kNvidiaInlinedCall = 0x90 };
  const auto opcode = operation.Fixed<uint8_t>();
  if (opcode == kSetAddress) row.address = operation.Fixed<uint64_t>();
  if (opcode == kNvidiaInlinedCall) row.caller = operation.Unsigned();
  if (opcode != kEndSequence) return;
  table.function_sizes.push_back(row.address);
  row = {.function = row.function + 1};
}

// ptxas writes one unit of version 2. Anything else gives an empty table.
LineTable ReadTable(std::string_view section) {
  enum : uint8_t {
    kExtended,
    kCopy,
    kAdvancePc,
    kAdvanceLine,
    kSetFile,
    kConstAddPc = 8,
    kFixedAdvancePc,
  };
  Cursor all(section);
  Cursor unit(all.Take(all.Fixed<uint32_t>()));
  if (unit.Fixed<uint16_t>() != 2) return {};
  Cursor header(unit.Take(unit.Fixed<uint32_t>()));
  const uint64_t step_bytes = header.Fixed<uint8_t>();
  header.Take(1);
  const auto line_base = header.Fixed<int8_t>();
  const auto line_range = header.Fixed<uint8_t>();
  const auto first_special = header.Fixed<uint8_t>();
  if (line_range == 0 || first_special == 0) return {};
  const std::string_view operand_counts = header.Take(first_special - 1);
  LineTable table = {TakeFiles(header)};
  for (Row row; !unit.done();) {
    const auto opcode = unit.Fixed<uint8_t>();
    if (opcode >= first_special) {
      row.address += (opcode - first_special) / line_range * step_bytes;
      row.line += line_base + (opcode - first_special) % line_range;
      table.rows.push_back(row);
      continue;
    }
    switch (opcode) {
        // clang-format off
      case kExtended:       RunExtended(Cursor(unit.Take(unit.Unsigned())), row, table); break;
      case kCopy:           table.rows.push_back(row); break;
      case kAdvancePc:      row.address += unit.Unsigned() * step_bytes; break;
      case kAdvanceLine:    row.line += unit.Signed(); break;
      case kSetFile:        row.file = unit.Unsigned(); break;
      case kConstAddPc:     row.address += (255 - first_special) / line_range * step_bytes; break;
      case kFixedAdvancePc: row.address += unit.Fixed<uint16_t>(); break;
      // clang-format on
      default:
        for (int left = Load<uint8_t>(operand_counts, opcode - 1).value_or(0); left > 0; --left) {
          unit.Unsigned();
        }
    }
  }
  return table;
}

LineTable TableNamed(std::string_view name, const ElfFile& file) {
  const auto section = std::ranges::find(file.sections, name, &ElfFile::Section::name);
  if (section == file.sections.end()) return {};
  const Result<std::string_view> bytes = file.Data(*section);
  return bytes.ok() ? ReadTable(*bytes) : LineTable();
}

bool Has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

std::vector<std::string_view> LinesOf(std::string_view text) {
  std::vector<std::string_view> lines;
  for (const auto line : std::views::split(text, '\n'))
    lines.emplace_back(line.begin(), line.end());
  return lines;
}

// Triton writes a load as inline assembly that first sets up its registers, and LLVM counts each
// line of that as a further line of the source. Its `.loc` is now an empty line. The compiler's own
// instructions have a tab. Returns how many lines too late the one at `at` is placed.
uint32_t SkewOf(const std::vector<std::string_view>& ptx, size_t at) {
  const auto sets_up = [&](size_t i) {
    return !Has(ptx[i], "\t") && (Has(ptx[i], "mov.") || Has(ptx[i], "createpolicy"));
  };
  if (at >= ptx.size() || Has(ptx[at], "\t")) return 0;
  uint32_t skew = 0;
  while (at >= 2) {
    const bool has_location = ptx[at - 1].empty();
    at -= has_location ? 2 : 1;
    if (!sets_up(at)) break;
    if (has_location || skew != 0) ++skew;
  }
  return skew;
}

bool IsLibrary(std::string_view file) {
  return Has(file, "/triton/language/") || (Has(file, "/cuda") && Has(file, "/include/"));
}

std::map<uint32_t, SourceLine> JoinTables(const ElfFile& file) {
  const LineTable of_ptx = TableNamed(".nv_debug_line_sass", file);
  const LineTable of_source = TableNamed(".debug_line", file);
  // Addresses start at 0 in each function, so both tables must have the same ones.
  if (of_ptx.function_sizes != of_source.function_sizes) return {};
  const auto place_of = [](const Row& row) { return std::pair(row.function, row.address); };
  if (!std::ranges::is_sorted(of_source.rows, {}, place_of)) return {};
  std::map<uint32_t, SourceLine> lines;
  for (const Row& instruction : of_ptx.rows) {
    const auto after =
        std::ranges::upper_bound(of_source.rows, place_of(instruction), {}, place_of);
    if (after == of_source.rows.begin() || after[-1].function != instruction.function) continue;
    size_t at = after - of_source.rows.begin() - 1;
    while (IsLibrary(of_source.FileOf(of_source.rows[at])) && of_source.rows[at].caller - 1 < at) {
      at = of_source.rows[at].caller - 1;
    }
    const Row& row = of_source.rows[at];
    const std::string path(of_source.FileOf(row));
    if (!path.empty() && row.line != 0) lines.try_emplace(instruction.line, path, row.line);
  }
  return lines;
}

}  // namespace

SourceLines::SourceLines(const Entry& ptx) {
  if (!ptx.in_cubin) return;
  Entry whole = ptx;
  whole.format = Entry::Format::kCubin;
  whole.in_cubin.reset();
  const Result<std::string> cubin = Contents(whole);
  if (!cubin.ok()) return;
  const std::vector<Entry::Part> parts = FindCubinTexts(*cubin).texts;
  if (parts.size() != 1) return;
  // To be found, that text has been opened and indexed already.
  lines_ = JoinTables(*ElfFile::Open(*cubin));
  const std::string text = CubinText(*cubin, parts.front());
  const Result<ptx::Module> index = ptx::Module::Index(text);
  const std::vector<std::string_view> lines = LinesOf(text);
  for (auto& [number, source] : lines_) {
    if (!source.file.ends_with(".py")) continue;
    source.line -= std::min(SkewOf(lines, number - 1), source.line - 1);
    is_of_triton_ = true;
  }
  // Numba and others also compile Python, but give their pointers no state space.
  is_of_triton_ = is_of_triton_ && Has(text, ".ptr .global .align 1 ");
  const auto line_of = [&](std::string_view name) -> uint32_t {
    const auto start = [](std::string_view line) { return line.data(); };
    return std::ranges::upper_bound(lines, name.data(), {}, start) - lines.begin();
  };
  std::set<uint32_t> starts = {static_cast<uint32_t>(lines.size() + 1)};
  for (const std::string_view kernel : index->kernels()) {
    first_lines_.emplace(kernel, line_of(kernel));
    starts.insert(line_of(kernel));
  }
  for (const std::string_view function : index->device_functions() | std::views::reverse) {
    const uint32_t first = line_of(function);
    longest_other_function_ = std::max(longest_other_function_, *starts.upper_bound(first) - first);
    starts.insert(first);
  }
}

const SourceLine* SourceLines::Find(std::string_view kernel, uint32_t line) const {
  const auto first = first_lines_.find(kernel);
  if (first == first_lines_.end() || line <= longest_other_function_) return nullptr;
  const auto found = lines_.find(first->second - 1 + line);
  return found == lines_.end() ? nullptr : &found->second;
}

}  // namespace racecheck::image
