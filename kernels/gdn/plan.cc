#include <algorithm>

#include "kernels/gdn/gdn.h"

namespace racecheck::kernels {
namespace {

gdn::Request RequestFor(const GdnShape& shape, gdn::Phase phase) {
  return {.phase = phase,
          .state_size = std::max(shape.key_size, shape.value_size),
          .value_heads = shape.value_heads,
          .key_heads = shape.key_heads,
          .channels = shape.channels(),
          .taps = shape.taps,
          .flags = phase == gdn::Phase::kConv ? gdn::kStripMode : 0};
}

gdn::BankAddress AddressOf(int state) { return {.address = static_cast<uint32_t>(state + 1)}; }

std::vector<GdnOperands> Cut(gdn::Request request, const GdnRun& run, const Matrix& in,
                             const Matrix& states, const Matrix& out) {
  const int64_t most = request.phase == gdn::Phase::kConv
                           ? gdn::kMaxRows
                           : gdn::MaxDeltaRows(request.state_size, request.value_heads);
  if (!run.destinations.empty()) request.flags |= gdn::kSeparateState;
  request.state = AddressOf(run.state);
  std::vector<GdnOperands> requests;
  for (int64_t done = 0; done < run.rows; done += request.rows) {
    request.first_row = (run.first_row + done) % gdn::kTileSide;
    request.rows = std::min({most, run.rows - done, gdn::kTileSide - request.first_row});
    std::vector<gdn::BankAddress> destinations;
    if (!run.destinations.empty()) {
      for (const int state : run.destinations.subspan(done, request.rows)) {
        destinations.push_back(AddressOf(state));
      }
    }
    const int64_t tile = run.first_row + done - request.first_row;
    const int64_t height = std::min(gdn::kTileSide, in.rows - tile);
    requests.push_back({gdn::Encode(request, destinations), in.Rows(tile, height),
                        out.Rows(tile, height), states, run.position + done});
    if (!destinations.empty()) request.state = destinations.back();
  }
  return requests;
}

}  // namespace

std::string_view GdnRefusal(const GdnShape& shape) {
  // With one row, CONV is held to all of DELTA's rules.
  return gdn::Refusal(RequestFor(shape, gdn::Phase::kConv), gdn::Addressing::kLinear);
}

std::vector<GdnConv> PlanGdnConv(const GdnShape& shape, const GdnRun& run, const Matrix& in,
                                 const Matrix& taps, const Matrix& windows, const Matrix& out) {
  std::vector<GdnConv> launches;
  for (const GdnOperands& part : Cut(RequestFor(shape, gdn::Phase::kConv), run, in, windows, out)) {
    launches.push_back({part, taps});
  }
  return launches;
}

std::vector<GdnDelta> PlanGdnDelta(const GdnShape& shape, const GdnRun& run, const Matrix& in,
                                   const Matrix& gates, const Matrix& states, const Matrix& out) {
  std::vector<GdnDelta> launches;
  for (const GdnOperands& part : Cut(RequestFor(shape, gdn::Phase::kDelta), run, in, states, out)) {
    const int64_t first = run.first_row + part.position - run.position;
    launches.push_back(
        {part, gates.Rows(first, gdn::Decoded(part.request).rows()), shape.key_size});
  }
  return launches;
}

}  // namespace racecheck::kernels
