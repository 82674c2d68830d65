"""Whether calls of one size end sooner on the calling thread or on workers, which take time to wake."""

from __future__ import annotations

from collections import deque

# The first call after a change finds no buffers to reuse, so the second one counts.
_CALLS_OF_A_TRIAL = 2
_FREE_TRIAL_SECONDS = 0.5
_WORK_PER_TRIAL = 50
"""Later trials of the slower way take no more than one part in this many of the time."""


class Pace:
    def __init__(self, workers: int) -> None:
        self.on_workers = True
        """The way for the next call."""
        self._workers = workers
        self._seconds: dict[bool, deque[float]] = {way: deque(maxlen=4) for way in (False, True)}
        self._trial_calls = _CALLS_OF_A_TRIAL
        self._since_trial = 0.0

    def record(self, seconds: float) -> None:
        self._seconds[self.on_workers].append(seconds)
        self._since_trial += seconds
        self._trial_calls -= 1
        if self._trial_calls > 0:
            return
        shared, is_untried = min(self._seconds[True]), not self._seconds[False]
        alone = shared * self._workers if is_untried else min(self._seconds[False])
        self.on_workers = shared <= alone
        cost = _CALLS_OF_A_TRIAL * max(shared, alone)
        if self._since_trial > _WORK_PER_TRIAL * cost or (is_untried and cost < _FREE_TRIAL_SECONDS):
            self.on_workers = not self.on_workers
            self._seconds[self.on_workers].clear()
            self._trial_calls, self._since_trial = _CALLS_OF_A_TRIAL, 0.0
