"""Any function, with a built-in strategy and with one of your own. It also runs under mpirun."""

import numpy as np

import epg


def bumpy_bowl(x: np.ndarray) -> float:
    """Its lowest value is 0, where every number is 1. Other dips lie all round."""
    return float(np.sum((x - 1) ** 2 + 0.2 * (1 - np.cos(2 * np.pi * x))))


class CrossEntropy:
    """Fits a Gaussian to the best quarter of each generation."""

    def __init__(self, sigma: float = 0.1) -> None:
        self.sigma = sigma

    def init(self, start: np.ndarray) -> dict:
        return {"theta": start, "spread": np.full(len(start), self.sigma)}

    def ask(self, state: dict, population: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(state["theta"], state["spread"], (population, len(state["theta"])))

    def tell(self, state: dict, candidates: np.ndarray, fitness: np.ndarray) -> dict:
        elite = candidates[np.argsort(-fitness)[: len(fitness) // 4]]
        # Measured from the old centre, so that the search does not shrink while it still moves.
        spread = np.sqrt(np.mean((elite - state["theta"]) ** 2, axis=0))
        return {"theta": elite.mean(0), "spread": spread}


if __name__ == "__main__":
    for algo, name in (("cma", "CMA-ES"), (CrossEntropy, "Cross-entropy")):
        best = epg.minimize(bumpy_bowl, np.zeros(4), algo=algo, population=32, epochs=60)
        print(f"{name}: {best.value:.3g} at {best.x.round(3)}")
