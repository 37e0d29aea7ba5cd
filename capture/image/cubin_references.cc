// A function of a cubin gets a variable's address from a relocation of its own or, in a whole
// program, from a slot of a constant bank that all functions share.
#include <algorithm>
#include <utility>

#include "capture/image/containers.h"
#include "capture/image/elf_file.h"
#include "capture/image/layout.h"
#include "capture/image/sass.h"
#include "capture/image/symbols.h"

namespace racecheck::image {
namespace {

constexpr std::string_view kTextPrefix = ".text.";
constexpr std::string_view kBankPrefix = ".nv.constant";
constexpr std::string_view kVariableBankName = ".nv.constant3";
constexpr std::string_view kAddressBankName = ".nv.constant4";

// Strings, vtables and the tables of the math library. All have initial values.
bool IsCompilerMade(std::string_view name, std::string_view section) {
  if (section == ".nv.global") return false;
  constexpr std::string_view kPrefixes[] = {"_ZTV", "__cudart_", "__const", "__unnamed_"};
  const auto starts_name = [&](std::string_view prefix) { return name.starts_with(prefix); };
  return name.find('$') != std::string_view::npos || std::ranges::any_of(kPrefixes, starts_name);
}

// Each section is a part, with its own number. Variables and slots follow.
class CubinReader {
 public:
  explicit CubinReader(const ElfFile& file)
      : file_(file), architecture_(CubinArchitecture(file.header)), layouts_(file.sections.size()) {
    code_.parts.resize(file.sections.size());
  }

  Result<MachineCode> Read() {
    const auto symbols = file_.DefinedSymbols();
    if (!symbols.ok()) return symbols.error();
    for (const ElfFile::Symbol& symbol : *symbols) AddVariable(symbol);

    for (uint32_t index = 0; index < file_.sections.size(); ++index) {
      const ElfFile::Section& section = file_.sections[index];
      if (section.name == kVariableBankName) banks_[sass::kVariableBank] = index;
      if (section.name == kAddressBankName) banks_[sass::kAddressBank] = index;
      const uint32_t owner = section.header.sh_info;
      if (section.name.starts_with(kBankPrefix) && IsFunction(owner)) Link(owner, index);
      const auto relocations = file_.Relocations(section);
      if (!relocations.ok()) return relocations.error();
      for (const ElfFile::Relocation& relocation : *relocations) AddRelocation(owner, relocation);
    }
    for (const auto& [bank, index] : banks_) {
      for (const uint32_t part : layouts_[index].All()) Link(index, part);
    }

    for (uint32_t index = 0; index < file_.sections.size(); ++index) {
      if (!IsFunction(index)) continue;
      const Result<std::string_view> text = file_.Data(file_.sections[index]);
      if (!text.ok()) return text.error();
      AddFunction(index, *text);
    }
    return std::move(code_);
  }

 private:
  std::string_view NameOf(uint32_t section) const {
    return section < file_.sections.size() ? file_.sections[section].name : std::string_view();
  }

  bool IsFunction(uint32_t section) const { return NameOf(section).starts_with(kTextPrefix); }

  void Link(uint32_t from, uint32_t to) { code_.parts[from].references.push_back(to); }

  void AddPart(uint32_t section, uint64_t offset, uint64_t size, Variable variable = {}) {
    layouts_[section].Add(offset, size, code_.parts.size());
    code_.parts.push_back({.variable = std::move(variable)});
  }

  void AddVariable(const ElfFile::Symbol& symbol) {
    const auto& [name, entry] = symbol;
    const std::string_view section = NameOf(entry.st_shndx);
    if (entry.st_size == 0 || !HoldsVariables(section)) return;
    Variable variable = {.size = entry.st_size, .read_only = section == kVariableBankName};
    if (!IsCompilerMade(name, section)) variable.name = name;
    AddPart(entry.st_shndx, entry.st_value, entry.st_size, std::move(variable));
  }

  void AddRelocation(uint32_t section, const ElfFile::Relocation& relocation) {
    const std::string_view name = NameOf(section);
    const bool is_data = HoldsVariables(name) || name.starts_with(kBankPrefix);
    const Elf64_Sym& symbol = relocation.symbol;
    if ((!is_data && !IsFunction(section)) || symbol.st_shndx >= layouts_.size()) return;
    if (name == kAddressBankName) AddPart(section, relocation.offset, sizeof(uint64_t));
    const uint32_t from = layouts_[section].At(relocation.offset).value_or(section);
    if (file_.header.e_type == ET_REL && symbol.st_shndx == SHN_UNDEF && symbol.st_name != 0) {
      code_.parts[from].has_imports = true;
    }

    const bool by_section = ELF64_ST_TYPE(symbol.st_info) == STT_SECTION;
    const uint64_t offset = symbol.st_value + (by_section ? relocation.addend : 0);
    const uint32_t to = layouts_[symbol.st_shndx].At(offset).value_or(symbol.st_shndx);
    Link(from, to);
    if (HoldsVariables(name) && IsFunction(to)) code_.called_by_pointer.push_back(to);
  }

  void AddFunction(uint32_t index, std::string_view text) {
    for (const sass::ConstantRead& read : sass::ConstantReads(text, architecture_)) {
      const auto bank = banks_.find(read.bank);
      if (bank == banks_.end()) continue;
      if (!read.offset) {
        Link(index, bank->second);
        continue;
      }
      for (uint32_t byte = 0; byte < read.size; ++byte) {
        if (const auto part = layouts_[bank->second].At(*read.offset + byte)) Link(index, *part);
      }
    }
    std::vector<uint32_t>& references = code_.parts[index].references;
    std::ranges::sort(references);
    references.erase(std::unique(references.begin(), references.end()), references.end());
    code_.kernels.emplace(
        NameOf(index).substr(kTextPrefix.size()),
        MachineCode::Kernel{.part = index, .wait = sass::FindDependencyWait(text, architecture_)});
  }

  const ElfFile& file_;
  const uint32_t architecture_;
  std::vector<Layout> layouts_;         // By section.
  std::map<uint32_t, uint32_t> banks_;  // Their sections.
  MachineCode code_;
};

}  // namespace

Result<MachineCode> CubinCode(std::string_view cubin) {
  const Result<ElfFile> file = ElfFile::Open(cubin);
  if (!file.ok()) return file.error();
  return CubinReader(*file).Read();
}

}  // namespace racecheck::image
