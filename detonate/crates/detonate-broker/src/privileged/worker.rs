//! The broker's thread for one sandbox. It builds the sandbox, carries out the caller's actions on
//! it in order, and removes it when the caller destroys it, forgets it or goes away.

use std::os::fd::{AsFd as _, OwnedFd};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};

use rustix::process::Signal;

use super::factory::SandboxFactory;
use super::protocol::{Action, BrokerMessage, HandleId, RequestId};
use super::service::Responder;
use crate::redirect::{self, Redirect};
use crate::sandbox::Exit;
use crate::sandbox::instance::{Instance, NewSandbox};
use crate::sandbox::wire_spec::WireSpec;
use detonate_evidence::SandboxId;
use detonate_evidence::error::{Error, Result};
use detonate_tracer::Tracer;

/// A tracer that may still be loading.
pub(super) type SharedTracer = Arc<OnceLock<Result<Mutex<Tracer>>>>;

pub(super) struct SandboxWorker {
    pub(super) responder: Responder,
    pub(super) factory: Arc<SandboxFactory>,
    pub(super) tracer: Option<SharedTracer>,
    pub(super) handle: HandleId,
    pub(super) sandbox: SandboxId,
}

type Actions = mpsc::Receiver<(RequestId, Action)>;

impl SandboxWorker {
    /// Answers the request `id`, and then the `actions`.
    pub(super) fn run(
        self,
        id: RequestId,
        spec: WireSpec,
        sources: Vec<OwnedFd>,
        actions: &Actions,
    ) {
        let traced = !spec.untraced;
        match self.build(spec, sources) {
            Err(error) => {
                self.responder.reply(id, Err::<(), _>(error));
                self.notify_drained();
            }
            Ok((NewSandbox { instance, info, descriptors }, redirect)) => {
                self.responder.reply_with(id, Ok((info, descriptors)));
                let destroy = self.serve(&instance, actions);
                if traced {
                    _ = self.with_tracer(|tracer| {
                        tracer.unwatch(self.sandbox);
                        Ok(())
                    });
                }
                drop(redirect);
                let removed = instance.remove();
                if let Some(id) = destroy {
                    self.responder.reply(id, removed);
                }
            }
        }
        let Self { responder, tracer, .. } = self;
        drop(tracer);
        for (id, action) in actions {
            responder.reply_gone(id, action);
        }
    }

    fn build(
        &self,
        spec: WireSpec,
        sources: Vec<OwnedFd>,
    ) -> Result<(NewSandbox, Option<Redirect>)> {
        let (traced, ports) = (!spec.untraced, spec.sinkhole.then(|| spec.loopback_ports.clone()));
        let served_port = spec.served_port;
        let mut built = self.factory.build(spec, sources)?;
        if let Some(port) = served_port {
            built.descriptors.push(redirect::listen(built.instance.network()?.as_fd(), port)?);
        }
        let mut redirect = None;
        if let Some(ports) = ports {
            let (sockets, attached) = redirect::attach(built.instance.network()?.as_fd(), &ports)?;
            built.descriptors.extend(sockets);
            redirect = Some(attached);
        }
        if traced {
            self.with_tracer(|tracer| tracer.watch(built.instance.cgroup(), self.sandbox))?;
        }
        Ok((built, redirect))
    }

    fn with_tracer(&self, work: impl FnOnce(&mut Tracer) -> Result<()>) -> Result<()> {
        let slot = self.tracer.as_ref().ok_or_else(|| Error::new("the tracer is not loaded"))?;
        let tracer = slot.wait().as_ref().map_err(Error::clone)?;
        work(&mut tracer.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Returns when every process is dead, with the request that asked for that, if one did.
    fn serve(&self, instance: &Instance, actions: &Actions) -> Option<RequestId> {
        let responder = &self.responder;
        std::thread::scope(|threads| {
            let mut released = false;
            let destroy = loop {
                match actions.recv() {
                    Ok((id, Action::Release)) if released => responder.reply(id, Ok(())),
                    Ok((id, Action::Release)) => {
                        released = true;
                        // A frozen init does not answer, and must still be killed if the caller
                        // goes.
                        threads.spawn(move || self.release(instance, id));
                    }
                    Ok((_, Action::Signal(number))) => {
                        Signal::from_named_raw(number).inspect(|&signal| instance.signal(signal));
                    }
                    Ok((id, Action::LimitsReached)) => {
                        responder.reply(id, Ok(instance.limits_reached()))
                    }
                    Ok((id, Action::Listeners)) => responder.reply(id, Ok(instance.listeners())),
                    Ok((id, Action::Socket { is_ipv6 })) => {
                        responder.reply_with(id, instance.socket(is_ipv6).map(|it| ((), vec![it])))
                    }
                    Ok((id, Action::Destroy)) => break Some(id),
                    Err(mpsc::RecvError) => break None,
                }
            };
            instance.kill();
            if !released {
                self.notify_exited(killed());
                self.notify_drained();
            }
            destroy
        })
    }

    /// Starts the entrypoint, answers the request `id`, and returns when every process has ended.
    fn release(&self, instance: &Instance, id: RequestId) {
        let result = instance.release();
        let is_running = result.is_ok();
        self.responder.reply(id, result);
        if is_running {
            instance.supervise(|exit| self.notify_exited(exit));
        } else {
            self.notify_exited(killed());
        }
        self.notify_drained();
    }

    fn notify_exited(&self, exit: Exit) {
        self.responder.notify(&BrokerMessage::Exited { handle: self.handle, exit });
    }

    fn notify_drained(&self) {
        self.responder.notify(&BrokerMessage::Drained { handle: self.handle });
    }
}

/// How an entrypoint that never started counts as having ended.
fn killed() -> Exit {
    Exit { signal: Some(libc::SIGKILL), ..Exit::default() }
}
