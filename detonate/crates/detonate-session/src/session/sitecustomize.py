"""Makes Python's timed waits follow the moved clock.

They end in `sem_clockwait`, which libfaketime leaves alone, and so would last for over a year.
"""

import _thread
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


vars(threading)["_allocate_lock"] = Waiter
