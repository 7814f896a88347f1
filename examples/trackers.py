"""Callbacks for Weights & Biases, offline, and for MLflow, in a local folder."""

import atexit
import math
from pathlib import Path


class WeightsAndBiases:
    def __init__(self) -> None:
        self.run = None

    def __call__(self, metrics: dict[str, float], settings: dict[str, dict]) -> None:
        import wandb

        if self.run is None:
            self.run = wandb.init(
                project="epg", config=settings, mode="offline", reinit="create_new"
            )
            atexit.register(self.run.finish)
        self.run.log(known(metrics), step=metrics["epoch"])


class Mlflow:
    def __init__(self) -> None:
        self.client = self.run = None

    def __call__(self, metrics: dict[str, float], settings: dict[str, dict]) -> None:
        import mlflow

        if self.run is None:
            Path("mlruns").mkdir(exist_ok=True)
            self.client = mlflow.MlflowClient("sqlite:///mlruns/mlflow.db")
            self.run = self.client.create_run(experiment_id="0").info.run_id
            atexit.register(self.client.set_terminated, self.run)
            for section, values in settings.items():
                for key, value in values.items():
                    self.client.log_param(self.run, f"{section}.{key}", value)
        for name, value in known(metrics).items():
            self.client.log_metric(self.run, name, value, step=metrics["epoch"])


def known(metrics: dict[str, float]) -> dict[str, float]:
    """An epoch with no periodic test has NaN for it."""
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
