//! The `--max-…` flags of `trace`, `proxy` and `scan`, which limit the evidence and the sandbox's
//! resources. A flag that is not given leaves its limit at the default.

use clap::builder::FalseyValueParser;

use super::values::{cores, size};
use crate::{evidence, gateway, sandbox};

const LIMITS: &str = "Limits";

#[derive(Clone, Debug, Default, clap::Args)]
pub(super) struct LimitFlags {
    /// The longest message that is parsed. A longer one is forwarded unparsed [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = LIMITS)]
    max_message: Option<u64>,
    /// The deepest JSON that is parsed [default: 128]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(8..=1000), help_heading = LIMITS)]
    max_depth: Option<u16>,
    /// The most pages of one list [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = LIMITS)]
    max_pages: Option<u32>,
    /// The most evidence of one run [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = LIMITS)]
    max_evidence: Option<u64>,
    /// The longest request to the gateway [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = LIMITS)]
    max_upload: Option<u64>,
    /// The sandbox's memory [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = LIMITS)]
    max_memory: Option<u64>,
    /// The sandbox's processes and threads [default: 512]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), help_heading = LIMITS)]
    max_processes: Option<u32>,
    /// The sandbox's CPU time, in cores [default: 2]
    #[arg(long, value_name = "N", value_parser = cores, help_heading = LIMITS)]
    max_cpus: Option<u32>,
    /// The size of /tmp, and of the home folder [default: 512MiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = LIMITS)]
    max_scratch: Option<u64>,
    /// How much the data folder, or a writable mount, may grow [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = LIMITS)]
    max_disk: Option<u64>,
    /// Where a cgroup controller cannot be had, let the container's own limit stand in for the sandbox's
    #[arg(long, env = "DETONATE_INHERIT_LIMITS", value_parser = FalseyValueParser::new(), help_heading = LIMITS)]
    pub inherit_limits: bool,
    /// The size of the tracer's ring buffer, in bytes
    #[arg(long, env = "DETONATE_RING_BYTES", hide = true)]
    pub ring_bytes: Option<u32>,
    /// Run without the tracer, as a benchmark's baseline. The run is incomplete
    #[arg(long, hide = true)]
    pub untraced: bool,
}

impl LimitFlags {
    pub fn evidence(&self) -> evidence::Limits {
        let default = evidence::Limits::default();
        evidence::Limits {
            message_bytes: self.max_message.unwrap_or(default.message_bytes),
            json_depth: self.max_depth.map_or(default.json_depth, usize::from),
            pages: self.max_pages.map_or(default.pages, |pages| pages as usize),
            evidence_bytes: self.max_evidence.unwrap_or(default.evidence_bytes),
        }
    }

    pub fn resources(&self) -> sandbox::Limits {
        let default = sandbox::Limits::default();
        sandbox::Limits {
            memory_bytes: self.max_memory.unwrap_or(default.memory_bytes),
            processes: self.max_processes.unwrap_or(default.processes),
            millicpus: self.max_cpus.unwrap_or(default.millicpus),
            scratch_bytes: self.max_scratch.unwrap_or(default.scratch_bytes),
            disk_bytes: self.max_disk.unwrap_or(default.disk_bytes),
        }
    }

    pub fn max_upload(&self) -> u64 {
        self.max_upload.unwrap_or(gateway::MAX_UPLOAD)
    }
}
