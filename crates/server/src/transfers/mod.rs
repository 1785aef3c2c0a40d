//! Requests that the query path hands off. All are refused.

use std::net::SocketAddr;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::mpsc;
use wire::{Header, Query, Rcode};

use crate::config::Config;
use crate::net::Service;
use crate::zones::Zones;

#[derive(Clone)]
pub struct Transfers;

impl Transfers {
    pub(crate) fn start(_: Zones, _: Arc<Config>, _: Arc<ArcSwap<Service>>) -> Self {
        Self
    }

    pub fn reconfigure(&self, _: Arc<Config>) {}

    pub fn datagram(&self, request: Vec<u8>, _: SocketAddr, reply: impl FnOnce(&[u8])) {
        reply(&refusal(&request));
    }

    pub fn stream(&self, request: Vec<u8>, _: SocketAddr) -> mpsc::Receiver<Vec<u8>> {
        let (sender, receiver) = mpsc::channel(1);
        let reply = refusal(&request);
        let _ = sender.try_send([&(reply.len() as u16).to_be_bytes(), &reply[..]].concat());
        receiver
    }
}

fn refusal(request: &[u8]) -> Vec<u8> {
    let Some(query) = Query::parse(request) else { return Vec::new() };
    let mut header =
        Header { counts: [query.question.is_some().into(), 0, 0, 0], ..query.header.reply() };
    header.set_rcode(Rcode::REFUSED);
    let question = &request[Header::LEN..][..query.question.map_or(0, |q| q.wire_len())];
    [&header.to_bytes(), question].concat()
}
