#include "trace/import/msccl_algorithm.h"

#include <algorithm>
#include <iterator>
#include <pugixml.hpp>
#include <string_view>

namespace racecheck::trace::msccl {
namespace {

// clang-format off
constexpr StepType kStepTypes[] = {
    // name  receives  reads src  reads dst  writes dst  sends
    {"s",    false,    true,      false,     false,      true},
    {"r",    true,     false,     false,     true,       false},
    {"rcs",  true,     false,     false,     true,       true},
    {"rrs",  true,     true,      false,     false,      true},
    {"rrc",  true,     true,      false,     true,       false},
    {"rrcs", true,     true,      false,     true,       true},
    {"cpy",  false,    true,      false,     true,       false},
    {"re",   false,    true,      true,      true,       false},
    {"nop",  false,    false,     false,     false,      false},
};
// clang-format on

constexpr std::string_view kCollectives[] = {"allreduce", "allgather", "reducescatter", "alltoall",
                                             "alltoallv", "reduce",    "broadcast",     "gather",
                                             "scatter",   "send",      "recv"};

class Element {
 public:
  Element(const Source& source, pugi::xml_node node) : source_(&source), node_(node) {}

  size_t line() const { return source_->LineAt(node_.offset_debug()); }

  template <class... Parts>
  [[noreturn]] void Reject(const Parts&... cause) const {
    source_->Reject(line(), cause...);
  }

  bool Has(const char* name) const { return !node_.attribute(name).empty(); }

  std::string_view Text(const char* name) const {
    const pugi::xml_attribute first = node_.attribute(name);
    if (first.empty()) Reject("<", node_.name(), "> has no `", name, "`");
    for (auto other = first.next_attribute(); !other.empty(); other = other.next_attribute()) {
      if (std::string_view(other.name()) == name) Reject("`", name, "` is given twice");
    }
    return Trim(first.value());
  }

  int64_t Number(const char* name, int64_t least = 0, int64_t most = INT32_MAX) const {
    const std::optional<int64_t> number = ParseSigned(Text(name));
    if (!number || *number < least || *number > most) {
      Reject("`", name, "` must be a whole number from ", least, " to ", most, ", not ",
             Excerpt(Text(name)));
    }
    return *number;
  }

  bool Flag(const char* name, bool absent) const {
    return Has(name) ? Number(name, 0, 1) == 1 : absent;
  }

  // One of `count` things, or -1 for none.
  std::optional<uint32_t> Choice(const char* name, size_t count) const {
    const int64_t number = Number(name, -1, static_cast<int64_t>(count) - 1);
    return number < 0 ? std::nullopt : std::optional<uint32_t>(number);
  }

  std::vector<Element> Children(const char* name) const {
    std::vector<Element> children;
    for (const pugi::xml_node child : node_.children(name)) children.emplace_back(*source_, child);
    return children;
  }

  // In order of their `id`, which must count from 0 without a gap.
  std::vector<Element> NumberedChildren(const char* name) const {
    std::vector<Element> children = Children(name);
    std::ranges::stable_sort(children, {}, [](const Element& child) { return child.Number("id"); });
    for (size_t i = 0; i < children.size(); ++i) {
      const auto id = static_cast<size_t>(children[i].Number("id"));
      if (id < i) children[i].Reject("a second <", name, "> has id ", id);
      if (id > i) children[i].Reject("<", name, "> has id ", id, ", but none has id ", i);
    }
    return children;
  }

