"""The adapter computes vLLM's custom ops, and knows which parts of the paged cache they use."""

import engine_stand_ins as ops
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

PAGE = 4
# The first request has 6 tokens, of which 2 are new. The second has 3, all new.
TABLE = [[5, 2], [7, 0]]
SLOTS = [20, 21, 22, 23, 8, 9, 28, 29, 30]
REQUESTS = [(slice(0, 2), slice(0, 6)), (slice(2, 5), slice(6, 9))]


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to("cuda", dtype)


class Batch:
    def __init__(self):
        self.queries = random(5, 4, 16, dtype=torch.float16)
        self.keys, self.values = random(2, 9, 2, 16, dtype=torch.float16)
        self.cache = torch.zeros(2, 8, PAGE, 2, 16, dtype=torch.float16, device="cuda")
        self.slots = integers(SLOTS)
        self.tables = (integers([0, 2, 5, 5]), integers([6, 3, 0]), integers([*TABLE, [0, 0]]))

    def append(self):
        ops.append(self.keys, self.values, *self.cache, self.slots)

    def attend(self, **options):
        return ops.attention(self.queries, *self.cache, *self.tables, **options)[0]

    def expected(self, is_causal=True, window_size_left=99, softcap=None, s_aux=None):
        results = []
        for queries, tokens in REQUESTS:
            q = self.queries[queries].cpu().float()
            k, v = (x[tokens].cpu().float()[:, [0, 0, 1, 1]] for x in (self.keys, self.values))
            scores = torch.einsum("qhd,khd->hqk", q, k) / 4
            if softcap:
                scores = softcap * (scores / softcap).tanh()
            seen = torch.ones(len(q), len(k)).triu(len(k) - len(q) - window_size_left)
            seen = seen.tril(len(k) - len(q)) if is_causal else seen
            weights = scores.exp() * seen
            total = weights.sum(2, True) + (0 if s_aux is None else s_aux.cpu().exp().view(4, 1, 1))
            results.append(torch.einsum("hqk,khd->qhd", weights / total, v))
        return torch.cat(results).half()


@pytest.mark.parametrize(
    "options", [{}, {"is_causal": False}, {"window_size_left": 1}, {"softcap": 0.5}], ids=str
)
def test_paged_attention(options):
    batch = Batch()
    batch.append()
    assert_close(batch.attend(**options).cpu(), batch.expected(**options))


def test_packed_attention_with_sinks():
    batch, sinks = Batch(), random(4)
    starts = {"cu_seqlens_q": integers([0, 2, 5]), "cu_seqlens_k": integers([0, 6, 9])}
    result, _ = ops.attention(batch.queries, batch.keys, batch.values, **starts, s_aux=sinks)
    assert_close(result.cpu(), batch.expected(s_aux=sinks))


def test_a_replay_follows_the_present_slots():
    batch, graph = Batch(), torch.cuda.CUDAGraph()
    batch.slots.fill_(-1)
    batch.append()
    with torch.cuda.graph(graph):
        batch.append()
    batch.slots[1] = 6
    graph.replay()
    assert batch.cache.abs().sum((0, 3, 4)).nonzero().tolist() == [[1, 2]]


@pytest.mark.parametrize("twin", ["bad", "ok"])
@pytest.mark.parametrize("op", ["append", "attend"])
def test_swap(op, twin):
    """Another stream clears the last slot that the op uses of a page, or else the next one."""
    batch, side = Batch(), torch.cuda.Stream()
    torch.cuda.synchronize()
    getattr(batch, op)()
    with torch.cuda.stream(side):
        batch.cache[1, 2, 1 if twin == "bad" else 2].zero_()
    torch.cuda.synchronize()


def test_norms_and_gate():
    x, weight, residual = random(3, 8), random(8), random(1, 3, 8)[0]
    result, gated, total = torch.empty_like(x), torch.empty_like(x[:, :4]), x + residual
    ops.rms_norm(result, x, weight, 0.5)
    assert_close(result, F.rms_norm(x, (8,), weight, 0.5))
    ops.silu_and_multiply(gated, x)
    assert_close(gated, F.silu(x[:, :4]) * x[:, 4:])
    ops.add_and_rms_norm(x, residual, None, 0.5)
    assert_close((x, residual), (F.rms_norm(total, (8,), eps=0.5), total))


@pytest.mark.parametrize(("is_neox", "expected"), [(True, [-3, 2, 1, 4]), (False, [-2, 1, 3, 4])])
def test_rotation(is_neox, expected):
    """Position 1 turns the first pair by a right angle. A head's fifth number is in no pair."""
    table = torch.tensor([[1.0, 1, 0, 0], [0, 1, 1, 0]], device="cuda")
    query = torch.arange(1.0, 6, device="cuda").repeat(2, 1)
    key = query.repeat(1, 2)
    ops.rotate(integers([1, 0]), query, key, 5, table, is_neox)
    assert query.tolist() == [[*expected, 5], [1, 2, 3, 4, 5]]
    assert torch.equal(key, query.repeat(1, 2))


def test_sharded_embedding():
    shard = torch.arange(1.0, 6, device="cuda")[:, None]
    rows = torch.full((4, 1), 9.0, device="cuda")
    ops.embed(rows, integers([11, 12, 21, 9]), shard, 10, 12, 1, 20, 22)
    assert rows.flatten().tolist() == [2, 0, 5, 0]


def test_two_streams_whose_kernels_share_only_a_leftover_pointer():
    pairs = [(random(2, 4), random(2, 8)) for _ in range(2)]
    torch.cuda.synchronize()
    for result, x in pairs:
        with torch.cuda.stream(torch.cuda.Stream()):
            ops.silu_and_multiply(result, x)
    torch.cuda.synchronize()
