#include "ptx/syntax/module.h"

#include <bit>

#include "ptx/syntax/lexer.h"

namespace racecheck::ptx {
namespace {

// Reads from `.entry` or `.func` up to the body or the `;`.
std::string_view SkipSignature(Lexer& lexer) {
  lexer.Take();
  while (!lexer.done() && !lexer.AtName()) {
    if (lexer.Take() == "(") lexer.SkipPast(")");
  }
  const std::string_view name = lexer.TakeName();
  while (!lexer.done() && lexer.token() != "{" && lexer.token() != ";") {
    if (lexer.Take() == ".pragma") lexer.SkipPast(";");
  }
  return name;
}

using AddressOf = std::function<uint64_t(std::string_view)>;

// Such as  0f3F800000,  generic(table) + 4,  or one byte of that:  0xFF00(generic(table) + 4).
uint64_t TakeInitialValue(Lexer& lexer, const AddressOf& address_of, bool may_mask = true) {
  if (const std::optional<uint64_t> bits = lexer.AcceptFloatBits()) return *bits;
  if (address_of && lexer.AtName()) {
    const bool is_generic = lexer.Accept("generic") && lexer.Accept("(");
    const uint64_t address = address_of(lexer.TakeName());
    if (is_generic) lexer.Expect(")");
    return address + (lexer.token() == "+" || lexer.token() == "-" ? lexer.TakeInteger() : 0);
  }
  const uint64_t number = lexer.TakeInteger();
  if (number == 0 || !may_mask || !lexer.Accept("(")) return number;
  const uint64_t whole = TakeInitialValue(lexer, address_of, /*may_mask=*/false);
  lexer.Expect(")");
  return (whole & number) >> std::countr_zero(number);
}

}  // namespace

std::optional<std::string> InitialBytes(const Variable& variable, const AddressOf& address_of) {
  if (variable.initializer.empty() || variable.type.bits < 8 || variable.type.bits > 64)
    return std::nullopt;
  Lexer lexer(variable.initializer);
  const bool is_list = lexer.Accept("{");
  std::string bytes;
  do {
    const uint64_t bits = TakeInitialValue(lexer, address_of);
    bytes.append(reinterpret_cast<const char*>(&bits), variable.type.bits / 8);
  } while (lexer.Accept(","));
  if (is_list) lexer.Expect("}");
  if (!lexer.done() || !lexer.error().empty() || bytes.size() > variable.size) return std::nullopt;
  return bytes;
}

Result<Module> Module::Index(std::string_view text) {
  Module module;
  Lexer lexer(text);
  if (lexer.token() != ".version") lexer.Fail("expected .version");
  while (!lexer.done()) {
    const std::string_view token = lexer.token();
    if (token == ".entry" || token == ".func") {
      const std::string_view name = SkipSignature(lexer);
      if (lexer.Accept(";")) continue;
      const std::string_view definition(token.data(), lexer.SkipBlock() - token.data());
      const bool is_new = module.functions_.emplace(name, definition).second;
      if (is_new) (token == ".entry" ? module.kernels_ : module.device_functions_).push_back(name);
    } else if (Lexer::IsSpace(token)) {
      for (const Variable& variable : lexer.TakeDeclaration(/*in_list=*/false)) {
        Variable& kept = module.variables_.try_emplace(variable.name, variable).first->second;
        if (variable.size > kept.size || !variable.initializer.empty()) kept = variable;
      }
    } else if (lexer.Accept(".target")) {
      do {
        lexer.TakeName();
      } while (lexer.Accept(","));
    } else if (lexer.Accept(".version")) {
      if (!lexer.AtNumber()) lexer.Fail("expected a version number");
      lexer.Take();
    } else if (lexer.Accept(".address_size")) {
      if (!lexer.Accept("64")) lexer.Fail("only 64-bit addresses are supported");
    } else if (lexer.Accept(".alias")) {
      const std::string_view alias = lexer.TakeName();
      lexer.Expect(",");
      const auto target = module.functions_.find(lexer.TakeName());
      if (target != module.functions_.end()) module.functions_.emplace(alias, target->second);
      lexer.Expect(";");
    } else if (lexer.Accept(".section")) {
      while (!lexer.done() && lexer.token() != "{") lexer.Take();
      lexer.SkipBlock();
    } else if (token == ".pragma") {
      lexer.SkipPast(";");
    } else if (token == ".file") {
      Lexer line(lexer.TakeLine().substr(token.size()));
      const auto number = static_cast<uint32_t>(line.TakeInteger());
      const std::string_view quoted = line.token();
      if (quoted.size() > 2) module.files_[number] = quoted.substr(1, quoted.size() - 2);
    } else if (token == ".loc" || token == "#" || token == "@") {
      lexer.TakeLine();
    } else if (token == ".visible" || token == ".extern" || token == ".weak" ||
               token == ".common" || token == ";") {
      lexer.Take();
    } else {
      lexer.Fail("expected a declaration");
    }
  }
  if (!lexer.error().empty()) return Error{"PTX " + lexer.error()};
  return module;
}

std::string_view Module::FileName(uint32_t file) const {
  const auto found = files_.find(file);
  return found == files_.end() ? std::string_view() : found->second;
}

const Variable* Module::FindVariable(std::string_view name) const {
  const auto found = variables_.find(name);
  return found == variables_.end() ? nullptr : &found->second;
}

}  // namespace racecheck::ptx
