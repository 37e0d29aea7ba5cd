#include "capture/lower/frameworks/layers.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace racecheck::lower {
namespace {

using log::Type;
using Layer = LayerStack::Layer;

constexpr uint32_t kMostLayers = 1 << 16;

struct ParameterPath {
  std::string_view stack;
  uint32_t layer = 0;
  std::string_view inside;
};

// It takes the outermost list of layers. One that holds bare modules, as in "layers.0.weight", is
// none, since it can have gaps for its activations.
std::optional<ParameterPath> Parse(std::string_view path) {
  constexpr std::string_view kLists[] = {"block.", "blocks.", "h.", "layer.", "layers."};
  for (std::string_view rest = path; rest.find('.') != rest.npos;) {
    const std::string_view word = rest.substr(0, rest.find('.') + 1);
    rest.remove_prefix(word.size());
    if (std::ranges::count(kLists, word) == 0) continue;
    ParameterPath parsed = {.stack = path.substr(0, path.size() - rest.size() - 1)};
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), parsed.layer);
    parsed.inside = {end, rest.end()};
    if (error != std::errc() || !parsed.inside.starts_with('.')) continue;
    if (parsed.layer >= kMostLayers || parsed.inside.rfind('.') == 0) return std::nullopt;
    return parsed;
  }
  return std::nullopt;
}

bool IsNamedAgain(const LayerStack& stack, uint32_t layer) {
  const LayerStack* next = stack.successor.get();
  while (next != nullptr && !next->layers.contains(layer)) next = next->successor.get();
  return next != nullptr;
}

// A process with gaps has offloaded those layers, or takes turns with another process.
bool IsPlain(const LayerStack& stack) {
  const uint32_t span = stack.layers.rbegin()->first - stack.layers.begin()->first + 1;
  if (span != stack.layers.size()) return false;
  size_t turns = 0;
  for (const auto& [number, layer] : stack.layers) {
    if (layer.devices.size() != 1 || (layer.turn && *layer.turn != turns++)) return false;
    // It may have been moved or cast, and have run under its new parameters.
    if (!layer.turn && IsNamedAgain(stack, number)) return false;
    // A layer of a kind of its own, such as one that attends to images, may be for other inputs.
    const auto is_like_it_and_ran = [&parameters = layer.parameters](const auto& other) {
      return other.second.turn && other.second.parameters == parameters;
    };
    if (std::ranges::none_of(stack.layers, is_like_it_and_ran)) return false;
  }
  return true;
}

// Those that hold the same layers are replicas or shards, and share a stage.
using DevicesByLayers = std::map<std::pair<uint32_t, uint32_t>, std::set<uint32_t>>;

void AddStages(const LayerStack& stack, DevicesByLayers& stages) {
  for (auto next = stack.layers.begin(); next != stack.layers.end();) {
    const auto& [begin, first] = *next;
    uint32_t end = begin;
    for (; next != stack.layers.end() && next->second.devices == first.devices; ++next) ++end;
    stages[{begin, end}].insert(*first.devices.begin());
  }
}

bool IsPointToPoint(const log::Record& record) {
  if (record.header.type != Type::kCollective) return false;
  const log::Collective::Kind kind = record.As<log::Collective>().kind;
  return kind == log::Collective::kSend || kind == log::Collective::kReceive;
}

}  // namespace

