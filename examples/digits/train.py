"""Classifies scikit-learn's handwritten digits with a small network.

python train.py logger=console+tensorboard
python train.py -m lr=0.1,0.01 seed=0,1 logger=tensorboard+rerun
"""

import hydra
import torch
from omegaconf import DictConfig
from sklearn.datasets import load_digits
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import train_test_split
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import burn_telemetry as bt


def load_data() -> tuple[TensorDataset, TensorDataset]:
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    train, val = train_test_split(range(len(labels)), random_state=0, stratify=digits.target)
    return TensorDataset(images[train], labels[train]), TensorDataset(images[val], labels[val])


def build_model(hidden: int) -> nn.Module:
    model = nn.Sequential()
    model.add_module("conv", nn.Conv2d(1, 8, kernel_size=3, padding=1))
    model.add_module("features", nn.Sequential(nn.ReLU(), nn.Flatten()))
    model.add_module("hidden", nn.Linear(8 * 8 * 8, hidden))
    model.add_module("relu", nn.ReLU())
    model.add_module("output", nn.Linear(hidden, 10))
    return model


def enlarge(images: Tensor) -> Tensor:
    return nn.functional.interpolate(images, scale_factor=8)


@torch.no_grad()
def validate(run: bt.Run, model: nn.Module, data: TensorDataset, step: int) -> float:
    images, labels = data.tensors
    logits = model(images)
    losses = cross_entropy(logits, labels, reduction="none")
    guesses = logits.argmax(dim=1)
    accuracy = (guesses == labels).float().mean().item()

    hardest = losses.topk(16).indices
    caption = ", ".join(f"{labels[i]} read as {guesses[i]}" for i in hardest[:4])
    confusion = [[digit, *row] for digit, row in enumerate(confusion_matrix(labels, guesses))]
    run.log(
        {
            "val/loss": losses.mean(),
            "val/accuracy": accuracy,
            "val/hardest": bt.Image(enlarge(images[hardest]), caption=caption),
            "val/confusion": bt.Table(confusion, columns=["digit", *map(str, range(10))]),
            "weights": {name: bt.Histogram(p) for name, p in model.named_parameters()},
        },
        step=step,
        level="epoch",
    )
    return accuracy


# Hydra 1.3 warns without version_base, and 1.4 warns with it.
VERSION = {"version_base": None} if hydra.__version__.startswith("1.3") else {}


@hydra.main(config_path="conf", config_name="config", **VERSION)
def main(cfg: DictConfig) -> float:
    torch.set_num_threads(1)  # on a model this small, threads only wait for each other
    torch.manual_seed(cfg.seed)
    train_data, val_data = load_data()
    loader = DataLoader(train_data, cfg.batch_size, shuffle=True)
    model = build_model(cfg.hidden)
    optimizer = torch.optim.SGD(model.parameters(), cfg.lr, momentum=0.9)

    with bt.start(cfg) as run:
        run.define("val/accuracy", format=".1%", goal="max")
        run.define("val/loss", format=".3f", goal="min")
        run.define("train/loss", format=".3f")
        run.define("train/accuracy", format=".1%")
        run.define("train/throughput", unit="samples/s", format=".0f", reduce="rate", warmup=5)
        run.expect(epochs=cfg.epochs, steps=cfg.epochs * len(loader))
        run.log_params({"parameters": sum(p.numel() for p in model.parameters())})
        run.log({"train/samples": bt.Image(enlarge(train_data.tensors[0][:16]))}, 0, level="fit")

        step, best = 0, -1.0
        for epoch in range(cfg.epochs):
            for images, labels in loader:
                logits = model(images)
                loss = cross_entropy(logits, labels)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()

                step += 1
                run.log({"train/loss": loss}, step=step)
                hits = logits.argmax(dim=1) == labels
                run.update("train/accuracy", hits.float().mean(), n=len(labels))
                run.update("train/throughput", len(labels))

            accuracy = validate(run, model, val_data, step)
            if accuracy > best:
                best, checkpoint = accuracy, run.dir / "model.pt"
                torch.save(model.state_dict(), checkpoint)
                run.log_artifact(checkpoint, f"epoch-{epoch}.pt")
                run.alias(f"epoch-{epoch}.pt", "best", overwrite=True)
            run.end_epoch()
    return best


if __name__ == "__main__":
    main()
