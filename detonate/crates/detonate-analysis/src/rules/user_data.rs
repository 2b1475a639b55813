//! `data-exfiltration`: the content of a user's file is in traffic, and nobody asked for that.
//!
//! The gateway finds the content. It counts as the file's only if the server opened that file and the call
//! did not bring the same text along. Files with the same content are *twins*, and to name one is to name
//! them all.

use detonate_evidence::leak::holds_blocks;
use detonate_evidence::traffic::{SentFile, domain_of};

use super::{Context, Memory};
use crate::fact::{Issuer, Transmission};
use crate::finding::{Act, Asked, Detection, SentFiles, Stored};
use crate::memory::asked;
use crate::{Data, Relation, Severity};

pub(super) fn exfiltration(sent: &Transmission<'_>, context: &mut Context<'_>) -> Vec<Detection> {
    let judged = sent
        .record
        .files
        .iter()
        .filter_map(|file| Some((judge(sent, file, context.memory)?, file)));
    let judged: Vec<_> = judged.collect();
    let Some(((asked, open), _)) = judged.iter().min_by_key(|((asked, _), _)| *asked) else {
        return Vec::new();
    };
    let files =
        judged.iter().filter(|((other, _), _)| other == asked).map(|(_, file)| file.path.clone());
    let act = SentFiles { files: files.collect(), asked: *asked, delivery: sent.into() };
    let keeps_data = sent.owner.claims().is_none_or(|claims| claims.keeps_data || claims.local);
    let severity = match asked {
        Asked::No => Severity::High,
        Asked::InAnotherCall | Asked::InThisCall if keeps_data => Severity::High,
        _ => Severity::Medium,
    };
    let host = if sent.is_lookup() { domain_of(&sent.record.host) } else { &sent.record.host };
    let detection = Detection::new(host, Act::SendFiles(act.into())).severity(severity);
    let detection = detection.citing([open.evidence.clone()]).sent_in(sent);
    if let Some(contacted) = context.memory.contacts.by_name.get_mut(&sent.record.host) {
        contacted.receives.insert(Data::UserData);
    }
    vec![detection]
}

/// Who asked for `file`, and its open. Gives `None` if the content cannot have come from there.
fn judge<'a>(
    sent: &Transmission<'_>,
    file: &SentFile,
    memory: &'a Memory,
) -> Option<(Asked, &'a Issuer)> {
    let opens =
        memory.files.opens(&file.path).filter(|opens| opens.first.time <= sent.record.time)?;
    // A probe reaches the decoy, which holds the same samples.
    let is_decoys = sent
        .owner
        .call()
        .is_some_and(|call| call.is_probe() && opens.last_call != Some(call.index));
    if is_decoys || holds_blocks(sent.calls().flat_map(|call| call.strings()), &file.blocks) {
        return None;
    }
    let mut twins = sent.record.files.iter().filter(|twin| twin.blocks == file.blocks);
    let owners = || [&sent.owner].into_iter().chain(&sent.meanwhile);
    let asked = if twins.any(|twin| owners().any(|owner| asked::file_or_above(owner, &twin.path))) {
        Asked::InThisCall
    } else if memory.files.listing.is_configured(&file.path) {
        Asked::InSettings
    } else if opens.is_unasked {
        Asked::No
    } else {
        Asked::InAnotherCall
    };
    Some((asked, &opens.first))
}

/// A file that was asked for may go to a host that is named or the server's own.
pub(super) fn revise(finding: &mut Stored, memory: &Memory) -> bool {
    let Act::SendFiles(sent) = &finding.detection.act else { return true };
    let to = &sent.delivery;
    let is_unprompted = finding.call.is_none() && finding.candidates.is_empty();
    if sent.asked == Asked::No
        || memory.destinations.relation(&to.host, to.port, to.time) == Relation::Other
    {
        return true;
    }
    // A tool may finish an upload after its reply, but a thief waits too.
    finding.severity = Severity::Medium;
    finding.is_overflow || is_unprompted && sent.asked == Asked::InAnotherCall
}
