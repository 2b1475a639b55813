//! The thread that holds one sandbox, from its creation until the caller forgets it.

use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};

use rustix::process::Signal;

use super::protocol::{Action, Notice};
use super::service::{Caller, answer_for_the_dead};
use super::supply::Supply;
use crate::redirect::{self, Redirect};
use crate::sandbox::Exit;
use crate::sandbox::instance::{Built, Instance};
use crate::sandbox::order::Order;
use crate::tracer::Tracer;
use detonate_evidence::error::{Error, Result};

/// A probe that may still be loading.
pub(super) type SharedProbe = Arc<OnceLock<Result<Mutex<Tracer>>>>;

pub(super) struct Keeper {
    pub(super) caller: Caller,
    pub(super) supply: Arc<Supply>,
    pub(super) probe: Option<SharedProbe>,
    pub(super) sandbox: u64,
    pub(super) scope: u32,
}

type Actions = mpsc::Receiver<(u64, Action)>;

impl Keeper {
    /// Answers the request `id`, and then the `actions`.
    pub(super) fn run(self, id: u64, order: Order, sources: Vec<OwnedFd>, actions: &Actions) {
        let traced = !order.untraced;
        match self.build(order, sources) {
            Err(error) => {
                self.caller.reply(id, Err::<(), _>(error));
                self.caller.notify(&Notice::Drained { sandbox: self.sandbox });
            }
            Ok((Built { instance, description, descriptors }, redirect)) => {
                self.caller.reply_with(id, Ok((description, descriptors)));
                let destroy = self.keep(&instance, actions);
                if traced {
                    _ = self.with_probe(|probe| {
                        probe.unwatch(self.scope);
                        Ok(())
                    });
                }
                drop(redirect);
                let removed = instance.remove();
                if let Some(id) = destroy {
                    self.caller.reply(id, removed);
                }
            }
        }
        let Self { caller, probe, .. } = self;
        drop(probe);
        for (id, action) in actions {
            answer_for_the_dead(&caller, id, action);
        }
    }

    fn build(&self, order: Order, sources: Vec<OwnedFd>) -> Result<(Built, Option<Redirect>)> {
        let (traced, ports) =
            (!order.untraced, order.sinkhole.then(|| order.loopback_ports.clone()));
        let mut built = self.supply.build(order, sources)?;
        let mut redirect = None;
        if let Some(ports) = ports {
            let (sockets, attached) = redirect::attach(built.instance.network()?.as_fd(), &ports)?;
            built.descriptors.extend(sockets);
            redirect = Some(attached);
        }
        if traced {
            self.with_probe(|probe| probe.watch(built.instance.cgroup(), self.scope))?;
        }
        Ok((built, redirect))
    }

    fn with_probe(&self, work: impl FnOnce(&mut Tracer) -> Result<()>) -> Result<()> {
        let slot = self.probe.as_ref().ok_or_else(|| Error::new("the probe is not loaded"))?;
        let probe = slot.wait().as_ref().map_err(Error::clone)?;
        work(&mut probe.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Returns when every process is dead, with the request that asked for that, if one did.
    fn keep(&self, instance: &Instance, actions: &Actions) -> Option<u64> {
        let (caller, sandbox) = (&self.caller, self.sandbox);
        let exited = |exit| caller.notify(&Notice::Exited { sandbox, exit });
        let never_ran = || exited(Exit { signal: Some(libc::SIGKILL), ..Exit::default() });
        let drained = || caller.notify(&Notice::Drained { sandbox });
        std::thread::scope(|threads| {
            let mut released = false;
            let destroy = loop {
                match actions.recv() {
                    Ok((id, Action::Release)) if released => caller.reply(id, Ok(())),
                    Ok((id, Action::Release)) => {
                        released = true;
                        // A frozen init does not answer, and must still be killed if the caller goes.
                        threads.spawn(move || {
                            let result = instance.release();
                            let runs = result.is_ok();
                            caller.reply(id, result);
                            if runs {
                                instance.supervise(exited)
                            } else {
                                never_ran()
                            }
                            drained();
                        });
                    }
                    Ok((_, Action::Signal(number))) => {
                        Signal::from_named_raw(number).inspect(|&signal| instance.signal(signal));
                    }
                    Ok((id, Action::Inspect)) => caller.reply(id, Ok(instance.limits_reached())),
                    Ok((id, Action::Destroy)) => break Some(id),
                    Err(mpsc::RecvError) => break None,
                }
            };
            instance.kill();
            if !released {
                never_ran();
                drained();
            }
            destroy
        })
    }
}
