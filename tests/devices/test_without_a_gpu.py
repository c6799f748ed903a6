"""Our side of what CUDA, NCCL and MPS demand, against stand-ins for the calls that reach their drivers."""

import gc
import pickle
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import distributed

from all.approximation.capture.cuda import cuda_graph
from all.approximation.capture.recording import Recording
from all.approximation.capture.trace import Trace
from all.core import InputError
from all.core.devices import best_device, require_device, running_on
from all.core.random import forked_random, forked_torch_random, random_state, set_random_state
from all.core.ranks import Ranks


@pytest.fixture
def streams(gpus, monkeypatch):
    """Torch's own `torch.cuda.graph` and `torch.cuda.stream` run on top of these."""

    class Stream:
        def __init__(self):
            self.device = gpus.current

        def wait_stream(self, other):
            assert other.device == self.device

    class Graph:
        def capture_begin(self, *pool, **options):
            gpus.recorded_on = gpus.stream.device

        def capture_end(self):
            if gpus.fails:
                raise RuntimeError("operation failed due to a previous error during capture")

        def replay(self):
            gpus.replayed_on = gpus.current

    gpus.current = 1
    gpus.stream, gpus.current, gpus.fails = Stream(), 0, False
    stand_ins = {"Stream": Stream, "CUDAGraph": Graph, "synchronize": lambda: None, "empty_cache": lambda: None}
    stand_ins |= {"current_stream": lambda _=None: gpus.stream, "set_stream": lambda x: setattr(gpus, "stream", x)}
    for name, stand_in in {**stand_ins, "_get_device_index": lambda *_: gpus.current}.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch._C, "_host_emptyCache", lambda: None, raising=False)
    monkeypatch.setattr(torch.cuda.graph, "default_capture_stream", Stream())  # as an earlier graph on GPU 0 leaves it
    return gpus


class OnSecondGpu(torch.Tensor):
    device = torch.device("cuda:1")


def recorded():
    example, constant = (torch.ones(2).as_subclass(OnSecondGpu) for _ in range(2))
    module = torch.fx.symbolic_trace(lambda x, held: [x * held])
    return cuda_graph(Trace(module.graph, [constant], [], []), [example]), weakref.ref(constant)


def test_a_graph_is_recorded_and_replayed_on_its_tensors_gpu(streams):
    recorded()[0]([torch.ones(2)])
    assert (streams.recorded_on, streams.replayed_on, streams.current) == (1, 1, 0)


def test_a_graph_keeps_the_constants_that_it_reads(streams):
    graph, constant = recorded()
    gc.collect()
    assert constant() is not None
    del graph
    assert constant() is None


def test_a_failed_recording_gives_the_stream_back(streams):
    before, streams.fails = streams.stream, True
    with pytest.raises(RuntimeError, match="during capture"):
        recorded()
    assert streams.stream is before


@pytest.mark.parametrize("number", [lambda count=torch.ones(()): count, lambda: torch.rand(())])  # noqa: B008
def test_a_number_in_main_memory_is_not_frozen_into_a_graph(number):
    example = torch.ones(2, device="meta")
    recording = Recording([example])
    trace = recording.trace(recording.run(lambda x: x * number(), example))
    with pytest.raises(NotImplementedError, match="cannot hold a tensor that is on cpu"):
        cuda_graph(trace, [example])


def test_the_generator_of_the_runs_own_gpu_is_saved_and_goes_to_any_other(gpus):
    first, second = torch.cuda.default_generators
    untouched = first.get_state()
    with running_on("cuda:1"), forked_random(7):
        torch.rand(3, generator=second)
        saved, expected = random_state(), torch.rand(3, generator=second)
    assert (gpus.current, torch.equal(first.get_state(), untouched)) == (0, True)
    with running_on("cuda"):
        set_random_state(saved)
    assert torch.equal(torch.rand(3, generator=first), expected)


