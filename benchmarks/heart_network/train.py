"""Train the network that finds the heart, on simulated scenes alone, and write its weights.

    pip install torch && python benchmarks/heart_network/train.py

Every random choice is seeded. Other processors round differently, so their weights differ but are as good.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from scenes import make_scene
from torch import nn
from torch.nn import functional

from cardiobayes.imaging.perfusion.heart.network import WEIGHTS, u_net

BATCH, FRESH, KEPT = 16, 4, 4000  # each step replaces a few of the kept scenes, since making them is slow
LOSS_WEIGHTS = torch.tensor([1, 1, 0.3, 2, 0.3, 0.1])[:, None, None]  # in the order of `Labels`


class Network(nn.Module):
    def __init__(self, example):
        super().__init__()
        self.layers = nn.ModuleDict()
        self(example)

    def forward(self, image):
        return u_net(image, self.layer, lambda x: functional.interpolate(x, scale_factor=2))

    def layer(self, name, image, width, size=3, stride=1, last=False):
        if name not in self.layers:
            convolution = nn.Conv2d(image.shape[1], width, size, stride, size // 2, bias=last)
            self.layers[name] = nn.Sequential(
                convolution, *([] if last else [nn.BatchNorm2d(width), nn.ReLU()])
            )
        return self.layers[name](image)

    def save(self, path):
        """With each normalisation folded into its convolution, and axes (x, y, in, out)."""
        arrays = {}
        for name, (convolution, *rest) in self.eval().layers.items():
            fused = nn.utils.fuse_conv_bn_eval(convolution, rest[0]) if rest else convolution
            arrays[name], arrays[f"{name}_bias"] = fused.weight.permute(2, 3, 1, 0), fused.bias
        np.savez_compressed(path, **{name: values.detach().half().numpy() for name, values in arrays.items()})
        self.train()


def loss_of(logits, targets):
    """Cross-entropy of every label, and the Dice of the wall."""
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, LOSS_WEIGHTS)
    found, true = ((part[:, 0] - part[:, 1]).clamp(0) for part in (logits[:, :2].sigmoid(), targets))
    mismatch = ((found - true) ** 2).sum((1, 2)) / ((found**2 + true**2).sum((1, 2)) + 100)
    return 5 * entropy + mismatch.mean()


def train(steps, out):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    scenes = [np.concatenate(make_scene(rng)).astype(np.float16) for _ in range(16 * BATCH)]

    def batch():
        chosen = [scenes[index] for index in rng.integers(len(scenes), size=BATCH)]
        turned = [np.rot90(scene, rng.integers(4), (1, 2))[:, :: rng.choice([-1, 1])] for scene in chosen]
        stack = torch.from_numpy(np.stack(turned)).float()
        return stack[:, : -len(LOSS_WEIGHTS)].contiguous(memory_format=torch.channels_last), stack[
            :, -len(LOSS_WEIGHTS) :
        ]

    network = Network(batch()[0])
    # Muon takes matrices, so it steps flat views of the kernels.
    kernels = [layer[0].weight for name, layer in network.layers.items() if name != "out"]
    matrices = [kernel.detach().flatten(1) for kernel in kernels]
    others = [value for value in network.parameters() if all(value is not kernel for kernel in kernels)]
    optimisers = torch.optim.Muon(matrices, 0.015, 0.03), torch.optim.Adam(others, 0.006)
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(
            each, lambda step: min((step + 1) / 50, 1, 1.4 * (1 - step / steps))
        )
        for each in optimisers
    ]
    losses = []
    for step in range(1, steps + 1):
        scenes = scenes[-KEPT:] + [np.concatenate(make_scene(rng)).astype(np.float16) for _ in range(FRESH)]
        images, targets = batch()
        with torch.autocast("cpu", torch.bfloat16):
            logits = network(images)
        loss = loss_of(logits.float(), targets)
        network.zero_grad()
        loss.backward()
        for matrix, kernel in zip(matrices, kernels, strict=True):
            matrix.grad = kernel.grad.flatten(1)
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        losses.append(loss.item())
        if step % 250 == 0 or step == steps:
            print(f"step {step}: loss {np.mean(losses[-250:]):.4f}, {time.process_time():.0f} s", flush=True)
            network.save(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12_000)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    train(**vars(parser.parse_args()))
