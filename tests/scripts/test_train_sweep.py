import torch

from rosplat_ns.backbones.sweep import SweepBackbone, load_sweep
from scripts.pretraining.depth_stage import DepthStage
from scripts.pretraining.head_stage import HeadStage
from scripts.train_sweep import TrainSweep


def test_each_stage_of_pretraining_moves_its_own_network_and_no_other(tmp_path):
    # At 32x24 a cost volume shrinks to one pixel, and oneDNN's bfloat16 gradient then writes out of bounds.
    depth, head = DepthStage(1.0, scenes_per_step=1, width=96, height=72), HeadStage(2, width=32, height=24)
    TrainSweep(tmp_path / "depth", None, depth, HeadStage(0), workers=0).run()
    TrainSweep(tmp_path / "head", tmp_path / "depth", DepthStage(0), head, workers=0).run()
    torch.manual_seed(0)
    states = [SweepBackbone().half().float(), load_sweep(tmp_path / "depth"), load_sweep(tmp_path / "head")]
    for before, after, trained in zip(states, states[1:], ("depth", "head"), strict=False):
        moved = {name for name, value in after.state_dict().items() if not value.equal(before.state_dict()[name])}
        assert {name.split(".")[0] for name in moved} == {trained}
        assert all(value.isfinite().all() for value in after.parameters())
