// Reads PTX's top-level declarations and steps over the bodies, which a probe has no need to parse.
#include <charconv>
#include <optional>
#include <string>

#include "capture/image/symbols.h"

namespace racecheck::image {
namespace {

constexpr uint64_t kMaxParameterBytes = uint64_t{1} << 20;
constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 48;

bool IsWordCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
         c == '$' || c == '%';
}

// A token is a word, a word after a dot, a string or one mark. The text ends at a zero byte.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : text_(text) {}

  // Empty at the end.
  std::string_view Next() {
    SkipBlanks();
    const size_t start = at_;
    const char first = Here();
    if (first == '\0') return {};
    ++at_;
    if (first == '"') {
      SkipPast('"');
    } else if (first == '.' || IsWordCharacter(first)) {
      while (IsWordCharacter(Here())) ++at_;
    }
    return text_.substr(start, at_ - start);
  }

  std::string_view Peek() const { return Tokens(*this).Next(); }

  bool Take(std::string_view token) {
    if (Peek() != token) return false;
    Next();
    return true;
  }

  // Moves past the mark that closes the one just read. False if there is none.
  bool SkipGroup(char open, char close) {
    for (uint64_t depth = 1; depth > 0;) {
      const char c = Here();
      if (c == '\0') return false;
      if (c == '/' && SkipComment()) continue;
      ++at_;
      if (c == '"') SkipPast('"');
      if (c == open) ++depth;
      if (c == close) --depth;
    }
    return true;
  }

 private:
  char Here(size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0';
  }

  void SkipPast(char end) {
    while (Here() != '\0' && text_[at_++] != end) {
    }
  }

  bool SkipComment() {
    if (Here(1) == '/') {
      SkipPast('\n');
      return true;
    }
    if (Here(1) != '*') return false;
    at_ += 2;
    do {
      SkipPast('*');
    } while (Here() != '\0' && Here() != '/');
    if (Here() == '/') ++at_;
    return true;
  }

  void SkipBlanks() {
    for (char c = Here();; c = Here()) {
      if (c == ' ' || (c >= '\t' && c <= '\r')) {
        ++at_;
      } else if (c != '/' || !SkipComment()) {
        return;
      }
    }
  }

  std::string_view text_;
  size_t at_ = 0;
};

// Of the digits that `text` starts with; 0 if there are none.
uint64_t Number(std::string_view text) {
  // 0f and 0d start the bits of a float and of a double.
  const bool hex = text.size() > 2 && text[0] == '0' && text.find_first_of("xXfFdD") == 1;
  uint64_t value = 0;
  std::from_chars(text.data() + (hex ? 2 : 0), text.data() + text.size(), value, hex ? 16 : 10);
  return value;
}

// 0 for a directive that is no type.
uint64_t TypeBytes(std::string_view type) {
  if (type == ".texref" || type == ".samplerref" || type == ".surfref") return 8;
  const size_t digits = type.find_first_of("123456789");
  if (digits == std::string_view::npos) return 0;
  const std::string_view family = type.substr(1, digits - 1);
  if (family != "b" && family != "u" && family != "s" && family != "f" && family != "bf") return 0;
  const uint64_t bits = Number(type.substr(digits));
  return bits > 128 ? 0 : bits / 8 * (type.ends_with("x2") ? 2 : 1);
}

struct Declaration {
  std::string_view name;
  uint64_t size = 0;
  uint64_t alignment = 0;
  uint64_t element_bytes = 0;
};

// What follows the state space, as in `.align 8 .b8 name[16]`.
std::optional<Declaration> ReadDeclaration(Tokens& tokens) {
  Declaration declared;
  uint64_t lanes = 1;
  bool pointer = false;  // After .ptr, an alignment is that of the target.
  while (tokens.Peek().starts_with('.')) {
    const std::string_view word = tokens.Next();
    if (word == ".align") {
      const uint64_t alignment = Number(tokens.Next());
      if (!pointer) declared.alignment = alignment;
    } else if (word == ".ptr") {
      pointer = true;
    } else if (word == ".v2" || word == ".v4" || word == ".v8") {
      lanes = Number(word.substr(2));
    } else if (tokens.Take("(")) {
      tokens.SkipGroup('(', ')');
    } else if (const uint64_t bytes = TypeBytes(word); bytes != 0) {
      declared.size = bytes;
    }
  }
  declared.element_bytes = declared.size;
  declared.size *= lanes;
  declared.name = tokens.Next();
  if (declared.size == 0 || declared.name.empty()) return std::nullopt;
  if (declared.alignment == 0) declared.alignment = declared.size;
  while (tokens.Take("[")) {
    const uint64_t count = Number(tokens.Peek());
    if (!tokens.SkipGroup('[', ']') || (count != 0 && declared.size > kMaxVariableBytes / count)) {
      return std::nullopt;
    }
    declared.size *= count;
  }
  return declared;
}

