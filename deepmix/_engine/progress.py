"""How a fit shows its iterations."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Progress:
    """Shows nothing."""

    @contextmanager
    def of_start(self, index: int, max_iter: int) -> Iterator[None]:
        yield

    def iterated(self, objective: float, change: float, sizes: tuple[int, ...]) -> None:
        pass

    def ended(self, converged: bool, objective: float) -> None:
        pass


class Printed(Progress):
    """Prints every so many iterations, as scikit-learn does."""

    def __init__(self, detailed: bool, interval: int) -> None:
        self.detailed, self.interval = detailed, interval

    @contextmanager
    def of_start(self, index: int, max_iter: int) -> Iterator[None]:
        print(f"Initialization {index}")
        self.count, self.began = 0, time.perf_counter()
        yield

    def iterated(self, objective: float, change: float, sizes: tuple[int, ...]) -> None:
        self.count += 1
        if self.count % self.interval == 0:
            detail = f"\t time {time.perf_counter() - self.began:.3f}s\t change {change:.5f}"
            print(f"  Iteration {self.count}{detail if self.detailed else ''}")

    def ended(self, converged: bool, objective: float) -> None:
        detail = f" Lower bound {objective:.5f}." if self.detailed else ""
        print(f"Initialization {'converged' if converged else 'did not converge'}.{detail}")


class Bar(Progress):
    @contextmanager
    def of_start(self, index: int, max_iter: int) -> Iterator[None]:
        from tqdm.auto import tqdm

        with tqdm(total=max_iter, desc="EM") as self.bar:
            yield

    def iterated(self, objective: float, change: float, sizes: tuple[int, ...]) -> None:
        self.bar.set_postfix(layers=sizes[1:], objective=f"{objective:.3f}", refresh=False)
        self.bar.update()
