#include "capture/lower/frameworks/layers.h"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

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

// The layer with the same path in a later stack, or null.
const Layer* NamedAgain(const LayerStack& stack, uint32_t layer) {
  const LayerStack* next = stack.successor.get();
  while (next != nullptr && !next->layers.contains(layer)) next = next->successor.get();
  return next == nullptr ? nullptr : &next->layers.at(layer);
}

// Whether some of it may have run on other devices than its own parameters are on.
bool MayHaveMoved(const LayerStack& stack) {
  return stack.is_split_late || std::ranges::any_of(stack.layers, [&](const auto& entry) {
           const Layer* later = entry.second.turn ? nullptr : NamedAgain(stack, entry.first);
           return later != nullptr && later->Devices() != entry.second.Devices();
         });
}

// This and the next return why there can be no plan, or null.
const char* ObstacleIn(const LayerStack& stack) {
  constexpr const char* kMoved =
      "some were moved or cast late, or another model has the same paths";
  if (stack.is_split_late) return kMoved;
  if (stack.shares_parameters) return "some share parameters";
  const uint32_t span = stack.layers.rbegin()->first - stack.layers.begin()->first + 1;
  if (span != stack.layers.size()) return "those of one process have a gap, as with offloading";
  size_t turns = 0;
  for (const auto& [number, layer] : stack.layers) {
    if (layer.Devices().size() != 1) return "one lies on several devices of a process";
    if (layer.turn && *layer.turn != turns++) return "they first ran out of order";
    // It may have run under its new parameters.
    if (!layer.turn && NamedAgain(stack, number) != nullptr) return kMoved;
    // A layer of a kind of its own, such as one that attends to images, may be for other inputs.
    const auto is_like_it_and_ran = [&own = layer.parameters](const auto& other) {
      return other.second.turn &&
             std::ranges::equal(std::views::keys(other.second.parameters), std::views::keys(own));
    };
    if (std::ranges::none_of(stack.layers, is_like_it_and_ran)) {
      return "one that did not run has other parameters than those that did";
    }
  }
  return nullptr;
}

const char* ObstacleTo(const capture::LayerPlan& plan, const JobLayers& job) {
  if (job.has_own_labels) return "the program has its own plan, steps or layers";
  std::set<uint32_t> run;
  for (const JobLayers::Part& part : job.parts) {
    if (part.model == nullptr) continue;
    if (part.model->path != plan.source) return "the processes ran different models";
    if (const char* obstacle = ObstacleIn(*part.model)) return obstacle;
    for (const auto& [number, layer] : part.model->layers) {
      if (layer.turn) run.insert(number);
    }
    // A rank's wait for its input counts only if it goes through NCCL, and ends in eager work.
    if (part.model->layers.size() == plan.layer_count) continue;
    if (!part.sends_or_receives) return "their ranks do not send and receive through NCCL";
    if (part.uses_graphs) return "their ranks use CUDA graphs";
  }
  // The program may have used only a part of the model on purpose.
  if (!run.contains(0) || !run.contains(plan.layer_count - 1)) {
    return "the first or the last did not multiply a matrix with cuBLAS";
  }
  if (plan.stages.size() > 1 && plan.stages[1].begin == 0) {
    return "several ranks number their layers from 0";
  }
  return nullptr;
}

// Those that hold the same layers are replicas or shards, and share a stage.
using DevicesByLayers = std::map<std::pair<uint32_t, uint32_t>, std::set<uint32_t>>;

void AddStages(const LayerStack& stack, DevicesByLayers& stages) {
  for (auto next = stack.layers.begin(); next != stack.layers.end();) {
    const auto& [begin, first] = *next;
    const std::set<uint32_t> devices = first.Devices();
    uint32_t end = begin;
    for (; next != stack.layers.end() && next->second.Devices() == devices; ++next) ++end;
    stages[{begin, end}].insert(*devices.begin());
  }
}

bool IsPointToPoint(const log::Record& record) {
  if (record.header.type != Type::kCollective) return false;
  const log::Collective::Kind kind = record.As<log::Collective>().kind;
  return kind == log::Collective::kSend || kind == log::Collective::kReceive;
}

}  // namespace

std::set<uint32_t> Layer::Devices() const {
  const auto devices = std::views::values(parameters);
  return {devices.begin(), devices.end()};
}

