#include "runtime/text/byte_pairs.h"

#include <utf8proc.h>

#include <array>
#include <functional>
#include <optional>
#include <queue>

#include "absl/strings/str_split.h"
#include "common/status.h"

namespace racecheck::runtime {
namespace {

// A vocabulary spells a visible Latin-1 byte as itself, and the others, in order, from U+0100.
constexpr int kAlphabetEnd = 256 + 68;
constexpr std::array<int, kAlphabetEnd> kByteOfCharacter = [] {
  std::array<int, kAlphabetEnd> bytes{};
  int spare = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[byte] = visible ? byte : -1;
    if (!visible) bytes[spare++] = byte;
  }
  return bytes;
}();

// Nothing if the spelling leaves the alphabet, as that of an added token may.
std::optional<std::string> BytesOf(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    int32_t character = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(spelling.data()),
                                       std::ssize(spelling), &character);
    if (size <= 0 || character >= kAlphabetEnd || kByteOfCharacter[character] < 0) return {};
    bytes.push_back(static_cast<char>(kByteOfCharacter[character]));
    spelling.remove_prefix(size);
  }
  return bytes;
}

}  // namespace

absl::StatusOr<int32_t> ParseTokenId(const Json& id) {
  const int64_t value = id.Int().value_or(-1);
  if (value < 0 || value > INT32_MAX) return InvalidInput("a token id is missing or out of range");
  return static_cast<int32_t>(value);
}

absl::StatusOr<BytePairs> BytePairs::Parse(const Json& model) {
  if (model["type"].String().value_or("BPE") != "BPE" || model["byte_fallback"].IsTrue() ||
      !model["continuing_subword_prefix"].Text().empty() ||
      !model["end_of_word_suffix"].Text().empty()) {
    return InvalidInput("only byte-level BPE is supported, not SentencePiece or WordPiece");
  }
  BytePairs pairs;
  pairs.prefer_whole_piece_ = model["ignore_merges"].IsTrue();
  for (const auto& [spelling, value] : model["vocab"].Members()) {
    ASSIGN_OR_RETURN(const int32_t id, ParseTokenId(value));
    if (std::optional<std::string> bytes = BytesOf(spelling)) pairs.ids_[*std::move(bytes)] = id;
  }
  if (pairs.ids_.empty()) return InvalidInput("model.vocab is missing or empty");
  int32_t rank = 0;
  for (const Json& merge : model["merges"].Items()) {
    RETURN_IF_ERROR(pairs.AddMerge(merge, rank++));
  }
  return pairs;
}

BytePairs BytePairs::PlainBytes() {
  BytePairs pairs;
  for (int byte = 0; byte < 256; ++byte) pairs.ids_[std::string(1, static_cast<char>(byte))] = byte;
  return pairs;
}

absl::Status BytePairs::AddMerge(const Json& merge, int32_t rank) {
  // Older files write "a b", and newer ones ["a", "b"].
  std::vector<std::string> halves = absl::StrSplit(merge.Text(), ' ', absl::SkipEmpty());
  for (const Json& half : merge.Items()) halves.push_back(half.Text());
  if (halves.size() != 2) return InvalidInput("merge ", rank, " is not a pair");
  const auto left = ids_.find(BytesOf(halves[0]).value_or(""));
  const auto right = ids_.find(BytesOf(halves[1]).value_or(""));
  const auto joined = ids_.find(BytesOf(halves[0] + halves[1]).value_or(""));
  if (left == ids_.end() || right == ids_.end() || joined == ids_.end()) {
    return InvalidInput("merge ", rank, " names a token that the vocabulary lacks");
  }
  merges_[{left->second, right->second}] = {rank, joined->second};
  return absl::OkStatus();
}

absl::Status BytePairs::Encode(std::string_view piece, std::vector<int32_t>& tokens) const {
  if (prefer_whole_piece_) {
    if (const auto whole = ids_.find(std::string(piece)); whole != ids_.end()) {
      tokens.push_back(whole->second);
      return absl::OkStatus();
    }
  }
  std::vector<int32_t> symbols;
  for (const char byte : piece) {
    const auto found = ids_.find(std::string(1, byte));
    if (found == ids_.end()) {
      return InvalidInput("the vocabulary has no token for byte 0x",
                          absl::Hex(static_cast<uint8_t>(byte), absl::kZeroPad2));
    }
    symbols.push_back(found->second);
  }
  MergeAll(symbols);
  tokens.insert(tokens.end(), symbols.begin(), symbols.end());
  return absl::OkStatus();
}

void BytePairs::MergeAll(std::vector<int32_t>& symbols) const {
  constexpr int32_t kAbsorbed = -1;
  const int count = static_cast<int>(symbols.size());
  std::vector<int> previous(count);
  std::vector<int> next(count);
  const auto merge_at = [&](int left) -> const Merge* {
    if (left < 0 || next[left] == count) return nullptr;
    const auto found = merges_.find({symbols[left], symbols[next[left]]});
    return found == merges_.end() ? nullptr : &found->second;
  };
  using Candidate = std::pair<int32_t, int>;  // A rank, and where its pair started.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
  const auto offer = [&](int left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };
  for (int i = 0; i < count; ++i) {
    previous[i] = i - 1;
    next[i] = i + 1;
    offer(i);
  }
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // An earlier merge changed this pair.
    symbols[left] = merge->result;
    symbols[next[left]] = kAbsorbed;
    next[left] = next[next[left]];
    if (next[left] < count) previous[next[left]] = left;
    offer(previous[left]);
    offer(left);
  }
  std::erase(symbols, kAbsorbed);
}

}  // namespace racecheck::runtime
