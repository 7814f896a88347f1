"""The sizes of an environment, as a policy sees it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shapes:
    """An action is a flat vector: the continuous numbers, then a one-hot for each choice."""

    observations: int
    continuous: int
    choices: tuple[int, ...] = ()  # how many options each discrete choice has

    @property
    def actions(self) -> int:
        return self.continuous + sum(self.choices)

    @property
    def choice_columns(self) -> list[slice]:
        """Where each choice's one-hot lies in an action."""
        columns, start = [], self.continuous
        for options in self.choices:
            columns.append(slice(start, start + options))
            start += options
        return columns

    def __str__(self) -> str:
        actions = [f"{self.continuous} continuous actions"] if self.continuous else []
        if self.choices:
            actions.append(f"discrete actions with {list(self.choices)} options")
        return " and ".join([f"{self.observations} observations", *actions])
