//! Loads the kernel programs, and chooses the cgroups that they record. A cgroup that is recorded
//! has a *watch*, which names its sandbox and the slot of shared memory that counts its lost
//! events.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fmt, io};

use aya::maps::{Array, HashMap, Map};
use aya::programs::cgroup_sock_addr::CgroupSockAddrLink;
use aya::programs::raw_trace_point::RawTracePointLink;
use aya::programs::{CgroupAttachMode, CgroupSockAddr, ProgramError, RawTracePoint};
use aya::{Ebpf, VerifierLogLevel};
use detonate_common::config::{SLOTS, Slot, Watch};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, fstatfs};

use super::diagnostics::{LogForwarder, forward_log, load_error};
use super::plan::Selection;
use super::ring::{SharedMemory, page_size};
use super::{HandleInfo, Handles, TracerOptions, config, loading};
use detonate_evidence::SandboxId;
use detonate_evidence::error::{Context, Error, Result};

const DEFAULT_RING_BYTES: u32 = 16 << 20;
const MAX_RING_BYTES: u32 = 1 << 30;
/// The programs whose skipped runs are lost events. Each is named for its tracepoint.
const ESSENTIAL: [&str; 4] =
    ["sys_exit", "sched_process_fork", "sched_process_exec", "sched_process_exit"];
/// The programs that only add to the events of those.
const DETAILS: [&str; 3] = ["sys_enter", "signal_deliver", "signal_generate"];
/// The programs that only evidence needs.
const HANDSHAKES: &str = "inet_sock_set_state";
const DESTINATIONS: [&str; 4] = ["connect4", "connect6", "sendmsg4", "sendmsg6"];
/// The program that only `-v` needs, and its tracepoint.
const LOG: (&str, &str) = ("log_exec", "sched_process_exec");
/// The longest wait for a closed link to end.
const LINK_PATIENCE: Duration = Duration::from_secs(10);

/// The loaded kernel programs. Dropping it detaches them.
pub struct Tracer {
    ebpf: Ebpf,
    tracepoints: Vec<&'static str>,
    destinations: &'static [&'static str],
    /// The tracepoints' links. They slow the whole host, so they exist only while there is a watch.
    attached: Vec<RawTracePointLink>,
    watches: BTreeMap<SandboxId, Watched>,
    shared: SharedMemory,
    next_slot: usize,
    ring_bytes: u32,
    _logging: Option<LogForwarder>,
}

struct Watched {
    cgroup: u64,
    slot: usize,
    _links: Vec<CgroupSockAddrLink>,
}

impl fmt::Debug for Tracer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracer").field("sandboxes", &self.watches.keys()).finish_non_exhaustive()
    }
}

impl Tracer {
    /// Loads the programs. They record nothing until [`Tracer::watch`].
    pub fn load(options: &TracerOptions) -> Result<Self> {
        Self::load_for(options, &Selection::evidence())
    }

    pub(super) fn load_for(options: &TracerOptions, selection: &Selection) -> Result<Self> {
        // aya's look at the kernel's features mostly waits, so it can overlap our own.
        std::thread::spawn(aya::features);
        // The casts only add speed, so a kernel that objects to them gets the programs without.
        Self::try_load(options, selection, true).or_else(|error| {
            log::debug!("{}; trying again with plain BPF helpers", error.message);
            Self::try_load(options, selection, false)
        })
    }

