"""Makes Python's timed waits follow the moved clock.

If the monotonic clock is moved, a wait for a lock would last for over a year: it ends in `sem_clockwait`, which
libfaketime leaves alone. If it is not, `time.sleep` would fail: libfaketime 0.9.10 moves its deadline all the same.
"""

import _thread
import os
import select
import threading
import time

# In the moved clock's seconds.
POLL_INTERVAL = 0.2


class Waiter:
    """The lock on which `Condition.wait` blocks, and so `Event`, `Timer` and `Queue` too."""

    def __init__(self) -> None:
        self.lock = _thread.allocate_lock()

    def __getattr__(self, name: str) -> object:
        return getattr(self.lock, name)

    def __enter__(self) -> bool:
        return self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if not blocking or timeout < 0:
            return self.lock.acquire(blocking)
        deadline = time.monotonic() + timeout
        while not self.lock.acquire(False):
            if time.monotonic() >= deadline:
                return False
            time.sleep(POLL_INTERVAL)
        return True


def sleep(seconds: float) -> None:
    select.select([], [], [], seconds)


if os.environ.get("FAKETIME_DONT_FAKE_MONOTONIC") == "1":
    vars(time)["sleep"] = sleep
else:
    vars(threading)["_allocate_lock"] = Waiter
