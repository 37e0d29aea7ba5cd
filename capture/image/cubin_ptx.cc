// ptxas keeps the PTX in a cubin with line or debug information, for debuggers to show. Each line
// ends in a zero. Lines of comment, `.loc`, `.file` and debug data are left empty, so the others
// keep their numbers. A linked cubin has a section for each unit that was built so.
#include <algorithm>
#include <string>

#include "capture/image/elf_file.h"
#include "capture/image/symbols.h"
#include "ptx/syntax/module.h"

namespace racecheck::image {
namespace {

constexpr std::string_view kTextPrefix = ".nv_debug_ptx_txt";

std::string WithNewlines(std::string_view lines) {
  std::string text(lines);
  std::ranges::replace(text, '\0', '\n');
  return text;
}

}  // namespace

CubinTexts FindCubinTexts(std::string_view cubin) {
  const Result<ElfFile> file = ElfFile::Open(cubin);
  if (!file.ok()) return {};
  CubinTexts found = {.is_linked = file->header.e_type == ET_EXEC};
  uint64_t room = cubin.size();
  for (const ElfFile::Section& section : file->sections) {
    if (!section.name.starts_with(kTextPrefix)) continue;
    const Result<std::string_view> lines = file->Data(section);
    // These sections do not overlap, so a file that claims more than it holds is false.
    if (!lines.ok() || lines->size() > room) continue;
    room -= lines->size();
    if (!ptx::Module::Index(WithNewlines(*lines)).ok()) continue;
    found.texts.push_back({section.header.sh_offset, lines->size()});
  }
  return found;
}

std::string CubinText(std::string_view cubin, Entry::Part part) {
  return WithNewlines(cubin.substr(part.offset, part.size));
}

}  // namespace racecheck::image
