//! Lets a thread that waits on the ring sleep until the kernel programs or another thread wake it.
//! The programs do so only when the ring's fill reaches a mark that the sleeper has set.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::ring::Ring;

pub(super) struct Waker {
    epoll: Epoll,
    event: EventFd,
}

impl Waker {
    pub(super) fn new(ring: &Ring) -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        // On edges only: records that are waiting must not end the sleep.
        for source in [ring.as_fd(), event.as_fd()] {
            epoll.add(source, EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0))?;
        }
        Ok(Self { epoll, event })
    }

    pub(super) fn wake(&self) {
        _ = self.event.write(1);
    }

    pub(super) fn sleep(&self, at_most: Duration) {
        let timeout = EpollTimeout::try_from(at_most).unwrap_or(EpollTimeout::NONE);
        _ = self.epoll.wait(&mut [EpollEvent::empty(); 2], timeout);
    }
}
