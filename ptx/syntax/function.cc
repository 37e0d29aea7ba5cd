#include <bit>
#include <charconv>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "ptx/syntax/lexer.h"
#include "ptx/syntax/module.h"

namespace racecheck::ptx {
namespace {

using Kind = Operand::Kind;

constexpr size_t kMaxScopes = 64;
constexpr int kMaxOperandDepth = 4;
constexpr int64_t kMaxSide = 1024;

struct Scope {
  struct Name {
    Kind kind;
    uint32_t index;
  };
  struct Family {  // %r<count>
    uint32_t count;
    Type type;
  };

  std::unordered_map<std::string_view, Name> names;
  std::unordered_map<std::string_view, Family> families;
  std::unordered_map<std::string_view, uint32_t> labels;
  std::vector<uint32_t> branches;  // Instructions with a label that is not found yet.
};

class FunctionParser {
 public:
  explicit FunctionParser(std::string_view definition) : lexer_(definition) {}

  Result<Function> Parse() {
    scopes_.emplace_back();
    ParseSignature();
    lexer_.Expect("{");
    while (!scopes_.empty() && !lexer_.done()) ParseStatement();
    if (!scopes_.empty()) lexer_.Fail("the text ends early");
    if (lexer_.error().empty()) return std::move(function_);
    return Error{"PTX of " + std::string(function_.name) + ", " + lexer_.error()};
  }

 private:
  uint32_t AddRegister(Scope& scope, std::string_view name, Type type) {
    const uint32_t index = function_.registers.size();
    function_.registers.push_back(type);
    scope.names[name] = {Kind::kRegister, index};
    return index;
  }

  void AddVariable(const Variable& variable) {
    const uint32_t index = function_.variables.size();
    function_.variables.push_back(variable);
    if (variable.space == Space::kRegister) {
      function_.passed_in_register[index] =
          AddRegister(scopes_.back(), variable.name, variable.type);
    } else {
      scopes_.back().names[variable.name] = {Kind::kVariable, index};
    }
  }

  uint32_t ParseParameters() {
    if (!lexer_.Accept("(") || lexer_.Accept(")")) return 0;
    uint32_t count = 0;
    do {
      AddVariable(lexer_.TakeDeclaration(/*in_list=*/true).front());
      ++count;
    } while (lexer_.Accept(","));
    lexer_.Expect(")");
    return count;
  }

  void ParseSignature() {
    function_.is_kernel = lexer_.Take() == ".entry";
    if (lexer_.Accept(".attribute")) {
      lexer_.SkipPast(")");
      lexer_.Accept(")");
    }
    function_.result_count = ParseParameters();
    function_.name = lexer_.TakeName();
    function_.parameter_count = ParseParameters();
    while (!lexer_.done() && lexer_.token() != "{") {
      const std::string_view directive = lexer_.Take();
      if (directive == ".reqntid") function_.required_block = ParseSides();
      if (directive == ".reqnctapercluster") function_.required_cluster = ParseSides();
      if (directive == ".blocksareclusters") function_.blocks_are_clusters = true;
    }
  }

  std::array<uint32_t, 3> ParseSides() {
    std::array<uint32_t, 3> sides = {1, 1, 1};
    for (uint32_t& side : sides) {
      const int64_t value = lexer_.TakeInteger();
      if (value < 1 || value > kMaxSide) lexer_.Fail("a block or cluster has an impossible size");
      side = value;
      if (!lexer_.Accept(",")) break;
    }
    return sides;
  }

  void ParseDeclaration() {
    std::vector<uint32_t> counts;
    const std::vector<Variable> variables = lexer_.TakeDeclaration(/*in_list=*/false, &counts);
    for (size_t i = 0; i < variables.size(); ++i) {
      const Variable& variable = variables[i];
      if (variable.space != Space::kRegister) {
        AddVariable(variable);
      } else if (counts[i] == 0) {
        AddRegister(scopes_.back(), variable.name, variable.type);
      } else {
        scopes_.back().families[variable.name] = {counts[i], variable.type};
      }
    }
  }

  void CloseScope() {
    const Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const uint32_t branch : scope.branches) {
      std::string_view missing;
      const auto resolve = [&](Operand& operand) {
        if (operand.kind == Kind::kLabel) return;
        const auto label = scope.labels.find(operand.name);
        if (label == scope.labels.end()) {
          missing = operand.name.empty() ? "?" : operand.name;
        } else {
          operand = {.kind = Kind::kLabel, .index = label->second, .name = operand.name};
        }
      };
      Operand& target = function_.instructions[branch].operands.back();
      if (target.kind != Kind::kList) resolve(target);
      for (Operand& element : target.elements) resolve(element);
      if (missing.empty()) continue;
      if (scopes_.empty()) return lexer_.Fail("there is no label " + std::string(missing));
      scopes_.back().branches.push_back(branch);
    }
  }

