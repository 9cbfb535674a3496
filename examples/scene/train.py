"""Fits a small network to the point cloud of a ring, and finds the ring in a picture of it.

python train.py
python train.py logger=otel+rerun logger.otel.endpoint=localhost:4318
"""

import math
from collections.abc import Iterator

import hydra
import numpy as np
import rerun as rr
import torch
from omegaconf import DictConfig
from torch import Tensor, nn

import burn_telemetry as bt

CLASSES = {1: "ring"}
PIXELS, REACH = 96, 2.0


def ring(angles: Tensor) -> Tensor:
    """The points of a bent torus at pairs of angles."""
    around, across = angles.unbind(1)
    radius = 1 + 0.3 * across.cos()
    height = 0.3 * across.sin() + 0.25 * (2 * around).sin()
    return torch.stack([radius * around.cos(), radius * around.sin(), height], 1)


def random_angles(count: int) -> Tensor:
    return torch.rand(count, 2) * 2 * math.pi


def batches(steps: int) -> Iterator[tuple[Tensor, Tensor]]:
    for _ in range(steps):
        angles = random_angles(256)
        yield angles, ring(angles) + 0.02 * torch.randn(256, 3)


class Surface(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 3)
        )

    def forward(self, angles: Tensor) -> Tensor:
        return self.layers(torch.cat([angles.cos(), angles.sin()], 1))


def from_above(points: np.ndarray) -> np.ndarray:
    """How many points fall on each pixel."""
    view = [[-REACH, REACH]] * 2
    return np.histogram2d(points[:, 1], points[:, 0], PIXELS, view)[0]


def detection(cloud: np.ndarray, fitted: np.ndarray) -> bt.Image:
    """The cloud from above, with the box and the mask of where the network puts the ring."""
    seen, mask = from_above(cloud), from_above(fitted) > 0
    corners = np.concatenate([fitted[:, :2].min(0), fitted[:, :2].max(0)])
    overlap = (mask & (seen > 0)).sum() / (mask | (seen > 0)).sum()
    box = {"xyxy": (corners + REACH) / (2 * REACH) * PIXELS, "label": "ring", "score": overlap}
    pixels = np.sqrt(seen / seen.max())
    ids = np.where(mask, 1, -1)  # a negative id leaves a pixel as it is
    return bt.Image(pixels, boxes=[box], masks={"fitted": ids}, classes=CLASSES)


# Hydra 1.3 warns without version_base, and 1.4 warns with it.
VERSION = {"version_base": None} if hydra.__version__.startswith("1.3") else {}


@hydra.main(config_path="conf", config_name="config", **VERSION)
def main(cfg: DictConfig) -> None:
    torch.manual_seed(cfg.seed)
    model = Surface()
    optimizer = torch.optim.Adam(model.parameters(), cfg.lr)
    held_out = random_angles(6000)
    cloud = ring(held_out).numpy()

    with bt.start(cfg) as run:
        run.expect(steps=cfg.steps)
        run.log({"scene": rr.ViewCoordinates.RIGHT_HAND_Z_UP}, static=True)
        run.log({"scene/cloud": rr.Points3D(cloud, colors=(110, 110, 110))}, static=True)
        for step, (angles, points) in enumerate(run.timed(batches(cfg.steps), "data")):
            with run.span("forward"):
                loss = (model(angles) - points).square().mean()
            with run.span("backward"):
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            run.log({"train/loss": loss}, step)
            if step % cfg.draw_every == 0 or step == cfg.steps - 1:
                with run.span("validate"), torch.no_grad():
                    fitted = model(held_out).numpy()
                error = np.linalg.norm(fitted - cloud, axis=1)
                red = np.clip(error / 0.1, 0, 1)[:, None]
                colors = (red * (255, 80, 60) + (1 - red) * (60, 200, 255)).astype(np.uint8)
                values = {
                    "val/distance": error.mean(),
                    "scene/fitted": rr.Points3D(fitted, colors=colors, radii=0.012),
                    "scene/bounds": rr.Boxes3D(
                        mins=fitted.min(0), sizes=np.ptp(fitted, axis=0), fill_mode="MajorWireframe"
                    ),
                    "detections": detection(cloud, fitted),
                }
                run.log(values, step)


if __name__ == "__main__":
    main()
