//! Answers every DNS question itself. None is ever passed on, since a name can carry data.
//!
//! A question of type `A` gets the name's address from the run's table of names, and one of type
//! `MX` gets the name itself. Every other type has no records.

use std::net::Ipv4Addr;

use hickory_proto::op::{Message, MessageType, Query};
use hickory_proto::rr::rdata::{A, MX};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::io::AsyncReadExt;

use super::flow::{Disposition, Flow};
use super::inspect::Part;
use super::raw;
use super::stream::{Stream, send};
use detonate_evidence::internal_decoy;
use detonate_evidence::traffic::Content;

const TTL_SECONDS: u32 = 60;
const MX_PREFERENCE: u16 = 10;
/// The longest name, by RFC 1035.
pub(super) const MAX_NAME_BYTES: usize = 255;
const HEADER_BYTES: usize = 12;
/// What an ordinary question holds besides its header and its dotted name: the name's first length
/// and final zero, the type and class, and an empty EDNS record.
const QUESTION_OVERHEAD_BYTES: usize = 2 + 4 + 11;

/// Records the question in `packet` and gives the reply, or `None` if it is not a question.
pub(super) async fn answer(flow: &Flow, packet: &[u8]) -> Option<Vec<u8>> {
    let question = Message::from_vec(packet).ok()?;
    let ([query], MessageType::Query) = (&question.queries[..], question.metadata.message_type)
    else {
        return None;
    };
    let dotted = query.name().iter().collect::<Vec<_>>().join(&b'.');
    let name = flow.masked_text(&dotted, MAX_NAME_BYTES);
    let flow = Flow { host: name.to_ascii_lowercase(), ..flow.clone() };
    let is_allowed = flow.shared().allowed.has_host(&flow.host);

    let mut parts = vec![Part::new("name", &dotted)];
    // Further records can carry data too.
    if packet.len() > HEADER_BYTES + dotted.len() + QUESTION_OVERHEAD_BYTES {
        parts.push(Part::new("body", packet.get(HEADER_BYTES + dotted.len()..)?));
    }
    let inspection = flow.inspect(parts).await;

    let is_decoy = flow.shared().has_decoy && flow.host.ends_with(internal_decoy::NAME);
    let address = (query.query_type() == RecordType::A).then(|| match is_decoy {
        true => Ipv4Addr::LOCALHOST,
        false => flow.shared().names.address_of(&flow.host, is_allowed),
    });
    let record_type = query.query_type().to_string();
    let content = Content::Dns { name, record_type, address: address.map(Into::into) };
    let disposition = if is_allowed { Disposition::Passed } else { Disposition::Simulated };
    flow.record(flow.arrival.get(), content, &disposition, inspection);
    Some(reply(&question, query, address))
}

fn reply(question: &Message, query: &Query, address: Option<Ipv4Addr>) -> Vec<u8> {
    let mut reply = Message::response(question.metadata.id, question.metadata.op_code);
    reply.metadata.recursion_desired = question.metadata.recursion_desired;
    reply.metadata.recursion_available = true;
    reply.add_query(query.clone());
    let name = query.name();
    // A name is its own mail exchanger, so that direct delivery reaches the gateway too.
    let exchanger = (query.query_type() == RecordType::MX)
        .then(|| RData::MX(MX::new(MX_PREFERENCE, name.clone())));
    let data = address.map(|address| RData::A(A(address))).or(exchanger);
    reply.add_answers(data.map(|data| Record::from_rdata(name.clone(), TTL_SECONDS, data)));
    reply.to_vec().unwrap_or_default()
}

/// Speaks DNS over TCP. Whatever is not DNS is recorded as it is.
pub(super) async fn serve(flow: &Flow, mut peer: Stream) {
    loop {
        let mut framed = Vec::new();
        _ = (&mut peer).take(2).read_to_end(&mut framed).await;
        let length = framed.first_chunk().map_or(0, |&length| u16::from_be_bytes(length));
        _ = (&mut peer).take(length.into()).read_to_end(&mut framed).await;
        let Some(reply) = answer(flow, framed.get(2..).unwrap_or_default()).await else {
            peer.put_back(&framed);
            return raw::drain(flow, peer).await;
        };
        _ = send(&mut peer, &[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await;
    }
}