  void ParseLabel(std::string_view name) {
    if (lexer_.Accept(".branchtargets")) {
      Operand& table = branch_tables_[name] = {.kind = Kind::kList};
      do {
        table.elements.push_back({.kind = Kind::kSymbol, .name = lexer_.TakeName()});
      } while (lexer_.Accept(","));
      lexer_.Expect(";");
    } else if (lexer_.token() == ".callprototype" || lexer_.token() == ".calltargets") {
      lexer_.SkipPast(";");
    } else {
      scopes_.back().labels[name] = function_.instructions.size();
    }
  }

  // "2 107 3, function_name $L__info_string0, inlined_at 1 12 5". It means nothing to the code, so
  // one that is malformed is no error.
  void ParseLocation(Lexer line) {
    const auto take_place = [&] {
      Location place;
      for (uint32_t* field : {&place.file, &place.line, &place.column}) *field = line.TakeInteger();
      return place;
    };
    Location location = take_place();
    line.SkipPast("inlined_at");
    const Location call = take_place();
    if (line.error().empty()) {
      const auto known = locations_.find({call.file, call.line, call.column});
      if (known == locations_.end()) function_.locations.push_back(call);
      location.inlined_at = known == locations_.end() ? LastLocation() : known->second;
    }
    function_.locations.push_back(location);
    locations_[{location.file, location.line, location.column}] = LastLocation();
  }

  int32_t LastLocation() const { return static_cast<int32_t>(function_.locations.size()) - 1; }

  void ParseStatement() {
    const std::string_view token = lexer_.token();
    if (lexer_.AtName() || token == "@") {
      ParseInstructionOrLabel();
    } else if (token == ".loc") {
      ParseLocation(Lexer(lexer_.TakeLine().substr(token.size())));
    } else if (token == ".file") {
      lexer_.TakeLine();
    } else if (lexer_.Accept("{")) {
      if (scopes_.size() == kMaxScopes) lexer_.Fail("blocks are nested too deeply");
      scopes_.emplace_back();
    } else if (lexer_.Accept("}")) {
      CloseScope();
    } else if (Lexer::IsSpace(token)) {
      ParseDeclaration();
    } else if (token == ".pragma") {
      lexer_.SkipPast(";");
    } else if (!lexer_.Accept(";")) {
      lexer_.Fail("expected an instruction");
    }
  }

  void ParseInstructionOrLabel() {
    Instruction instruction = {.line = lexer_.Line(), .location = LastLocation()};
    if (lexer_.Accept("@")) {
      instruction.guard_negated = lexer_.Accept("!");
      const Operand guard = Resolve(lexer_.TakeName());
      if (guard.kind != Kind::kRegister) lexer_.Fail("a guard is not a register");
      instruction.guard = guard.index;
    }
    instruction.mnemonic = lexer_.TakeName();
    if (lexer_.Accept(":")) return ParseLabel(instruction.mnemonic);
    ParseModifiers(instruction);
    if (lexer_.token() != ";") {
      instruction.operands.reserve(3);
      do {
        instruction.operands.push_back(ParseOperand(0));
      } while (lexer_.Accept(","));
    }
    if (instruction.opcode == "bra" || instruction.opcode == "brx") NoteBranch(instruction);
    lexer_.Expect(";");
    function_.instructions.push_back(std::move(instruction));
  }

  // Most are in the mnemonic's token, but a blank may come before any.
  void ParseModifiers(Instruction& instruction) {
    std::string_view rest = instruction.mnemonic;
    instruction.opcode = rest.substr(0, rest.find('.'));
    for (rest.remove_prefix(instruction.opcode.size()); !rest.empty();) {
      const std::string_view name = rest.substr(1, rest.find('.', 1) - 1);
      instruction.AddModifier(name);
      rest.remove_prefix(1 + name.size());
    }
    while (lexer_.token().starts_with('.')) {
      instruction.AddModifier(lexer_.token().substr(1));
      instruction.mnemonic = {instruction.mnemonic.begin(), lexer_.Take().end()};
    }
  }

  void NoteBranch(Instruction& branch) {
    const bool indexed = branch.opcode == "brx";
    if (branch.operands.size() != (indexed ? 2 : 1) || branch.operands.back().name.empty()) {
      return lexer_.Fail("a branch has no label");
    }
    if (indexed) {
      const auto table = branch_tables_.find(branch.operands.back().name);
      if (table == branch_tables_.end()) return lexer_.Fail("a branch has no table of labels");
      branch.operands.back() = table->second;
    }
    scopes_.back().branches.push_back(function_.instructions.size());
  }

