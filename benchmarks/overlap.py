"""Whether a teacher learns less when its generations of rehearsals overlap."""

from experiments import TUNING_SEED, evolved, number, print_table, returns, tested

RUNS = (("DirHopper", 256, 15), ("DirHalfCheetah", 256, 15), ("DirHopper", 32, 60))
EPOCHS, UPDATES = 4, 8  # lifetimes are short, since they do not move the teacher


def teacher_return(env: str, population: int, generations: int, overlap: bool, seed: int) -> float:
    name = f"overlap-{overlap}-{env}-{population}-{seed}"
    settings = {"rehearsal.generations": generations, "rehearsal.overlap": overlap}
    options = {"population": population, "epochs": EPOCHS, "updates": UPDATES, "seed": seed}
    run = evolved(name, env=env, set=settings, **options)
    return float(returns(tested(name, run / "thetas/last.npz"), "teacher").mean())


def main() -> None:
    rows, seeds = [], range(TUNING_SEED, TUNING_SEED + 3)
    for env, population, generations in RUNS:
        cells = [
            "; ".join(number(teacher_return(env, population, generations, how, n)) for n in seeds)
            for how in (False, True)
        ]
        rows.append([f"`{env}`", f"{EPOCHS * generations} of {population}", *cells])
    print_table(["Family", "Generations", "In turn", "Overlapping"], rows)


if __name__ == "__main__":
    main()