std::optional<capture::LayerPlan> JobLayers::Plan() const {
  capture::LayerPlan plan = {.inferred = true};
  DevicesByLayers stages;
  std::set<uint32_t> run;
  for (const Part& part : parts) {
    if (part.model == nullptr) continue;
    if (!IsPlain(*part.model) || (!stages.empty() && plan.source != part.model->path)) return {};
    plan.source = part.model->path;
    plan.layer_count = std::max(plan.layer_count, part.model->layers.rbegin()->first + 1);
    AddStages(*part.model, stages);
    for (const auto& [number, layer] : part.model->layers) {
      if (layer.turn) run.insert(number);
    }
  }
  // Otherwise the program may have used only a part of the model on purpose.
  const bool has_run_through = run.contains(0) && run.contains(plan.layer_count - 1);
  if (has_own_labels || stages.size() < 2 || !has_run_through) return {};
  for (const Part& part : parts) {
    // A rank's wait for its input counts only if it goes through NCCL, and ends in eager work.
    const bool is_stage = part.model != nullptr && part.model->layers.size() != plan.layer_count;
    if (is_stage && (!part.sends_or_receives || part.uses_graphs)) return {};
  }
  for (const auto& [layers, devices] : stages) {
    // Each rank numbers its layers from 0, or has a model of its own.
    if (layers.first == 0 && !plan.stages.empty()) return {};
    plan.stages.push_back(
        {.devices = {devices.begin(), devices.end()}, .begin = layers.first, .end = layers.second});
  }
  return plan;
}

void Layers::AddParameter(BufferId buffer, std::string_view path) {
  const std::optional<ParameterPath> parsed = Parse(path);
  const std::optional<uint32_t> device = out_.buffer(buffer).device;
  if (!parsed || !device) return;
  // A model is named again whenever it is set to train or evaluate.
  const auto known = places_.find(buffer);
  if (known != places_.end() && known->second.stack == part_.model) return;
  std::shared_ptr<LayerStack>& stack = latest_[parsed->stack];
  // The same path again is that of another model, or of this one after a move.
  const bool is_repeated = stack != nullptr && stack->layers.contains(parsed->layer) &&
                           stack->layers[parsed->layer].parameters.contains(parsed->inside);
  if (stack == nullptr || is_repeated) {
    const auto next = std::make_shared<LayerStack>(LayerStack{.path = parsed->stack});
    if (stack != nullptr) stack->successor = next;
    stack = next;
  }
  Layer& layer = stack->layers[parsed->layer];
  layer.parameters.insert(parsed->inside);
  layer.devices.insert(*device);
  most_parameters_ = std::max(most_parameters_, ++stack->parameter_count);
  places_[buffer] = {stack, parsed->layer};
}

const Layers::Place* Layers::PlaceOf(const Op& op) const {
  const Place* found = nullptr;
  for (const Access& access : op.accesses) {
    const auto entry = places_.find(access.buffer);
    if (entry == places_.end() || access.approximate) continue;
    const Place& place = entry->second;
    const bool is_model =
        part_.model ? place.stack == part_.model : place.stack->parameter_count == most_parameters_;
    if (!is_model) continue;
    // An optimizer changes parameters, and may take many layers at once.
    if (access.mode != Mode::kRead || (found != nullptr && found->layer != place.layer)) {
      return nullptr;
    }
    found = &place;
  }
  return found;
}

void Layers::Label(const Work& work, Task& task) {
  job_.has_own_labels |= work.labels.layer || work.labels.step;
  if (std::ranges::any_of(work.records, IsPointToPoint)) {
    part_.sends_or_receives = true;
  }
  // Loading a model also reads its parameters, but multiplies no matrices.
  const bool is_product = work.type() == Type::kLibraryCall;
  if (job_.has_own_labels || !(is_product || (part_.model && work.type() == Type::kLaunch))) return;
  Op& op = task.ops.front();
  const Place* place = PlaceOf(op);
  if (place == nullptr) return;
  if (!part_.model) part_.model = place->stack;
  op.labels.layer = place->layer;
  if (!is_product) return;
  // A graph's ops take their step from its launch, which has none.
  if (TargetOf(work.records.front()).node != 0) {
    part_.uses_graphs = true;
    return;
  }
  if (std::exchange(last_run_, place->layer) == place->layer) return;
  std::optional<size_t>& turn = part_.model->layers[place->layer].turn;
  if (!turn) turn = part_.model->layers_run++;
  task.ops.push_back({.site = op.site, .labels = {.step = 0, .layer = place->layer}});
}

}  // namespace racecheck::lower
