#include "runtime/text/tokenizer.h"

#include <utf8proc.h>

#include <cstdlib>

#include "common/status.h"
#include "runtime/text/byte_pairs.h"
#include "runtime/text/splitter.h"

namespace racecheck::runtime {
namespace {

// What "use_regex" stands for in a ByteLevel step.
constexpr const char* kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// A stage of the pipeline is null, one step, or a Sequence with its steps under `list`.
std::vector<Json> Steps(const Json& stage, std::string_view list) {
  if (stage.is_null()) return {};
  return stage["type"].Text() == "Sequence" ? stage[list].Items() : std::vector{stage};
}

// The pattern that a pre-tokenizer isolates; empty if it splits nothing.
absl::StatusOr<std::string> SplitPattern(const Json& step) {
  const std::string type = step["type"].Text();
  if (type == "Digits") return step["individual_digits"].IsTrue() ? R"(\p{N})" : R"(\p{N}+)";
  if (type == "ByteLevel" && !step["add_prefix_space"].IsTrue()) {
    return step["use_regex"].Bool().value_or(true) ? kGpt2Pattern : "";
  }
  if (type == "Split" && step["behavior"].Text() == "Isolated" && !step["invert"].IsTrue() &&
      !step["pattern"]["Regex"].is_null()) {
    return step["pattern"]["Regex"].Text();
  }
  return InvalidInput("pre-tokenizer '", type, "' is not supported, or not with these options");
}

// Checks the encoding, and applies `options`.
absl::StatusOr<std::string> MapUtf8(std::string_view text, int options) {
  if (text.empty()) return "";
  uint8_t* mapped = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                                 &mapped, static_cast<utf8proc_option_t>(options));
  if (size < 0) return InvalidInput("the text is not valid UTF-8");
  const std::unique_ptr<uint8_t, decltype(&std::free)> owner(mapped, std::free);
  return std::string(reinterpret_cast<const char*>(mapped), size);
}

}  // namespace

struct Tokenizer::Tables {
  struct AddedToken {
    std::string text;
    int32_t id;
  };

  explicit Tables(BytePairs byte_pairs) : pairs(std::move(byte_pairs)) {
    for (const auto& [bytes, id] : pairs.ids()) bytes_by_id[id] = bytes;
  }

  absl::Status ParseAddedTokens(const Json& list) {
    for (const Json& token : list.Items()) {
      ASSIGN_OR_RETURN(const int32_t id, ParseTokenId(token["id"]));
      const std::string text = token["content"].Text();
      if (text.empty() || token["lstrip"].IsTrue() || token["rstrip"].IsTrue() ||
          token["single_word"].IsTrue()) {
        return InvalidInput("added token ", id, " is empty or uses lstrip, rstrip or single_word");
      }
      added.push_back({text, id});
      bytes_by_id[id] = text;
    }
    return absl::OkStatus();
  }

  absl::Status ParseNormalizer(const Json& stage) {
    for (const Json& step : Steps(stage, "normalizers")) {
      const std::string type = step["type"].Text();
      if (type != "NFC") return InvalidInput("normalizer '", type, "' is not supported");
      utf8_options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    }
    return absl::OkStatus();
  }

  absl::Status ParsePreTokenizer(const Json& stage) {
    const std::vector<Json> steps = Steps(stage, "pretokenizers");
    if (steps.empty() || steps.back()["type"].Text() != "ByteLevel") {
      return InvalidInput(
          "only byte-level BPE is supported: the last pre-tokenizer must be ByteLevel");
    }
    for (const Json& step : steps) {
      ASSIGN_OR_RETURN(const std::string pattern, SplitPattern(step));
      if (pattern.empty()) continue;
      ASSIGN_OR_RETURN(splitters.emplace_back(), Splitter::Compile(pattern));
    }
    return absl::OkStatus();
  }

