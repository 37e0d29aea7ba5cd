#include "checker/repair/wording.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "checker/report/phrases.h"
#include "checker/report/stacks.h"
#include "checker/report/words.h"

namespace racecheck::checker {
namespace {

OpInfo InfoOf(const End& end, bool for_every_launch, const Catalog& catalog) {
  if (for_every_launch) return {.id = {end.process, end.path.back()}, .site = end.site};
  OpInfo op{.id = {end.process, end.path.front()}, .site = end.site, .queue = end.queue};
  if (end.queue) op.device = catalog.queue(*end.queue).device;
  return op;
}

// Each device tends to have a queue of the same name, and so does each thread of a pool. `ordinal`
// is the op's place in the fix.
std::string QueueOf(const report::Op& op, const report::Op& other, const char* ordinal) {
  if (op.has_device() && other.has_device() && op.device() != other.device()) {
    return absl::StrCat(Quoted(op.queue()), " of device ", op.device());
  }
  if (op.queue() != other.queue()) return Quoted(op.queue());
  return absl::StrCat("the ", ordinal, " ", Quoted(op.queue()));
}

std::string Instruction(const report::Op& from, const report::Op& to, const Edge& edge) {
  const std::string source = report::Name(from);
  const std::string target = report::Name(to);
  if (edge.cause.kind == Kind::kUnrecordedEvent && edge.cause.low == edge.to.site) {
    return absl::StrCat("issue ", source, " before ", target, ", so that the wait takes effect");
  }
  if (from.process() != to.process()) {
    return absl::StrCat("signal from process ", from.process(), " after ", source,
                        ", and wait for it in process ", to.process(), " before ", target);
  }
  if (target.ends_with("(before its dependency wait)")) {
    return absl::StrCat("move the access of ", target,
                        " below that wait, or launch it without programmatic serialization");
  }
  if (!from.has_queue() || !to.has_queue()) {
    return absl::StrCat("add an edge from ", source, " to ", target,
                        edge.graph_id != 0 ? " in their graph" : "");
  }
  const std::string from_queue = QueueOf(from, to, "first");
  const std::string to_queue = QueueOf(to, from, "second");
  if (edge.from.path.size() > 1 || edge.to.path.size() > 1) {
    return absl::StrCat("signal from ", from_queue, " after ", source, ", and wait for it on ",
                        to_queue, " before ", target);
  }
  if (!from.has_device()) {
    return absl::StrCat("hold back ", target, " on ", to_queue, " until ", from_queue, " has run ",
                        source);
  }
  // A wait for an event that has not been recorded yet does nothing.
  const std::string move =
      edge.GoesAgainstFile() ? absl::StrCat("issue ", target, " after ", source, "; then ") : "";
  return absl::StrCat(move, "record an event on ", from_queue, " after ", source,
                      ", and wait for it on ", to_queue, " before ", target);
}

std::string InLoop(Iteration iteration, const report::Fix& fix) {
  const std::string source = Quoted(report::Name(fix.after()));
  const auto [kind, count, of_waiter] = iteration;
  switch (kind) {
    case Iteration::Kind::kUnsaid:
      break;
    case Iteration::Kind::kBack:
      return absl::StrCat("; wait for the ", source, " of ",
                          count == 0   ? "the same iteration"
                          : count == 1 ? "the previous iteration"
                                       : Count(count, "iteration") + " before");
    case Iteration::Kind::kLatest:
      if (count == 0) return absl::StrCat("; wait for the latest ", source);
      return absl::StrCat("; wait for the ", source, " that is ", Count(count, "run"),
                          " before the latest");
    case Iteration::Kind::kNumbered:
      return absl::StrCat("; run ", of_waiter, " of ", Quoted(report::Name(fix.before())),
                          " is the first that must wait, for run ", count, " of ", source);
  }
  return "";
}

// Every rank runs the same code, so one change often covers many pairs of queues.
std::string Elsewhere(const Fix& fix) {
  std::set<std::pair<std::optional<QueueId>, std::optional<QueueId>>> pairs;
  for (const Edge& edge : fix) pairs.emplace(edge.from.queue, edge.to.queue);
  if (pairs.size() == 1) return "";
  return absl::StrCat("; likewise for ", Count(pairs.size() - 1, "other pair"), " of queues");
}

// The fix in the words of the file that both sites come from, if that has any for it.
std::optional<std::string> Remedy(const Edge& edge, const Catalog& catalog) {
  const Terms* from = catalog.terms(edge.from.site);
  const Terms* to = catalog.terms(edge.to.site);
  if (from == nullptr || to == nullptr || from->scopes.empty()) return std::nullopt;
  const auto scope = std::find_first_of(
      from->scopes.begin(), from->scopes.end() - 1, to->scopes.begin(), to->scopes.end(),
      [](const Terms::Scope& a, const Terms::Scope& b) { return a.name == b.name; });
  if (scope->remedy.empty()) return std::nullopt;
  return absl::StrReplaceAll(scope->remedy, {{"{}", catalog.site(edge.to.site).name}});
}

// The fix in the words of the framework that the program uses, if that has any for it.
std::optional<std::string> FrameworksWait(const report::Fix& fix, const Edge& edge,
                                          const Catalog& catalog) {
  const report::Op& from = fix.after();
  const report::Op& to = fix.before();
  const bool is_in_graph = edge.graph_id != 0;
  const bool has_queues = from.has_device() && from.has_queue() && to.has_queue();
  const bool is_plain_wait = (is_in_graph || has_queues) && from.process() == to.process() &&
                             edge.cause.kind != Kind::kUnrecordedEvent;
  const Terms* awaited = catalog.terms(edge.from.site);
  const Terms* waiting = catalog.terms(edge.to.site);
  if (!is_plain_wait || waiting == nullptr || waiting->wait.empty()) return std::nullopt;
  const bool has_own_wait = awaited != nullptr && !awaited->wait_for.empty();
  const std::string wait = absl::StrReplaceAll(
      has_own_wait ? awaited->wait_for : waiting->wait,
      {{"{from}", report::Mention(from)},
       {"{to}", report::Mention(to)},
       {"{from_queue}", is_in_graph ? "the first op's stream" : QueueOf(from, to, "first")},
       {"{to_queue}", is_in_graph ? "the second op's stream" : QueueOf(to, from, "second")}});
  // A wait for work that has not been issued yet does nothing.
  const std::string move =
      edge.GoesAgainstFile()
          ? absl::StrCat("move ", report::Mention(to), " after ", report::Mention(from), "; then ")
          : "";
  return absl::StrCat(is_in_graph ? "in the graph's capture, " : "", move, wait);
}

}  // namespace

report::Fix DescribeFix(const Fix& fix, Iteration iteration, const Catalog& catalog,
                        const Describer& describer) {
  const Edge& edge = fix.front();
  report::Fix out;
  *out.mutable_after() = describer.Describe(InfoOf(edge.from, edge.graph_id != 0, catalog));
  *out.mutable_before() = describer.Describe(InfoOf(edge.to, edge.graph_id != 0, catalog));
  if (edge.graph_id != 0) {
    for (report::Op* op : {out.mutable_after(), out.mutable_before()}) {
      op->set_graph(absl::StrCat("#", edge.graph_id));
    }
  }
  const std::optional<std::string> own_wait = FrameworksWait(out, edge, catalog);
  // A framework's waits are for the latest work in any case.
  if (own_wait && iteration.kind == Iteration::Kind::kLatest && iteration.count == 0)
    iteration = {};
  const std::string wait = own_wait.value_or(Instruction(out.after(), out.before(), edge));
  out.set_message(Remedy(edge, catalog).value_or(wait + InLoop(iteration, out) + Elsewhere(fix)));
  if (out.after().process() == out.before().process() && !edge.GoesAgainstFile()) {
    if (auto where = report::WhereCallsPart(out.after(), out.before())) out.set_where(*where);
  }
  out.set_count(fix.size());
  return out;
}

std::string Advice(const Finding& finding, const report::Finding& shown, const Plan& plan) {
  if (!finding.witness.advice.empty()) return finding.witness.advice;
  if (finding.key.kind != Kind::kUnchecked && plan.interlocks.contains(finding.key)) {
    return "each reads what the other writes, so they may wait for each other's flags, and "
           "ordering them would then hang; if they do, record their waits as signals or suppress "
           "this; if not, order them or give each its own bytes";
  }
  if (finding.key.kind == Kind::kUseAfterFree && finding.witness.ordered_wrongly &&
      shown.ops(0).has_graph() && !shown.ops(1).has_graph()) {
    return "a graph holds only the address, so keep the buffer alive while the graph is launched, "
           "and copy new values into it";
  }
  if (RestsOnObservedOrder(finding.witness.doubt)) {
    return "if the host hands the work over, make that seen; if it does not, order the ops";
  }
  return finding.key.info().advice;
}

}  // namespace racecheck::checker