 private:
  const Source* source_;
  pugi::xml_node node_;
};

Operand ReadOperand(const Element& step, const char* buffer, const char* offset) {
  const std::string_view name = step.Text(buffer);
  const size_t kind = name.size() == 1 ? std::string_view("ios").find(name) : name.npos;
  if (kind == name.npos) step.Reject("`", buffer, "` must be i, o or s, not ", Excerpt(name));
  return {static_cast<BufferKind>(kind), static_cast<uint32_t>(step.Number(offset))};
}

Step ReadStep(const Element& element, const Block& block, size_t block_count) {
  const std::string_view name = element.Text("type");
  const StepType* type = std::ranges::find(kStepTypes, name, &StepType::name);
  if (type == std::end(kStepTypes)) element.Reject("unknown step type ", Excerpt(name));
  if (static_cast<size_t>(element.Number("s")) != block.steps.size()) {
    element.Reject("this is step ", block.steps.size(), " of its block, but `s` is ",
                   element.Number("s"));
  }
  if (type->sends && !block.send_peer) element.Reject("the step sends, but its <tb> has send=-1");
  if (type->receives && !block.receive_peer)
    element.Reject("the step receives, but its <tb> has recv=-1");

  Step step{.line = element.line(), .type = type};
  if (type->reads_source) step.source = ReadOperand(element, "srcbuf", "srcoff");
  if (type->writes_destination) step.destination = ReadOperand(element, "dstbuf", "dstoff");
  if (const std::optional<uint32_t> other = element.Choice("depid", block_count))
    step.dependency = {*other, static_cast<uint32_t>(element.Number("deps"))};
  if (!type->is_nop()) {
    step.count = element.Number("cnt");
    step.publishes = element.Number("hasdep", 0, 1) == 1;
  }
  return step;
}

// The runtime folds nops into the next step, and fuses a run of `re` steps into one.
void CheckFolding(const Source& source, const std::vector<Step>& steps) {
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    if (step.dependency) continue;
    if (step.type->is_nop()) {
      source.Reject(step.line,
                    "a nop with no dependency shifts the runtime's step numbers; delete it");
    }
    if (i == 0) continue;
    const Step& last = steps[i - 1];
    if (last.type->is_nop()) {
      source.Reject(step.line,
                    "a step after a nop needs a dependency of its own; move the nop's to it");
    }
    const bool fused = step.type->reads_destination && last.type == step.type && !last.publishes &&
                       last.destination == step.destination &&
                       last.source.buffer == step.source.buffer;
    if (fused && last.count != step.count) {
      source.Reject(step.line, "the runtime fuses this `re` with the one before, but `cnt` is ",
                    step.count, " here and ", last.count, " there");
    }
  }
}

Rank ReadRank(const Source& source, const Element& gpu, uint32_t id, size_t rank_count) {
  Rank rank;
  rank.chunks[kInput] = gpu.Number("i_chunks");
  rank.chunks[kOutput] = gpu.Number("o_chunks");
  rank.chunks[kScratch] = gpu.Number("s_chunks");
  const std::vector<Element> blocks = gpu.NumberedChildren("tb");
  for (const Element& tb : blocks) {
    Block& block = rank.blocks.emplace_back(Block{tb.line(), tb.Choice("send", rank_count),
                                                  tb.Choice("recv", rank_count),
                                                  static_cast<uint32_t>(tb.Number("chan"))});
    if (block.send_peer == id || block.receive_peer == id) tb.Reject("a rank is its own peer");
    for (const Element& step : tb.Children("step"))
      block.steps.push_back(ReadStep(step, block, blocks.size()));
    while (!block.steps.empty() && block.steps.back().type->is_nop()) block.steps.pop_back();
    CheckFolding(source, block.steps);
  }
  return rank;
}

}  // namespace

Algorithm ReadAlgorithm(const Source& source) {
  pugi::xml_document document;
  const pugi::xml_parse_result result = document.load_buffer(
      source.text().data(), source.text().size(), pugi::parse_default, pugi::encoding_utf8);
  if (!result) source.Reject(source.LineAt(result.offset), "not valid XML: ", result.description());
  const std::vector<Element> roots = Element(source, document).Children("algo");
  if (roots.empty()) source.Reject(1, "the outermost element must be <algo>");
  if (roots.size() > 1) roots[1].Reject("a second <algo>; give each its own file");

  const Element& algo = roots.front();
  Algorithm algorithm;
  algorithm.collective = algo.Text("coll");
  if (std::ranges::count(kCollectives, algorithm.collective) == 0)
    algo.Reject("unknown collective ", Excerpt(algorithm.collective));
  algorithm.chunks_per_loop = algo.Number("nchunksperloop", 1);
  algorithm.in_place = algo.Flag("inplace", false);
  algorithm.out_of_place = algo.Flag("outofplace", !algorithm.in_place);
  if (!algorithm.in_place && !algorithm.out_of_place)
    algo.Reject("`inplace` and `outofplace` are both 0, so no call can use the algorithm");

  const std::vector<Element> gpus = algo.NumberedChildren("gpu");
  if (static_cast<size_t>(algo.Number("ngpus", 1)) != gpus.size())
    algo.Reject("`ngpus` is ", algo.Number("ngpus"), ", but there are ", gpus.size(), " <gpu>");
  const bool shares =
      algorithm.collective == "allgather" || algorithm.collective == "reducescatter";
  if (shares && algorithm.chunks_per_loop % gpus.size() != 0)
    algo.Reject("`nchunksperloop` must be a multiple of `ngpus` for ", algorithm.collective);
  for (uint32_t id = 0; id < gpus.size(); ++id)
    algorithm.ranks.push_back(ReadRank(source, gpus[id], id, gpus.size()));
  return algorithm;
}

}  // namespace racecheck::trace::msccl