// Of a number, or a flat list of them, each written as its bits. Moves nothing on.
std::optional<std::string> InitialBytes(Tokens tokens, const Declaration& declared) {
  if (!tokens.Take("=") || declared.element_bytes > sizeof(uint64_t)) return std::nullopt;
  tokens.Take("{");
  std::string bytes;
  do {
    const bool negative = tokens.Take("-");
    const std::string_view word = tokens.Next();
    if (word.empty() || word[0] < '0' || word[0] > '9') return std::nullopt;
    const uint64_t bits = negative ? -Number(word) : Number(word);
    bytes.append(reinterpret_cast<const char*>(&bits), declared.element_bytes);
  } while (tokens.Take(","));
  if (bytes.size() > declared.size || (!tokens.Take("}") && !tokens.Take(";"))) return std::nullopt;
  return bytes;
}

std::optional<Parameters> ReadParameters(Tokens& tokens) {
  Parameters parameters;
  if (!tokens.Take("(") || tokens.Take(")")) return parameters;
  uint64_t end = 0;
  do {
    const auto declared = tokens.Take(".param") ? ReadDeclaration(tokens) : std::nullopt;
    if (!declared || declared->alignment > kMaxParameterBytes) return std::nullopt;
    const uint64_t offset =
        (end + declared->alignment - 1) / declared->alignment * declared->alignment;
    end = offset + declared->size;
    if (end > kMaxParameterBytes) return std::nullopt;
    parameters.push_back({static_cast<uint32_t>(offset), static_cast<uint32_t>(declared->size)});
  } while (tokens.Take(","));
  if (!tokens.Take(")")) return std::nullopt;
  return parameters;
}

}  // namespace

bool StartsAsPtx(std::string_view text) { return Tokens(text).Next() == ".version"; }

uint32_t PtxArchitecture(std::string_view text) {
  constexpr int kTokensBeforeTarget = 8;
  Tokens tokens(text);
  for (int i = 0; i < kTokensBeforeTarget; ++i) {
    const std::string_view token = tokens.Next();
    if (token.starts_with("sm_")) return static_cast<uint32_t>(Number(token.substr(3)));
  }
  return 0;
}

Result<Symbols> PtxSymbols(std::string_view text) {
  if (!StartsAsPtx(text)) return Error{"the PTX does not start with .version"};
  Symbols symbols;
  Tokens tokens(text);
  for (std::string_view token = tokens.Next(); !token.empty(); token = tokens.Next()) {
    if (token == "{" || token == "(") {
      if (!tokens.SkipGroup(token[0], token == "{" ? '}' : ')'))
        return Error{"the PTX is cut short"};
    } else if (token == ".extern") {
      tokens.Next();  // Another unit defines it.
    } else if (token == ".entry") {
      const std::string name(tokens.Next());
      std::optional<Parameters> parameters = ReadParameters(tokens);
      if (!parameters) return Error{"the PTX parameters of " + name + " are malformed"};
      symbols.kernels.emplace(name, std::move(*parameters));
    } else if (token == ".global" || token == ".const") {
      const std::optional<Declaration> declared = ReadDeclaration(tokens);
      if (!declared) return Error{"the PTX has a malformed variable"};
      if (declared->size != 0) symbols.variable_bytes.emplace(declared->name, declared->size);
      if (auto bytes = InitialBytes(tokens, *declared)) {
        symbols.initial_bytes.emplace(declared->name, std::move(*bytes));
      }
    }
  }
  return symbols;
}

}  // namespace racecheck::image