  absl::Status ParsePostProcessor(const Json& stage) {
    for (const Json& step : Steps(stage, "processors")) {
      const std::string type = step["type"].Text();
      if (type == "ByteLevel") continue;  // It adjusts offsets only.
      std::vector<Json> parts = step["single"].Items();
      if (type != "TemplateProcessing" || parts.empty() || parts.back()["Sequence"].is_null()) {
        return InvalidInput("post-processor '", type,
                            "' does more than put tokens before the text");
      }
      parts.pop_back();
      for (const Json& part : parts) {
        const Json token = step["special_tokens"][part["SpecialToken"]["id"].Text()];
        for (const Json& id : token["ids"].Items()) {
          ASSIGN_OR_RETURN(prefix.emplace_back(), ParseTokenId(id));
        }
      }
    }
    return absl::OkStatus();
  }

  const AddedToken* LongestAddedTokenAt(std::string_view text) const {
    const AddedToken* longest = nullptr;
    for (const AddedToken& token : added) {
      if (!text.starts_with(token.text)) continue;
      if (longest == nullptr || token.text.size() > longest->text.size()) longest = &token;
    }
    return longest;
  }

  absl::Status EncodeOrdinary(std::string_view text, std::vector<int32_t>& tokens) const {
    ASSIGN_OR_RETURN(const std::string normal, MapUtf8(text, utf8_options));
    std::vector<std::string_view> pieces = {normal};
    for (const Splitter& splitter : splitters) {
      for (const std::string_view piece : std::exchange(pieces, {})) splitter.Split(piece, pieces);
    }
    for (const std::string_view piece : pieces) RETURN_IF_ERROR(pairs.Encode(piece, tokens));
    return absl::OkStatus();
  }

  BytePairs pairs;
  absl::flat_hash_map<int32_t, std::string> bytes_by_id;
  std::vector<AddedToken> added;
  int utf8_options = 0;
  std::vector<Splitter> splitters;
  std::vector<int32_t> prefix;
};

absl::StatusOr<Tokenizer> Tokenizer::Parse(const Json& file) {
  ASSIGN_OR_RETURN(BytePairs pairs, BytePairs::Parse(file["model"]));
  auto tables = std::make_shared<Tables>(std::move(pairs));
  RETURN_IF_ERROR(tables->ParseAddedTokens(file["added_tokens"]));
  RETURN_IF_ERROR(tables->ParseNormalizer(file["normalizer"]));
  RETURN_IF_ERROR(tables->ParsePreTokenizer(file["pre_tokenizer"]));
  RETURN_IF_ERROR(tables->ParsePostProcessor(file["post_processor"]));
  Tokenizer tokenizer;
  tokenizer.tables_ = std::move(tables);
  return tokenizer;
}

Tokenizer Tokenizer::PlainBytes() {
  Tokenizer tokenizer;
  tokenizer.tables_ = std::make_shared<Tables>(BytePairs::PlainBytes());
  return tokenizer;
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text) const {
  std::vector<int32_t> tokens;
  size_t ordinary = 0;  // How much of `text` holds no start of an added token.
  while (ordinary < text.size()) {
    const Tables::AddedToken* added = tables_->LongestAddedTokenAt(text.substr(ordinary));
    if (added == nullptr) {
      ++ordinary;
      continue;
    }
    RETURN_IF_ERROR(tables_->EncodeOrdinary(text.substr(0, ordinary), tokens));
    tokens.push_back(added->id);
    text.remove_prefix(std::exchange(ordinary, 0) + added->text.size());
  }
  RETURN_IF_ERROR(tables_->EncodeOrdinary(text, tokens));
  return tokens;
}

const std::vector<int32_t>& Tokenizer::prefix() const { return tables_->prefix; }

std::string_view Tokenizer::Decode(int32_t token) const {
  const auto found = tables_->bytes_by_id.find(token);
  return found == tables_->bytes_by_id.end() ? std::string_view() : found->second;
}

std::optional<int32_t> Tokenizer::FindAddedToken(std::string_view text) const {
  const Tables::AddedToken* added = tables_->LongestAddedTokenAt(text);
  if (added == nullptr || added->text != text) return std::nullopt;
  return added->id;
}

}  // namespace racecheck::runtime
