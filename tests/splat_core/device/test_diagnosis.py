"""What a user is told of a GPU that torch cannot use, on machines made up for the purpose."""

import re
import subprocess
from types import SimpleNamespace

import pytest
import torch

from splat_core.device import choice, diagnosis

OLD_BUILD, NEW_BUILD = ["sm_50", "sm_60", "sm_75", "sm_80", "sm_90"], ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"]


@pytest.fixture
def told(monkeypatch, capsys):
    def announce(smi, cuda="13.0", kernels=None):
        """`smi` is what nvidia-smi prints, if it exists. torch sees the card if it is given `kernels`."""

        def run(*_, **__):
            if smi is None:
                raise FileNotFoundError
            return SimpleNamespace(stdout=smi + "\n")

        monkeypatch.setattr(subprocess, "run", run)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr("torch.cuda.is_available", lambda: kernels is not None)
        if kernels:
            name, _, capability = smi.split(", ")
            monkeypatch.setattr("torch.cuda.get_arch_list", lambda: kernels)
            monkeypatch.setattr("torch.cuda.get_device_name", lambda: name)
            monkeypatch.setattr("torch.cuda.get_device_capability", lambda: tuple(map(int, capability.split("."))))
        forget()
        if diagnosis.why_unusable() is None and kernels:
            return None
        assert choice.announced_device().type == "cpu"
        *why, where = capsys.readouterr().out.splitlines()
        assert where.startswith("Running on the CPU, with ")
        return "".join(why)

    def forget():
        diagnosis.installed_card.cache_clear()
        choice._choice.cache_clear()

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    yield announce
    forget()


def test_with_no_gpu_or_a_hidden_one_there_is_nothing_to_explain(told, monkeypatch):
    assert told(None) == told("No devices were found") == ""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert told("RTX 3060, 581.15, 8.6") == ""


@pytest.mark.parametrize(
    ("machine", "cause", "remedy"),
    [
        (("RTX 3060, 581.15, 8.6", None), "built without CUDA", "To mend it, run .*pip install .*/cu126`.$"),
        (("RTX 5070, 581.15, 12.0", None), "built without CUDA", "To mend it, run .*pip install .*/cu130`.$"),
        (("RTX 3060, 550.54.14, 8.6",), "driver 550.54.14 is too old", "To mend it, run .*pip install .*/cu126`.$"),
        (("RTX 3060, 510.47, 8.6",), "driver 510.47 is too old", "driver to 525 or later, then run .*/cu126`.$"),
        (("GTX 1080, 580.95, 6.1", "13.0", NEW_BUILD), "no kernels for the GTX 1080", "To mend it, .*/cu126`.$"),
        (("RTX 5070, 572.16, 12.0", "12.6", OLD_BUILD), "no kernels for the RTX 5070", "driver to 580 .*/cu130`.$"),
        (("Tesla K80, 470.1, 3.7", "11.8", OLD_BUILD), "no kernels", "No current build"),
        (("Failed to initialize NVML: Driver/library version mismatch",), "no proper answer", "restart"),
        (("RTX 3060, 581.15, 8.6",), "cannot reach the RTX 3060", "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_the_cause_is_named_with_what_mends_it(told, machine, cause, remedy):
    why = told(*machine)
    assert cause in why and re.search(remedy, why) and "nvcc" not in why


@pytest.mark.parametrize(
    ("card", "kernels"), [("8.9", NEW_BUILD), ("6.1", OLD_BUILD), ("12.0", ["sm_90", "compute_90"])]
)
def test_a_card_that_runs_an_earlier_one_s_kernels_is_usable(told, card, kernels):
    assert told(f"Card, 580.95, {card}", "12.8", kernels) is None
