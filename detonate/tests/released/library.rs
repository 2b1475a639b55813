//! Every library path of a release. Add each release's new paths, and never remove one.

#![expect(unused_imports, reason = "that they resolve is the test")]
#![allow(deprecated, reason = "a deprecated form keeps a released path working")]

use detonate::analysis::coverage::{PROBE_WORD as _, failure as _, is_probe as _, text_of as _};
use detonate::analysis::injection::confinement::{
    Confinement as _, Folder as _, extension as _, tidy as _,
};
use detonate::analysis::injection::purpose::{
    any_of as _, runs_commands as _, takes_options as _, words as _,
};
use detonate::analysis::injection::{Injection as _, is_about_an_argument as _};
use detonate::analysis::paths::{
    DATA as _, HOME as _, below_home as _, extension as _, file_name as _, is_within as _,
    parent as _, resolve as _, tidy as _,
};
use detonate::analysis::recurrence::{PAUSE as _, doubtful as _};
use detonate::analysis::rules::{Rule as _, all as _, find as _};
use detonate::analysis::traffic::Traffic as _;
use detonate::analysis::{
    Action as _, Address as _, Analyzer as _, Attribution as _, Blame as _, Call as _,
    CallStatus as _, Capture as _, Coverage as _, CoverageStatus as _, Declared as _, Draft as _,
    Event as _, Evidence as _, Exchange as _, Finding as _, Folded as _, Json as _,
    Observation as _, Operands as _, Outcome as _, Overlap as _, Owner as _, Process as _,
    Report as _, Request as _, Round as _, RunInfo as _, SCHEMA as _, Severity as _, Sink as _,
    Source as _, ToolProfile as _, Touched as _, Update as _, Verdict as _, Wire as _,
    analyze as _, phase_name as _, profile_of as _,
};
use detonate::cli::main as _;
use detonate::clients::wrap::{Edited as _, Outcome as _, Proxy as _, unwrap as _, wrap as _};
use detonate::clients::{Entry as _, Launch as _, Server as _, parse as _, read as _};
use detonate::clock::{BadTimestamp as _, Clock as _, Timestamp as _};
use detonate::console::{
    Console as _, detach as _, drain as _, print as _, say as _, try_print as _,
};
use detonate::error::{Context as _, Error as _, Remedy as _, Result as _, Status as _};
use detonate::evidence::leak::{Encoding as _, Finder as _, Found as _, Hit as _};
use detonate::evidence::secrets::{Masker as _, is_secret as _};
use detonate::evidence::traffic::{
    Answer as _, Content as _, Excerpt as _, Leak as _, RESOLVER as _, Recipient as _, Record as _,
    Traffic as _, Transport as _, addresses_in as _, domain_of as _,
};
use detonate::evidence::{
    Budget as _, CALL_SCOPES as _, CallScope as _, Canary as _, CanaryKind as _, DATA as _,
    EVENTS as _, Ending as _, Exception as _, FORMAT as _, Folder as _, Gap as _,
    INSTALL_TRACE as _, Isolation as _, LATEST as _, Limits as _, Log as _, MESSAGES as _,
    Message as _, NETWORK as _, Network as _, Package as _, Party as _, Payload as _, RUN as _,
    Run as _, STDERR as _, SandboxRecord as _, Seal as _, SecretPrint as _, ServerRecord as _,
    TRACE as _, TRANSCRIPT as _, log_failure as _,
};
use detonate::gate::diff::{Change as _, Diff as _, Section as _};
use detonate::gate::lock::{
    Behaviour as _, Definition as _, FORMAT as _, Kind as _, Leaf as _, Lock as _, Part as _,
    TRIED as _, Tool as _,
};
use detonate::gate::policy::{Call as _, Policy as _, Settings as _, without_version as _};
use detonate::gateway::{
    AllowedHost as _, Config as _, Gateway as _, MAX_UPLOAD as _, Redirect as _, Serving as _,
    attach as _, recipients as _,
};
use detonate::mcp::envelope::{
    Envelope as _, Id as _, Located as _, splice as _, without_lone_surrogates as _,
};
use detonate::mcp::frame::{Frame as _, FrameReader as _, Framer as _};
use detonate::mcp::{
    Client as _, Delivery as _, Failure as _, Handshake as _, Link as _, Outline as _,
    Progress as _, Reply as _, STATELESS_REVISION as _, Upstream as _, discover_request as _,
};
use detonate::package::seed::{
    BARE_NAME as _, CHANGED as _, DECOY as _, Decoys as _, EDITABLE_TEXT as _, FILE_LINK as _,
    FOLDER_LINK as _, Layout as _, REPOSITORY as _, SAMPLE_FOLDER as _, SAMPLES as _, SIBLING as _,
    SPARE as _, SPARES as _, decoys as _, fill as _,
};
use detonate::package::{
    Request as _, Requirement as _, SERVER_DIR as _, Server as _, Source as _, Step as _,
    diagnose as _, folder_name as _, locked_npm as _, prepare as _,
};
use detonate::privileged::{
    Broker as _, Control as _, Sandbox as _, drop_to_caller as _, internal_role as _,
};
use detonate::report::html::write as _;
use detonate::report::json::{write as _, write_schema as _};
use detonate::report::markdown::{escape as _, summary as _, write as _};
use detonate::report::sarif::{merge as _, write as _};
use detonate::report::{call_line as _, relink as _, summary as _, write_all as _};
use detonate::sandbox::interpreters::{node as _, python as _, search_path as _};
use detonate::sandbox::{
    CACHE_ENTRIES as _, Choice as _, Exit as _, FileIdentity as _, FilledFolder as _, HOME as _,
    Kind as _, Limits as _, Mount as _, PATH as _, PlantedFile as _, Prepared as _, Reached as _,
    Runtime as _, Spec as _, cache_dir as _,
};
use detonate::scan::batch::{Batch as _, Job as _, Outcome as _, Row as _, Shard as _, Table as _};
use detonate::scan::{Locks as _, Scan as _};
use detonate::session::{
    Finished as _, Host as _, Mode as _, Plan as _, Purpose as _, Session as _, Target as _,
    drive as _, proxy as _, refuse_client as _,
};
use detonate::strace::captured::{
    Call as _, File as _, Item as _, Items as _, addresses as _, split as _,
};
use detonate::strace::note::{Note as _, Phase as _};
use detonate::strace::parse::args::{
    Descriptor as _, Quoted as _, field as _, items as _, split as _,
};
use detonate::strace::parse::{
    Body as _, Joined as _, Joiner as _, Line as _, Syscall as _, line as _,
};
use detonate::strace::print::arg::{Arg as _, Capture as _};
use detonate::strace::print::{
    PidStyle as _, Printer as _, Renumber as _, Style as _, Text as _, TimeStyle as _,
};
use detonate::strace::table::class::{
    CLOCK as _, CREDS as _, DESC as _, EVIDENCE as _, FILE as _, FINAL as _, FSTAT as _,
    FSTATFS as _, INPUT as _, IPC as _, LSTAT as _, MEMORY as _, NETWORK as _, OUTPUT as _,
    PROCESS as _, PURE as _, RARE as _, SCHEDULER as _, SIGNAL as _, STAT as _, STATFS as _,
    USTAT as _,
};
use detonate::strace::table::{Returns as _, Row as _, Syscall as _};
use detonate::text::{
    inert_json as _, is_hidden as _, likely as _, log_line as _, shorten as _, visible as _,
    word as _,
};
use detonate::textfile::{POLICY as _, TextFile as _, in_home as _, replace as _};
use detonate::tracer::btf::Btf as _;
use detonate::tracer::command::{Filter as _, Job as _, Outcomes as _, Wishes as _, trace as _};
use detonate::tracer::{
    CanaryFile as _, HandleInfo as _, Handles as _, Probe as _, ProbeOptions as _, Recorder as _,
    ScopeOptions as _, Summary as _, transcribe as _,
};