void JobLayers::StatePlan(bool has_window, TraceOut& out, Remarks& remarks) const {
  capture::LayerPlan plan = {.inferred = true};
  DevicesByLayers stages;
  std::string_view split_path;
  for (const Part& part : parts) {
    if (part.model == nullptr) {
      if (split_path.empty()) split_path = part.split_path;
      continue;
    }
    plan.source = part.model->path;
    plan.layer_count = std::max(plan.layer_count, part.model->layers.rbegin()->first + 1);
    AddStages(*part.model, stages);
    if (stages.size() > 1 || MayHaveMoved(*part.model)) split_path = part.model->path;
  }
  if (split_path.empty()) return;
  for (const auto& [layers, devices] : stages) {
    plan.stages.push_back(
        {.devices = {devices.begin(), devices.end()}, .begin = layers.first, .end = layers.second});
  }
  // Outside a window, work reads no parameters.
  const char* obstacle = has_window ? "the run has a profiler's window" : ObstacleTo(plan, *this);
  if (obstacle == nullptr && stages.size() < 2) obstacle = "the processes ran different models";
  if (obstacle == nullptr) return out.AddPlan(plan);
  remarks.Note(absl::StrCat("the split and the order of the layers in `", std::string(split_path),
                            "` were not checked, since ", obstacle));
}

std::shared_ptr<LayerStack> Layers::StackFor(std::string_view path, uint32_t device) {
  const ParameterPath parsed = *Parse(path);
  std::shared_ptr<LayerStack>& stack = latest_[parsed.stack];
  // A move drops the old parameter before it names the new one.
  if (const auto vacated = vacated_.extract(path)) {
    LayerStack& old = *vacated.mapped();
    if (&old != part_.model.get()) return stack = vacated.mapped();
    if (const auto layer = old.layers.find(parsed.layer); layer != old.layers.end()) {
      const bool stays = layer->second.parameters.begin()->second == device;
      old.is_split_late |= old.parameter_count != 0 && !stays;
    }
  }
  // The same path again is that of another model, or of this one if its old parameters are kept.
  const bool is_repeated = stack != nullptr && stack->layers.contains(parsed.layer) &&
                           stack->layers[parsed.layer].parameters.contains(parsed.inside);
  if (stack == nullptr || is_repeated) {
    const auto next = std::make_shared<LayerStack>(LayerStack{.path = parsed.stack});
    LayerStack* last = stack.get();
    while (last != nullptr && last->successor != nullptr) last = last->successor.get();
    if (last != nullptr) last->successor = next;
    stack = next;
  }
  return stack;
}

void Layers::AddParameter(BufferId buffer, std::string_view path) {
  const std::optional<ParameterPath> parsed = Parse(path);
  const std::optional<uint32_t> device = out_.buffer(buffer).device;
  if (!parsed || !device) return;
  // A model is named again whenever it is set to train or evaluate.
  if (const auto known = places_.find(buffer); known != places_.end()) {
    LayerStack& stack = *known->second.stack;
    const bool is_same_list = stack.path == parsed->stack;
    stack.shares_parameters |= is_same_list && known->second.layer != parsed->layer;
    if (is_same_list || &stack == part_.model.get()) return;
    DropParameter(buffer);  // Its module has become a part of another.
  }
  const std::shared_ptr<LayerStack> stack = StackFor(path, *device);
  stack->layers[parsed->layer].parameters[parsed->inside] = *device;
  ++stack->parameter_count;
  alive_.insert(stack.get());
  places_[buffer] = {stack, parsed->layer, path};
  const Layer& first = stack->layers.begin()->second;
  if (first.parameters.begin()->second != *device) part_.split_path = stack->path;
}

void Layers::DropParameter(BufferId buffer) {
  const auto entry = places_.extract(buffer);
  if (entry.empty()) return;
  const auto& [stack, layer, path] = entry.mapped();
  vacated_[path] = stack;
  if (--stack->parameter_count == 0) alive_.erase(stack.get());
  if (stack == part_.model) return;  // The plan is of where it ran.
  auto& parameters = stack->layers[layer].parameters;
  parameters.erase(Parse(path)->inside);
  if (parameters.empty()) stack->layers.erase(layer);
}

bool Layers::IsLargest(const LayerStack& stack) const {
  return std::ranges::none_of(alive_, [&](const LayerStack* other) {
    return other->parameter_count > stack.parameter_count;
  });
}

const Layers::Place* Layers::PlaceOf(const Op& op) const {
  const Place* found = nullptr;
  for (const Access& access : op.accesses) {
    const auto entry = places_.find(access.buffer);
    if (entry == places_.end() || access.approximate) continue;
    const Place& place = entry->second;
    const bool is_model = part_.model ? place.stack == part_.model : IsLargest(*place.stack);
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