  std::optional<Scope::Name> Find(Scope& scope, std::string_view name) {
    if (const auto known = scope.names.find(name); known != scope.names.end()) return known->second;
    for (size_t split = name.size(); split > 1 && !scope.families.empty();) {
      if (--split; name[split] < '0' || name[split] > '9') break;
      const auto family = scope.families.find(name.substr(0, split));
      if (family == scope.families.end()) continue;
      uint32_t number = UINT32_MAX;
      std::from_chars(name.data() + split, name.data() + name.size(), number);
      if (number >= family->second.count) continue;
      return Scope::Name{Kind::kRegister, AddRegister(scope, name, family->second.type)};
    }
    return std::nullopt;
  }

  Operand Resolve(std::string_view name) {
    const std::string_view stem = name.substr(0, name.find('.'));
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      const std::optional<Scope::Name> found = Find(*scope, stem);
      if (!found) continue;
      if (found->kind == Kind::kRegister)
        name.remove_prefix(std::min(stem.size() + 1, name.size()));
      return {.kind = found->kind, .index = found->index, .name = name};
    }
    return {.kind = Kind::kSymbol, .name = name};
  }

  std::optional<Operand> ParseFloat() {
    const std::string_view token = lexer_.token();
    if (!lexer_.AtNumber() || token.size() < 2) return std::nullopt;
    const char letter = token[1] | 0x20;
    if (const std::optional<uint64_t> bits = lexer_.AcceptFloatBits()) {
      return Operand{.kind = Kind::kFloat,
                     .index = letter == 'f' ? 32u : 64u,
                     .value = static_cast<int64_t>(*bits)};
    }
    if (letter == 'x' || token.find_first_of(".eE") == std::string_view::npos) return std::nullopt;
    std::string text(lexer_.Take());
    if ((text.back() | 0x20) == 'e') {
      text += lexer_.Take();  // The exponent's sign.
      text += lexer_.Take();
    }
    double number = 0;
    std::from_chars(text.data(), text.data() + text.size(), number);
    return Operand{.kind = Kind::kFloat, .index = 64, .value = std::bit_cast<int64_t>(number)};
  }

  Operand ParseGroup(Kind kind, std::string_view closing, int depth) {
    Operand group = {.kind = kind};
    if (kind == Kind::kList && lexer_.Accept(closing)) return group;
    do {
      group.elements.push_back(ParseOperand(depth + 1));
    } while (lexer_.Accept(","));
    lexer_.Expect(closing);
    if (kind == Kind::kAddress && group.elements[0].kind != Kind::kInteger) {
      group.value = std::exchange(group.elements[0].value, 0);
      lexer_.Accept(".unified");
    }
    return group;
  }

  Operand ParseOperand(int depth) {
    if (depth > kMaxOperandDepth) lexer_.Fail("an operand is nested too deeply");
    const bool negated = lexer_.Accept("!");
    if (lexer_.AtName()) {
      Operand operand = Resolve(lexer_.Take());
      operand.negated = negated;
      if (lexer_.token() == "+" || lexer_.token() == "-") operand.value = lexer_.TakeInteger();
      if (depth > 0 && lexer_.Accept("[")) {  // a[3] counts elements, of a size not known here.
        lexer_.Fail("array indexing is not supported");
      }
      if (!lexer_.Accept("|")) return operand;
      return {.kind = Kind::kVector, .elements = {operand, Resolve(lexer_.TakeName())}};
    }
    if (lexer_.Accept("[")) return ParseGroup(Kind::kAddress, "]", depth);
    if (lexer_.Accept("(")) return ParseGroup(Kind::kList, ")", depth);
    if (lexer_.Accept("{")) {
      Operand vector = ParseGroup(Kind::kVector, "}", depth);
      if (lexer_.Accept("|")) vector.elements.push_back(Resolve(lexer_.TakeName()));
      return vector;
    }
    Lexer ahead = lexer_;
    const bool minus = lexer_.Accept("-");
    if (std::optional<Operand> number = ParseFloat()) {
      if (minus) number->value ^= static_cast<int64_t>(uint64_t{1} << (number->index - 1));
      return *number;
    }
    if (minus && !lexer_.AtNumber() && lexer_.AtName()) {  // A video instruction's  -a.
      Operand operand = Resolve(lexer_.Take());
      operand.negated = true;
      return operand;
    }
    lexer_ = std::move(ahead);
    const int64_t value = lexer_.TakeInteger();
    return {.kind = Kind::kInteger, .value = negated ? value == 0 : value};
  }

  Lexer lexer_;
  Function function_;
  std::vector<Scope> scopes_;
  std::unordered_map<std::string_view, Operand> branch_tables_;
  std::map<std::array<uint32_t, 3>, int32_t> locations_;  // The latest at each place.
};

}  // namespace

Result<Function> Module::Parse(std::string_view function) const {
  const auto found = functions_.find(function);
  if (found == functions_.end()) {
    return Error{"the PTX has no function " + std::string(function)};
  }
  return FunctionParser(found->second).Parse();
}

}  // namespace racecheck::ptx
