#include "runtime/batch.h"

#include <algorithm>

#include "common/status.h"

namespace racecheck::runtime {

absl::Status CheckVocabulary(std::span<const int32_t> tokens, int64_t vocabulary) {
  if (tokens.empty()) return InvalidInput("there are no tokens to feed");
  for (const int32_t token : tokens) {
    if (token < 0 || token >= vocabulary) {
      return InvalidInput("token ", token, " is outside the model's vocabulary of ", vocabulary);
    }
  }
  return absl::OkStatus();
}

absl::Status Batch::Check(std::span<const Input> inputs) const {
  if (inputs.empty()) return InvalidInput("there are no tokens to feed");
  std::vector<bool> seen(requests_.size());
  for (const Input& input : inputs) {
    if (input.request < 0 || input.request >= options_.requests || seen[input.request]) {
      return InvalidInput("request ", input.request, " is unknown or given twice");
    }
    seen[input.request] = true;
    if (requests_[input.request].position + std::ssize(input.tokens) > options_.context) {
      return InvalidInput("the sequence outgrew its ", options_.context, " positions");
    }
    if (input.logit_rows() > options_.speculate + 1) {
      return InvalidInput("there is room for only ", options_.speculate, " drafts");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Step>> Batch::Advance(std::span<const Input> inputs,
                                                 int64_t first_token) {
  RETURN_IF_ERROR(Check(inputs));
  std::vector<Step> steps = {{.number = steps_++, .first_token = first_token}};
  for (const Input& input : inputs) {
    requests_[input.request].drafts = input.logit_rows() - 1;
    for (int64_t left = std::ssize(input.tokens); left > 0;) {
      if (const Step& full = steps.back(); full.rows == options_.step_rows()) {
        steps.push_back({.number = steps_++,
                         .first_token = full.first_token + full.rows,
                         .first_logit = full.first_logit + full.logit_rows});
      }
      const int64_t rows = std::min(left, options_.step_rows() - steps.back().rows);
      left -= rows;
      Append(input, rows, left == 0, steps.back());
    }
  }
  return steps;
}

void Batch::Append(const Input& input, int64_t rows, bool last, Step& step) {
  Request& request = requests_[input.request];
  Segment segment{.request = input.request,
                  .first_row = step.rows,
                  .rows = rows,
                  .position = request.position,
                  .logit_rows = last ? 1 : 0,
                  .state = request.state};
  if (request.drafts > 0) {
    segment.logit_rows = rows;
    for (int64_t row = 0; row < rows; ++row) {
      request.state = (request.state + 1) % options_.gdn_states();
      segment.destinations.push_back(request.state);
    }
    if (options_.fault == Fault::kGdnRowsShareState && rows > 1) {
      segment.destinations[0] = segment.destinations[1];
    }
  }
  const uint64_t id =
      options_.request_ids.empty() ? input.request + 1 : options_.request_ids[input.request];
  for (int64_t row = 0; row < rows; ++row) {
    step.tokens.push_back({id, static_cast<uint64_t>(request.position + row)});
    if (row >= rows - segment.logit_rows) step.logit_tokens.push_back(step.tokens.back());
  }
  request.position += rows;
  step.rows += rows;
  step.logit_rows += segment.logit_rows;
  step.decodes = step.decodes && input.tokens.size() == 1 && segment.position > 0;
  step.segments.push_back(std::move(segment));
}

absl::Status Batch::Reject(int request, int64_t drafts) {
  if (request < 0 || request >= options_.requests || drafts < 0 ||
      drafts > requests_[request].drafts) {
    return InvalidInput("request ", request, " has no ", drafts, " drafts to take back");
  }
  Request& own = requests_[request];
  // The mistake is to count the accepted drafts and forget the token before them.
  const int64_t back = drafts + (options_.fault == Fault::kWrongRowState && own.drafts > 0 ? 1 : 0);
  own.state = static_cast<int>((own.state + options_.gdn_states() - back) % options_.gdn_states());
  own.position -= drafts;
  own.drafts = 0;
  return absl::OkStatus();
}

}  // namespace racecheck::runtime
