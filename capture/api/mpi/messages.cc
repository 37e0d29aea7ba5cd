// The hooks for point-to-point calls.
#include <cstdint>

#include "capture/api/mpi/forms.h"

namespace racecheck::mpi {
namespace {

using log::Mpi;

struct Data {
  Word& buffer;
  std::int64_t count;
  Word type;
};

struct Envelope {
  int peer;
  int tag;
};

// The parts of a braced list are evaluated in order.
Data NextData(Hook& hook) { return {hook.Next(), hook.NextCount(), hook.Next()}; }
Envelope NextEnvelope(Hook& hook) { return {hook.NextInt(), hook.NextInt()}; }

void AddSend(Hook& hook, Operation& operation, const Data& data, Envelope to, Word handle) {
  const auto communicator = CommunicatorOf(hook.library(), handle);
  if (!communicator || to.peer == hook.abi().no_process) return;
  operation.Sends(communicator, to.peer, to.tag);
  operation.Reads(data.buffer, Items(hook.library(), data.type, data.count));
}

void AddReceive(Hook& hook, Operation& operation, const Data& data, Envelope from, Word handle) {
  const auto communicator = CommunicatorOf(hook.library(), handle);
  if (!communicator || from.peer == hook.abi().no_process) return;
  operation.Receives(communicator, from.peer, from.tag);
  operation.WritesUpTo(data.buffer, data.type, data.count);
}

void Send(Hook& hook, Operation& operation) {
  const Data data = NextData(hook);
  const Envelope to = NextEnvelope(hook);
  AddSend(hook, operation, data, to, hook.Next());
}

void SynchronousSend(Hook& hook, Operation& operation) {
  Send(hook, operation);
  operation.Set(Mpi::kSynchronous);
}

void Receive(Hook& hook, Operation& operation) {
  const Data data = NextData(hook);
  const Envelope from = NextEnvelope(hook);
  AddReceive(hook, operation, data, from, hook.Next());
}

void Exchange(Hook& hook, Operation& operation) {
  const Data outgoing = NextData(hook);
  const Envelope to = NextEnvelope(hook);
  const Data incoming = NextData(hook);
  const Envelope from = NextEnvelope(hook);
  const Word communicator = hook.Next();
  AddSend(hook, operation, outgoing, to, communicator);
  AddReceive(hook, operation, incoming, from, communicator);
}

void ExchangeInPlace(Hook& hook, Operation& operation) {
  const Data data = NextData(hook);
  const Envelope to = NextEnvelope(hook);
  const Envelope from = NextEnvelope(hook);
  const Word communicator = hook.Next();
  AddSend(hook, operation, data, to, communicator);
  AddReceive(hook, operation, data, from, communicator);
}

// The probe that gave the message has the order.
void ReceiveMatched(Hook& hook, Operation& operation) {
  const Data data = NextData(hook);
  hook.Skip(1);
  operation.WritesUpTo(data.buffer, data.type, data.count);
}

enum ProbeTraits : unsigned { kHasFlag = 1, kTakesMessage = 2 };

// It is logged only once it has found a message, since programs poll.
template <unsigned kTraits>
int Probe(Hook& hook) {
  const Envelope from = NextEnvelope(hook);
  const auto communicator = CommunicatorOf(hook.library(), hook.Next());
  const int* found = (kTraits & kHasFlag) != 0 ? At<int>(hook.Next()) : nullptr;
  if ((kTraits & kTakesMessage) != 0) hook.Skip(1);
  const Statuses status(hook.abi(), hook.Next(), 1);
  const int result = hook.Forward();
  if (result != kSuccess || (found != nullptr && *found == 0)) return result;
  if (!communicator || from.peer == hook.abi().no_process) return result;
  Operation operation(hook.library());
  operation.Receives(communicator, from.peer, from.tag);
  if ((kTraits & kTakesMessage) == 0) operation.Set(Mpi::kPeeks);
  operation.Start(hook.call());
  operation.Complete(hook.call(), status[0]);
  return result;
}

}  // namespace

#define RACECHECK_MPI_SEND(blocking, immediate, describe) \
  RACECHECK_MPI_COUNTED(blocking, Blocking<describe>)     \
  RACECHECK_MPI_COUNTED(immediate, Requested<describe>)   \
  RACECHECK_MPI_COUNTED(blocking##_init, Requested<describe, Form::kPersistent>)

RACECHECK_MPI_SEND(MPI_Send, MPI_Isend, Send)
RACECHECK_MPI_SEND(MPI_Bsend, MPI_Ibsend, Send)
RACECHECK_MPI_SEND(MPI_Rsend, MPI_Irsend, Send)
RACECHECK_MPI_SEND(MPI_Ssend, MPI_Issend, SynchronousSend)

RACECHECK_MPI_COUNTED(MPI_Recv, BlockingWithStatus<Receive>)
RACECHECK_MPI_COUNTED(MPI_Irecv, Requested<Receive>)
RACECHECK_MPI_COUNTED(MPI_Recv_init, Requested<Receive, Form::kPersistent>)
RACECHECK_MPI_COUNTED(MPI_Mrecv, BlockingWithStatus<ReceiveMatched>)
RACECHECK_MPI_COUNTED(MPI_Imrecv, Requested<ReceiveMatched>)

RACECHECK_MPI_COUNTED(MPI_Sendrecv, BlockingWithStatus<Exchange>)
RACECHECK_MPI_COUNTED(MPI_Isendrecv, Requested<Exchange>)
RACECHECK_MPI_COUNTED(MPI_Sendrecv_replace, BlockingWithStatus<ExchangeInPlace>)
RACECHECK_MPI_COUNTED(MPI_Isendrecv_replace, Requested<ExchangeInPlace>)

RACECHECK_MPI(MPI_Probe, Probe<0>)
RACECHECK_MPI(MPI_Iprobe, Probe<kHasFlag>)
RACECHECK_MPI(MPI_Mprobe, Probe<kTakesMessage>)
RACECHECK_MPI(MPI_Improbe, Probe<kHasFlag | kTakesMessage>)

}  // namespace racecheck::mpi