def test_the_generator_of_mps_is_saved_and_evaluation_leaves_it_alone(monkeypatch):
    generator = torch.Generator()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch._C, "_has_mps", True)
    monkeypatch.setattr(torch.mps, "_default_mps_generator", generator)
    saved, draws = random_state(), []
    expected = torch.rand(3, generator=generator)
    set_random_state(saved)
    for fork in (forked_random(5), forked_torch_random(5, torch.device("mps"))):
        with fork:
            draws.append(torch.rand((), generator=generator))
    assert draws[0] == draws[1]
    assert torch.equal(torch.rand(3, generator=generator), expected)


@pytest.mark.parametrize(
    ("capability", "built", "works"),
    [
        ((8, 6), ["sm_75", "sm_80"], True),
        ((6, 1), ["sm_75", "sm_80", "compute_80"], False),
        ((8, 0), ["sm_86"], False),
        ((12, 0), ["sm_80", "sm_90a"], False),
        ((12, 0), ["sm_90", "compute_90"], True),
        ((9, 4), ["gfx90a", "gfx942"], True),
    ],
)
def test_a_gpu_is_used_only_if_torch_has_kernels_for_it(capability, built, works, gpus):
    gpus.capabilities, gpus.built = [capability], built
    assert best_device() == ("cuda" if works else "cpu")
    with nullcontext() if works else pytest.raises(InputError, match="no kernels for the card 0"):
        assert require_device("cuda") == torch.device("cuda:0")


def test_auto_trains_on_the_cpu_beside_a_gpu_that_is_too_old(gpus, command):
    gpus.capabilities = [(6, 1)]
    status, _, messages = command("train sac Pendulum-v1 --hidden 256 --minibatch-size 128 --steps 2 --eval-episodes 0")
    assert (status, ", cpu, " in messages) == (0, True)


def test_an_old_gpu_beside_a_new_one_is_passed_over(gpus):
    gpus.capabilities = [(6, 1), (8, 6)]
    assert require_device("cuda") == torch.device("cuda:1")


@pytest.fixture
def world(gpus, monkeypatch):
    """This process is rank 1 of 2, and the other gives whatever `world.other` is."""
    world = SimpleNamespace(backends=[], sent=[], other=None)
    stand_ins = {
        "init_process_group": lambda backend, **_: world.backends.append(backend),
        "new_group": lambda backend, **_: world.backends.append(backend) or backend,
        "destroy_process_group": lambda: None,
        "get_rank": lambda: 1,
        "get_world_size": lambda: 2,
        "is_nccl_available": lambda: True,
        "gather_object": lambda value, _: world.sent.append(pickle.dumps(value)),
        "scatter_object_list": lambda _, values: world.sent.append(pickle.dumps(values)),
        "all_gather_object": lambda values, own: values.__setitem__(slice(None), [world.other(own), own]),
        "all_reduce": lambda tensor, *_: tensor.add_(torch.ones(len(tensor))),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(distributed, name, stand_in)
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    return world


def test_ranks_send_a_rings_blocks_and_not_the_ring_for_each(world):
    ring = torch.rand(80_000)
    state = {"blocks": [{"value": block} for block in ring.split(10_000)]}
    Ranks().gather(state)
    Ranks().scatter([("load", state)])
    assert max(map(len, world.sent)) < 1.1 * ring.nbytes
    assert torch.equal(torch.cat([block["value"] for block in pickle.loads(world.sent[0])["blocks"]]), ring)


@pytest.mark.parametrize("case", ["own GPUs", "one GPU", "no NCCL"])
def test_nccl_is_used_only_where_each_rank_has_a_gpu_of_its_own(case, world, monkeypatch):
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: case != "no NCCL")
    world.other = lambda own: own and (own[0], own[1] if case == "one GPU" else "another")
    ranks = Ranks()
    assert (world.backends, require_device("cuda").index) == (["gloo"], 1)  # all that --device cpu ever gets
    groups = [ranks._gpu_group(require_device("cuda")) for _ in range(2)]
    assert groups == ["nccl" if case == "own GPUs" else None] * 2
    assert world.backends == ["gloo", *filter(None, groups[:1])]


def test_without_nccl_gradients_are_averaged_in_main_memory(world, accelerator):
    (mean,) = Ranks().average([torch.tensor([3.0, 5.0], device="meta")])
    assert (mean.is_meta, mean.tolist()) == (True, [2, 3])