    fn try_load(options: &TracerOptions, selection: &Selection, casts: bool) -> Result<Self> {
        let page = page_size() as u32;
        let ring_bytes = options.ring_bytes.unwrap_or(DEFAULT_RING_BYTES);
        let ring_bytes = ring_bytes.clamp(page, MAX_RING_BYTES).next_power_of_two();
        let patched = config::configure(selection, ring_bytes, casts)?;
        let log_level = if options.verbose { aya_log::Level::Debug as u8 } else { 0 };
        // A log slows the verifier, and is of use only for the failure that is reported.
        let verifier = if casts { VerifierLogLevel::DISABLE } else { VerifierLogLevel::default() };
        let mut ebpf = loading::loader()
            .allow_unsupported_maps()
            .verifier_log_level(verifier)
            .override_global("CONFIG", bytemuck::bytes_of(&patched.config), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("RING", ring_bytes)
            .load(patched.object())
            .map_err(load_error)?;

        let mut tracepoints = [ESSENTIAL.as_slice(), &DETAILS].concat();
        tracepoints.extend(selection.terse.then_some(HANDSHAKES));
        tracepoints.extend(options.verbose.then_some(LOG.0));
        let destinations: &[_] = if selection.terse { &DESTINATIONS } else { &[] };
        loading::verify(&mut ebpf, &[&tracepoints, destinations].concat()).map_err(load_error)?;
        Ok(Self {
            shared: SharedMemory::map(descriptor(&ebpf, "SHARED")).map_err(load_error)?,
            _logging: options.verbose.then(|| forward_log(&mut ebpf)).transpose()?,
            ebpf,
            tracepoints,
            destinations,
            attached: Vec::new(),
            watches: BTreeMap::new(),
            next_slot: 0,
            ring_bytes,
        })
    }

    /// Records the cgroup v2 folder `cgroup`, and all below it, as `sandbox`.
    pub fn watch(&mut self, cgroup: &Path, sandbox: impl Into<SandboxId>) -> Result<()> {
        let sandbox = sandbox.into();
        let what = format!("cannot trace {}", cgroup.display());
        let folder = File::open(cgroup).context(&what)?;
        if fstatfs(&folder).context(&what)?.filesystem_type() != CGROUP2_SUPER_MAGIC {
            return Err(Error::new(format!("{what}: it is not in a cgroup v2 hierarchy")));
        }
        let id = folder.metadata().context(&what)?.ino();
        self.unwatch(sandbox);
        // Slots are taken in turn, so that a reader can still collect an ended sandbox's losses.
        let slot = (self.next_slot..self.next_slot + SLOTS)
            .map(|slot| slot % SLOTS)
            .find(|slot| self.watches.values().all(|watched| watched.slot != *slot))
            .ok_or_else(|| Error::new(format!("{what}: {SLOTS} sandboxes are traced already")))?;
        self.next_slot = slot + 1;
        let watch = Watch::new(sandbox.into(), slot);
        let Slot { watch: owner, lost, stdio: [input, output] } = &self.shared.slots[slot];
        for (word, value) in [(lost, 0), (input, 0), (output, 0), (owner, watch.0)] {
            word.store(value, Ordering::SeqCst);
        }

        let mut links = Vec::new();
        for name in self.destinations {
            let program = program::<CgroupSockAddr>(&mut self.ebpf, name);
            let link = program.attach(&folder, CgroupAttachMode::Single).map_err(load_error)?;
            links.push(program.take_link(link).map_err(load_error)?);
        }
        self.watches.insert(sandbox, Watched { cgroup: id, slot, _links: links });
        self.activate(id, watch).inspect_err(|_| self.unwatch(sandbox))
    }

    /// Publishes `watch` to the programs, and attaches them if it is the first.
    fn activate(&mut self, cgroup: u64, watch: Watch) -> Result<()> {
        self.watched_cgroups().insert(cgroup, watch.0, 0).map_err(load_error)?;
        self.replace_cached(cgroup, 0, [cgroup, watch.0]);
        self.publish_oldest()?;
        for name in &self.tracepoints[self.attached.len()..] {
            let program = program::<RawTracePoint>(&mut self.ebpf, name);
            let link = attach(program, if *name == LOG.0 { LOG.1 } else { name });
            self.attached.push(link.map_err(load_error)?);
        }
        Ok(())
    }

    /// Stops recording `sandbox`, if it is watched.
    pub fn unwatch(&mut self, sandbox: impl Into<SandboxId>) {
        let Some(watched) = self.watches.remove(&sandbox.into()) else { return };
        _ = self.watched_cgroups().remove(&watched.cgroup);
        self.replace_cached(watched.cgroup, watched.cgroup, [0, 0]);
        _ = self.publish_oldest();
        if self.watches.is_empty() {
            self.attached.clear();
        }
    }

    /// What a [`Recorder`](super::Recorder) needs.
    pub fn handles(&self) -> Result<Handles> {
        let maps = ["RING", "SHARED"].map(|name| descriptor(&self.ebpf, name).try_clone_to_owned());
        // A program's own descriptor would let its holder attach it elsewhere. This only reads
        // its statistics.
        let statistics = ESSENTIAL.map(|name| {
            let program = self.ebpf.program(name).and_then(|program| program.fd().ok());
            let number = program.ok_or(ErrorKind::NotFound)?.as_fd().as_raw_fd();
            File::open(format!("/proc/self/fdinfo/{number}")).map(OwnedFd::from)
        });
        let descriptors = maps.into_iter().chain(statistics).collect::<io::Result<_>>();
        let descriptors = descriptors.context("cannot share the tracer's ring")?;
        Ok(Handles { descriptors, info: HandleInfo { ring_bytes: self.ring_bytes } })
    }

    fn watched_cgroups(&mut self) -> HashMap<&mut aya::maps::MapData, u64, u64> {
        let map = self.ebpf.map_mut("WATCHES").and_then(|map| map.try_into().ok());
        map.expect("the embedded object has this map")
    }

    /// Writes `entry` at the index for `cgroup` in `WATCH_CACHE`, if the cgroup `holder` is there
    /// now. A free index holds 0.
    fn replace_cached(&mut self, cgroup: u64, holder: u64, entry: [u64; 2]) {
        let (map, index) = (self.ebpf.map_mut("WATCH_CACHE"), (cgroup % SLOTS as u64) as u32);
        if let Some(Ok(mut array)) = map.map(Array::<_, [u64; 2]>::try_from)
            && array.get(&index, 0).is_ok_and(|[id, _]| id == holder)
        {
            _ = array.set(index, entry, 0);
        }
    }

    /// The programs skip any cgroup with a smaller ID than all that are watched.
    fn publish_oldest(&mut self) -> Result<()> {
        let oldest = self.watches.values().map(|watched| watched.cgroup).min().unwrap_or(u64::MAX);
        let map = self.ebpf.map_mut("OLDEST_CGROUP").expect("the embedded object has this map");
        Array::try_from(map).and_then(|mut array| array.set(0, oldest, 0)).map_err(load_error)
    }
}

/// A child that another thread has forked keeps our links open until its exec. Older kernels refuse to
/// attach a program again meanwhile, so this waits. Newer ones attach it, and run it twice until then.
fn attach(program: &mut RawTracePoint, name: &str) -> Result<RawTracePointLink, ProgramError> {
    let deadline = Instant::now() + LINK_PATIENCE;
    loop {
        match program.attach(name) {
            Err(ProgramError::SyscallError(error))
                if error.io_error.kind() == ErrorKind::AlreadyExists
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(1));
            }
            link => return program.take_link(link?),
        }
    }
}

fn program<'a, T>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut T
where
    &'a mut T: TryFrom<&'a mut aya::programs::Program>,
{
    let program = ebpf.program_mut(name).and_then(|program| program.try_into().ok());
    program.expect("the embedded object has this program")
}

fn descriptor<'a>(ebpf: &'a Ebpf, name: &str) -> BorrowedFd<'a> {
    match ebpf.map(name) {
        Some(Map::RingBuf(map) | Map::Array(map)) => map.fd().as_fd(),
        _ => unreachable!("the embedded object has the map {name}"),
    }
}
