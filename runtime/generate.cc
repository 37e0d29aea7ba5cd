#include "runtime/generate.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "common/status.h"
#include "kernels/numeric.h"

namespace racecheck::runtime {
namespace {

constexpr int64_t kLongestNgram = 3;

struct Sequence {
  int request = 0;
  Tokens text;
  int64_t left = 0;  // Tokens still to generate.
  Tokens input;      // The prompt; later the last token, and then the drafts.
  int64_t drafts = 0;
};

int32_t Likeliest(std::span<const float> scores) {
  // Finding the value first spares each comparison a load that waits for the one before.
  const auto best = std::ranges::find(scores, std::ranges::max(scores));
  return best == scores.end() ? 0 : static_cast<int32_t>(best - scores.begin());
}

// Takes a token from each row of logits for as long as the drafts agree. Returns how many did.
int64_t TakeTokens(Sequence& sequence, std::span<const float> logits,
                   std::span<const int32_t> stop_tokens, uint64_t& digest) {
  const size_t vocabulary = logits.size() / (sequence.drafts + 1);
  for (int64_t row = 0;; ++row) {
    const std::span<const float> scores = logits.subspan(row * vocabulary, vocabulary);
    digest = XXH64(scores.data(), scores.size_bytes(), digest);
    const int32_t token = Likeliest(scores);
    if (std::ranges::count(stop_tokens, token) > 0) {
      sequence.left = 0;
      return row;
    }
    sequence.text.push_back(token);
    --sequence.left;
    if (row == sequence.drafts || token != sequence.input[row + 1]) return row;
  }
}

void PrepareInput(Sequence& sequence, const RunOptions& options) {
  // A pass gives one token more than it has drafts.
  const int64_t room = std::min<int64_t>(options.speculate, sequence.left - 1);
  sequence.input = Draft(sequence.text, room);
  if (sequence.input.empty() && room > 0 && NeedsOf(options.fault).drafts) {
    sequence.input.push_back(sequence.text.back());
  }
  sequence.drafts = std::ssize(sequence.input);
  sequence.input.insert(sequence.input.begin(), sequence.text.back());
}

}  // namespace

Tokens Draft(std::span<const int32_t> text, int64_t count) {
  if (count <= 0) return {};
  for (int64_t length = std::min(kLongestNgram, std::ssize(text) - 1); length > 0; --length) {
    const auto match = std::ranges::find_end(text.first(text.size() - 1), text.last(length));
    if (match.empty()) continue;
    // Past the end of the text, the same stretch repeats.
    const std::span<const int32_t> after(match.end(), text.end());
    Tokens draft(count);
    for (size_t i = 0; i < draft.size(); ++i) draft[i] = after[i % after.size()];
    return draft;
  }
  return {};
}

absl::StatusOr<std::vector<Generated>> Generate(
    Engine& engine, std::span<const Tokens> prompts, int count,
    std::span<const int32_t> stop_tokens,
    const std::function<void(int request, int32_t token)>& emit) {
  std::vector<Generated> results(prompts.size());
  std::vector<Sequence> running;
  for (int request = 0; request < std::ssize(prompts) && count > 0; ++request) {
    running.push_back({request, prompts[request], count, prompts[request]});
  }
  while (!running.empty()) {
    std::vector<Input> inputs;
    inputs.reserve(running.size());
    for (const Sequence& sequence : running) {
      inputs.push_back({sequence.request, sequence.input, sequence.drafts > 0});
    }
    ASSIGN_OR_RETURN(const std::vector<Logits> logits, engine.Feed(inputs));
    for (size_t i = 0; i < running.size(); ++i) {
      Sequence& sequence = running[i];
      // A fault may compute anything, and its run must go on to leave a whole trace.
      if (engine.options().fault == Fault::kNone && !kernels::AllFinite(logits[i])) {
        return absl::OutOfRangeError("the model's logits are NaN or infinite");
      }
      Generated& result = results[sequence.request];
      const size_t known = sequence.text.size();
      const int64_t accepted = TakeTokens(sequence, logits[i], stop_tokens, result.digest);
      for (const int32_t token : std::span(sequence.text).subspan(known)) {
        emit(sequence.request, token);
      }
      result.drafted += sequence.drafts;
      result.accepted += accepted;
      RETURN_IF_ERROR(engine.Reject(sequence.request, sequence.drafts - accepted));
      PrepareInput(sequence, engine.options());
    }
    std::erase_if(running, [](const Sequence& sequence) { return sequence.left == 0; });
  }
  return results;
}

}  // namespace racecheck::runtime
