"""The state of a lock, as every controller reports it."""

from enum import IntEnum

from photonest.servo.settings import ServoState


class LockState(IntEnum):
    """The values of the column `lock_state`."""

    LOCKED = 0
    """The loop is closed."""
    CHECKING = 1
    """Test steps verify the gain."""
    HOLDING = 2
    """The output does not move: after drift, a gap or silence, or while the error's sign is ambiguous."""
    SATURATED = 3
    """The loop is closed, but the output is at a limit."""
    SEARCHING = 4
    """The output sweeps to find the line, or the fixed-point servo is acquiring it."""
    STOPPED = 5
    """The run is ending."""

    @property
    def label(self) -> str:
        """The name in lower case, such as "locked"."""
        return self.name.lower()


_LOCK_STATES = {
    ServoState.STOPPED: LockState.STOPPED,
    ServoState.LOCKED: LockState.LOCKED,
    ServoState.SATURATED: LockState.SATURATED,
    ServoState.ACQUIRING: LockState.SEARCHING,
    ServoState.PROBING: LockState.SEARCHING,
}


def get_lock_state(state: ServoState) -> LockState:
    return _LOCK_STATES.get(state, LockState.HOLDING)
