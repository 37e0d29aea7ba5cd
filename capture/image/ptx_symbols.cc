// Reads PTX's kernels and variables, and steps over all else. Unlike ptx::Module, it passes over
// directives that it does not know, so that a probe can record the launches of any module.
#include <charconv>
#include <optional>
#include <string>

#include "capture/image/symbols.h"
#include "ptx/syntax/lexer.h"

namespace racecheck::image {
namespace {

constexpr uint64_t kMaxParameterBytes = uint64_t{1} << 20;

std::optional<Parameters> ReadParameters(ptx::Lexer& lexer) {
  Parameters parameters;
  if (!lexer.Accept("(") || lexer.Accept(")")) return parameters;
  uint64_t end = 0;
  do {
    const ptx::Variable declared = lexer.TakeDeclaration(/*in_list=*/true).front();
    if (declared.type.bits == 0 || declared.alignment > kMaxParameterBytes) return std::nullopt;
    const uint64_t offset =
        (end + declared.alignment - 1) / declared.alignment * declared.alignment;
    end = offset + declared.size;
    if (end > kMaxParameterBytes) return std::nullopt;
    parameters.push_back({static_cast<uint32_t>(offset), static_cast<uint32_t>(declared.size)});
  } while (lexer.Accept(","));
  if (!lexer.Accept(")")) return std::nullopt;
  return parameters;
}

}  // namespace

bool StartsAsPtx(std::string_view text) { return ptx::Lexer(text).token() == ".version"; }

uint32_t PtxArchitecture(std::string_view text) {
  constexpr int kTokensBeforeTarget = 8;
  ptx::Lexer lexer(text);
  uint32_t architecture = 0;
  for (int i = 0; i < kTokensBeforeTarget && architecture == 0; ++i) {
    const std::string_view token = lexer.Take();
    if (token.starts_with("sm_")) std::from_chars(token.begin() + 3, token.end(), architecture);
  }
  return architecture;
}

Result<Symbols> PtxSymbols(std::string_view text) {
  if (!StartsAsPtx(text)) return Error{"the PTX does not start with .version"};
  Symbols symbols;
  ptx::Lexer lexer(text);
  while (!lexer.done()) {
    if (lexer.token() == "{") {
      lexer.SkipBlock();
    } else if (lexer.Accept("(")) {
      lexer.SkipPast(")");
    } else if (lexer.Accept(".entry")) {
      const std::string name(lexer.Take());
      std::optional<Parameters> parameters = ReadParameters(lexer);
      if (!parameters) return Error{"the PTX parameters of " + name + " are malformed"};
      symbols.kernels.emplace(name, std::move(*parameters));
    } else if (lexer.token() == ".global" || lexer.token() == ".const") {
      for (const ptx::Variable& variable : lexer.TakeDeclaration(/*in_list=*/false)) {
        if (variable.size != 0) symbols.variable_bytes.emplace(variable.name, variable.size);
        if (std::optional<std::string> bytes = ptx::InitialBytes(variable)) {
          symbols.initial_bytes.emplace(variable.name, std::move(*bytes));
        }
      }
      if (!lexer.error().empty()) return Error{"the PTX has a malformed variable"};
    } else if (lexer.Take() == ".extern") {
      lexer.Take();  // Another unit defines it.
    }
  }
  if (!lexer.error().empty()) return Error{"the PTX is cut short"};
  return symbols;
}

}  // namespace racecheck::image
