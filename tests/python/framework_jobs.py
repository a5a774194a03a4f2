"""Trains a line in the framework that the first argument names, switched as the manual says.

Each rank prints whether Sennit served it, and its weights.
"""

import sys

import torch
import torch.distributed as dist

import sennit.torch

X = torch.randn(256, 3, generator=torch.Generator().manual_seed(0))
ROWS = [{"x": x, "labels": x @ torch.tensor([2.0, -3.0, 0.5])} for x in X]


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(3))

    def forward(self, x, labels):
        return (((x @ self.weights - labels) ** 2).mean(),)


def optimizer_of(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


def own_batches():
    own = ROWS[dist.get_rank() :: dist.get_world_size()]
    return list(torch.utils.data.DataLoader(own, batch_size=8)) * 4


def result_of(model):
    weights = [round(weight, 2) for weight in next(model.parameters()).tolist()]
    return f"served {sennit.torch.serves()} of {dist.get_world_size()}, fitted {weights}\n"


def trainer():
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        "out",
        use_cpu=True,
        num_train_epochs=4,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        save_strategy="no",
        disable_tqdm=True,
    )
    model = Line()
    Trainer(model, arguments, train_dataset=ROWS, optimizers=(optimizer_of(model), None)).train()
    sys.stdout.write(result_of(model))


def lightning():
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.strategies import DDPStrategy

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.line = Line()

        def training_step(self, batch):
            return self.line(**batch)[0]

        def configure_optimizers(self):
            return optimizer_of(self)

    strategy = DDPStrategy(process_group_backend="sennit")
    fitter = Trainer(accelerator="cpu", devices=2, strategy=strategy, max_epochs=4, barebones=True)
    fitter.fit(module := Module(), torch.utils.data.DataLoader(ROWS, batch_size=8))
    sys.stdout.write(result_of(module))


def deepspeed():
    import deepspeed

    deepspeed.init_distributed(dist_backend="sennit")
    model = Line()
    config = {
        "train_micro_batch_size_per_gpu": 8,
        "zero_optimization": {"stage": 2},
        "zero_allow_untested_optimizer": True,
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer_of(model), config=config)
    for batch in own_batches():
        engine.backward(engine(**batch)[0])
        engine.step()
    sys.stdout.write(result_of(model))


def ray_train():
    from pathlib import Path

    import ray
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer, prepare_model

    folder = Path.cwd()

    def train():
        model = prepare_model(Line())
        optimizer = optimizer_of(model)
        for batch in own_batches():
            optimizer.zero_grad()
            model(**batch)[0].backward()
            optimizer.step()
        (folder / f"{dist.get_rank()}.result").write_text(result_of(model))

    ray.init(num_cpus=4, include_dashboard=False, _node_ip_address="10.77.0.1")
    TorchTrainer(
        train,
        torch_config=TorchConfig(backend="sennit"),
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=str(folder)),
    ).fit()
    sys.stdout.write("".join(file.read_text() for file in folder.glob("*.result")))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
