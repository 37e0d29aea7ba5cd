"""A virtual device gives PyTorch's ops the values that the CPU does, and none has a finding."""

import copy
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F


def indices(x):
    return torch.tensor([5, 0, 3], device=x.device)


def attention(x, dtype, **options):
    heads = x.view(1, 2, 4, 64).to(dtype)
    return F.scaled_dot_product_attention(heads, heads, heads, **options)


OPS = {
    "arithmetic": lambda x: (x * 2 + 1).relu() / 3,
    "strided": lambda x: x.t()[::2].exp(),
    "sum": lambda x: x.sum(0),
    "argmax": lambda x: x.argmax(-1),
    "cast": lambda x: x.to(torch.bfloat16).float(),
    "cat": lambda x: torch.cat([x, x[:2] + 1]),
    "softmax_to_float": lambda x: x.half().softmax(-1, dtype=torch.float32),
    "sort": lambda x: x.sort(-1),
    "topk": lambda x: x.topk(3),
    "cumsum": lambda x: x.t().cumsum(0),
    "embedding": lambda x: F.embedding(indices(x), x),
    "index_add": lambda x: x.clone().index_add_(0, indices(x), x[:3]),
    "index_put": lambda x: x.clone().index_put_((indices(x),), x[:3], accumulate=True),
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: (x > 1).nonzero(),
    "unique": lambda x: x.round().unique(return_counts=True),
    "repeat_interleave": lambda x: x[:3].repeat_interleave(indices(x), dim=0),
    "layer_norm": lambda x: F.layer_norm(x, (64,)),
    "rms_norm": lambda x: F.rms_norm(x, (64,)),
    "batch_norm": lambda x: F.batch_norm(x, x[0], x[1].abs()),
    "equal": lambda x: torch.tensor([x.equal(x.clone()), x.equal(x + 1), x.equal(x[0])]),
    "linear": lambda x: F.linear(x, x, x[:, 0]),
    "dot": lambda x: x[0].bfloat16() @ x[1].bfloat16(),
    "convolution": lambda x: F.conv1d(x[None], x[:, :24].reshape(8, 8, 3)),
    "flash_attention": lambda x: attention(x, torch.bfloat16, is_causal=True),
    "efficient_attention": lambda x: attention(x, torch.float32),
    "foreach": lambda x: torch._foreach_add([x, x[0]], 1),
}


@pytest.mark.parametrize("name", OPS)
def test_op(name):
    x = torch.randn(8, 64, generator=torch.Generator().manual_seed(1))
    torch.testing.assert_close(OPS[name](x.cuda()), OPS[name](x), check_device=False)


def test_graph_replays_compute():
    x = torch.zeros(64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1)
        total = (x * 2).sum()
        noise = torch.rand(4, device="cuda")
    graph.replay()
    first_noise = noise.tolist()
    graph.replay()
    assert total.item() == 256
    assert noise.tolist() != first_noise


def test_random_numbers_follow_the_seed_and_leave_the_cpus_alone():
    def draw():
        torch.manual_seed(7)
        ones = torch.ones(64, device="cuda")
        return torch.randn(4, device="cuda").tolist(), F.dropout(ones).tolist()

    first = draw()
    on_cpu = torch.rand(4)
    assert draw() == first
    assert torch.randn(4, device="cuda").tolist() != first[0]
    torch.manual_seed(7)
    assert torch.equal(torch.rand(4), on_cpu)


def test_another_devices_random_numbers_advance():
    first, second = (torch.randn(4, device="cuda:1").tolist() for _ in range(2))
    assert first != second


def test_integers_are_counted():
    experts = torch.tensor([0, 1, 1, 3], device="cuda")
    assert experts.histc(bins=4, min=0, max=3).tolist() == [1, 2, 0, 1]


def test_making_a_stream_keeps_no_tensor_alive():
    def work():
        tensor = torch.ones(4, device="cuda")
        torch.cuda.Stream()
        return weakref.ref(tensor)

    assert work()() is None


def test_training_step():
    def step(model, x):
        optimizer = torch.optim.AdamW(model.parameters())
        model(x).square().mean().backward()
        optimizer.step()
        return model[0].weight

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.GELU(), torch.nn.LayerNorm(16))
    x = torch.randn(4, 16)
    on_device = step(copy.deepcopy(model).cuda(), x.cuda())
    torch.testing.assert_close(on_device.cpu(), step(model, x), rtol=0, atol=1e-4)


def test_futures_order_pinned_memory():
    staging = torch.zeros(256).pin_memory()
    with ThreadPoolExecutor(1) as pool:
        for step in range(3):
            pool.submit(staging.fill_, step).result()
            assert staging.cuda().sum().item() == 256 * step


def test_profiler_goes_on_without_the_device():
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        torch.ones(4, device="cuda").add_(1)
    assert "aten::add_" in {event.name for event in profile.events()}


def test_nvml_describes_the_virtual_devices():
    uuids = [f"GPU-{torch.cuda.get_device_properties(device).uuid}" for device in range(2)]
    assert torch.cuda._raw_device_uuid_nvml() == uuids
