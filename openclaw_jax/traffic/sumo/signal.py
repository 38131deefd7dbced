"""A ramp meter's signal in SUMO."""

from typing import Any

_YELLOW, _FIRST_YELLOW = 1, 8  # seconds; the first must stop traffic that is at full speed
_MOST_CREDIT = 2.0  # vehicles


class Signal:
    """Keeps to a rate by counting the vehicles on the loop behind its stop line.

    It earns credit at the rate, spends one for each vehicle, and is green while it has any. So it
    lets single vehicles go at low rates, and short platoons at high ones.
    """

    def __init__(self, sumo: Any, ramp: int) -> None:
        self._sumo, self._ramp = sumo, ramp
        self._rate: float | None = None
        self._credit, self._yellow, self._colour = 0.0, 0, "G"
        self._on_loop: set[str] = set()

    def set_rate(self, rate: float | None) -> None:
        """Meter to so many vehicles an hour, or with None, stay green."""
        if self._rate is None:
            self._credit, self._yellow = 0.0, _FIRST_YELLOW
        self._rate = rate

    def tick(self) -> None:
        """Choose the next second's colour."""
        before = self._on_loop
        self._on_loop = set(self._sumo.inductionloop.getLastStepVehicleIDs(f"passing{self._ramp}"))
        colour = "G"
        if self._rate is not None:
            earned = self._rate / 3600 - len(self._on_loop - before)
            self._credit = min(self._credit + earned, _MOST_CREDIT)
            if self._credit <= 0:
                colour, self._yellow = "y" if self._yellow > 0 else "r", self._yellow - 1
            elif self._colour != "G":
                self._yellow = _YELLOW
        if colour != self._colour:
            self._sumo.trafficlight.setRedYellowGreenState(f"on{self._ramp}", colour)
            self._colour = colour
