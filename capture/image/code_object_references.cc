// AMD's code is position-independent. A function comes by the address of a variable, of another
// function or of a slot that holds one by adding a literal to the result of s_getpc_b64. LLVM's
// "User Guide for AMDGPU Backend" has the relocations, and AMD's ISA manuals have the encodings.
#include <algorithm>
#include <utility>

#include "capture/image/bytes.h"
#include "capture/image/elf_file.h"
#include "capture/image/layout.h"
#include "capture/image/symbols.h"

namespace racecheck::image {
namespace {

constexpr uint32_t kWordBytes = 4;
constexpr uint32_t kTargetRegisterMask = 0x7F << 16;

// The register that an s_getpc_b64 of GFX9, of GFX10, or of a later generation sets.
std::optional<uint32_t> GetPcRegister(uint32_t word) {
  constexpr uint32_t kEncodings[] = {0xBE801C00, 0xBE801F00, 0xBE804700};
  if (std::ranges::count(kEncodings, word & ~kTargetRegisterMask) == 0) return std::nullopt;
  return (word & kTargetRegisterMask) >> 16;
}

// The literal of the s_add_u32 that follows. GFX12 puts a few instructions before it.
std::optional<int32_t> LiteralAddedTo(uint32_t target, std::string_view following) {
  constexpr uint32_t kAddLiteral = 0x8000FF00;
  constexpr uint64_t kMaxWordsBetween = 3;
  for (uint64_t at = 0; at <= kMaxWordsBetween * kWordBytes; at += kWordBytes) {
    if (Load<uint32_t>(following, at) == (kAddLiteral | target << 16 | target)) {
      return Load<int32_t>(following, at + kWordBytes);
    }
  }
  return std::nullopt;
}

// Strings, vtables, kernel descriptors, the libraries' settings, and objects such as threadIdx.
bool IsCompilerMade(std::string_view name) {
  constexpr std::string_view kPrefixes[] = {".",     "_ZTV",     "__const",  "__oc",
                                            "__hip", "__func__", "__PRETTY_"};
  const auto starts_name = [&](std::string_view prefix) { return name.starts_with(prefix); };
  return name.ends_with(".kd") || std::ranges::any_of(kPrefixes, starts_name);
}

class CodeObjectReader {
 public:
  explicit CodeObjectReader(const ElfFile& file) : file_(file) {}

  Result<MachineCode> Read() {
    const auto symbols = file_.DefinedSymbols();
    if (!symbols.ok()) return symbols.error();
    code_.parts.emplace_back();  // kEverything.
    for (const ElfFile::Symbol& symbol : *symbols) AddSymbol(symbol);

    std::vector<ElfFile::Relocation> relocations;
    for (const ElfFile::Section& section : file_.sections) {
      if ((section.header.sh_flags & SHF_ALLOC) == 0) continue;
      const auto more = file_.Relocations(section);
      if (!more.ok()) return more.error();
      relocations.insert(relocations.end(), more->begin(), more->end());
    }
    for (const ElfFile::Relocation& relocation : relocations) AddRelocation(relocation);
    for (const Function& function : functions_) AddReferences(function);
    code_.parts[kEverything].references = data_.All();
    return std::move(code_);
  }

 private:
  // The part that a reference leads to if its target is not known.
  static constexpr uint32_t kEverything = 0;

  struct Function {
    uint32_t part;
    uint64_t address;
    std::string_view text;
  };

  uint32_t AddPart(Layout& layout, uint64_t address, uint64_t size, Variable variable = {}) {
    const auto part = static_cast<uint32_t>(code_.parts.size());
    layout.Add(address, size, part);
    code_.parts.push_back({.variable = std::move(variable)});
    return part;
  }

  void AddSymbol(const ElfFile::Symbol& symbol) {
    const auto& [name, entry] = symbol;
    if (entry.st_shndx >= file_.sections.size()) return;
    const Elf64_Shdr& section = file_.sections[entry.st_shndx].header;
    if (ELF64_ST_TYPE(entry.st_info) == STT_OBJECT && entry.st_size != 0) {
      Variable variable = {.size = entry.st_size, .read_only = (section.sh_flags & SHF_WRITE) == 0};
      const bool is_empty_object = variable.read_only && variable.size == 1;
      if (!IsCompilerMade(name) && !is_empty_object) variable.name = name;
      AddPart(data_, entry.st_value, entry.st_size, std::move(variable));
    } else if (ELF64_ST_TYPE(entry.st_info) == STT_FUNC) {
      const uint64_t offset = section.sh_offset + entry.st_value - section.sh_addr;
      const std::optional<std::string_view> text = Slice(file_.bytes, offset, entry.st_size);
      if (!text) return;
      const uint32_t part = AddPart(text_, entry.st_value, entry.st_size);
      functions_.push_back({part, entry.st_value, *text});
      code_.kernels.emplace(name, MachineCode::Kernel{.part = part});
    }
  }

  void AddRelocation(const ElfFile::Relocation& relocation) {
    const uint64_t target = relocation.symbol.st_value + relocation.addend;
    const std::optional<uint32_t> holder = data_.At(relocation.offset);
    const std::optional<uint32_t> function = text_.At(target);
    if (holder && function) code_.called_by_pointer.push_back(*function);
    Link(holder ? *holder : AddPart(data_, relocation.offset, sizeof(uint64_t)), target);
  }

  const Elf64_Shdr* SectionAt(uint64_t address) const {
    for (const auto& [name, header] : file_.sections) {
      const bool is_loaded = (header.sh_flags & SHF_ALLOC) != 0;
      if (is_loaded && address - header.sh_addr < header.sh_size) return &header;
    }
    return nullptr;
  }

  void Link(uint32_t from, uint64_t address) {
    std::vector<uint32_t>& references = code_.parts[from].references;
    if (const std::optional<uint32_t> function = text_.At(address)) {
      references.push_back(*function);
      return;
    }
    // An offset that was folded into the address can lead below the variable that is meant.
    for (const std::optional<uint32_t> part : {data_.At(address), data_.From(address)}) {
      if (part) references.push_back(*part);
    }
    // A function whose symbol was stripped.
    const Elf64_Shdr* section = SectionAt(address);
    if (section != nullptr && (section->sh_flags & SHF_EXECINSTR) != 0) {
      references.push_back(kEverything);
    }
  }

  void AddReferences(const Function& function) {
    for (uint64_t at = 0; const auto word = Load<uint32_t>(function.text, at);) {
      at += kWordBytes;
      const std::optional<uint32_t> target = GetPcRegister(*word);
      if (!target) continue;
      if (const auto distance = LiteralAddedTo(*target, function.text.substr(at))) {
        Link(function.part, function.address + at + *distance);
      } else {
        code_.parts[function.part].references.push_back(kEverything);
      }
    }
  }

  const ElfFile& file_;
  Layout text_;
  Layout data_;
  std::vector<Function> functions_;
  MachineCode code_;
};

}  // namespace

Result<MachineCode> CodeObjectCode(std::string_view code_object) {
  const Result<ElfFile> file = ElfFile::Open(code_object);
  if (!file.ok()) return file.error();
  return CodeObjectReader(*file).Read();
}

}  // namespace racecheck::image
