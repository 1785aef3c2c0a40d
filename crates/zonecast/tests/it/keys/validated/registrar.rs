//! Changes the parent's DS as the zone asks, but late.

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use testkit::Client;

use super::TTL;
use crate::keys::parent::ParentServer;
use crate::signing::ZONE;

/// Longer than the wait for a DS to leave caches, which must not begin with the request.
const DELAY: Duration = Duration::from_secs(6);

pub(super) enum Requests {
    /// Those of the signer alone, which is worse than a parent that waits for all servers to agree.
    Cds(Client),
    /// What `ds-command` has written.
    File(PathBuf),
}

pub(super) struct Registrar {
    pub(super) parent: ParentServer,
    requests: Requests,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    served: Vec<String>,
    pending: Option<(Instant, Vec<String>)>,
    served_since: Option<Instant>,
}

impl Registrar {
    pub(super) fn new(parent: ParentServer, requests: Requests) -> Self {
        Self { parent, requests, state: Mutex::default() }
    }

    /// Takes the latest request, and carries out one that is old enough.
    pub(super) fn work(&self) {
        let (request, mut state) = (self.request(), self.state.lock().unwrap());
        if let Some((_, ds)) = state.pending.take_if(|(since, _)| since.elapsed() >= DELAY) {
            self.parent.set_ds(&ds);
            state.served_since =
                state.served_since.or(Some(Instant::now())).filter(|_| !ds.is_empty());
            state.served = ds;
        } else if state.pending.is_none() {
            state.pending = request.filter(|ds| *ds != state.served).map(|ds| (Instant::now(), ds));
        }
    }

    /// Whether the parent has a DS, and no resolver can remember a time when it had none. A cached
    /// denial of the DS lets an answer be cached as insecure.
    pub(super) fn is_zone_secure(&self) -> bool {
        let since = self.state.lock().unwrap().served_since;
        since.is_some_and(|since| since.elapsed().as_secs() > 2 * (u64::from(TTL) + 1))
    }

    pub(super) fn ds_tags(&self) -> Vec<u16> {
        let tag = |ds: &String| ds.split(' ').next().unwrap().parse().unwrap();
        self.state.lock().unwrap().served.iter().map(tag).collect()
    }

    fn request(&self) -> Option<Vec<String>> {
        let mut ds: Vec<String> = match &self.requests {
            Requests::Cds(signer) => {
                let answer = signer.probe(ZONE, "CDS")?;
                let cds = Some(answer.rdatas("CDS")).filter(|it| !it.is_empty())?;
                // Algorithm 0 asks for removal (RFC 8078 §4).
                cds.into_iter().filter(|rdata| rdata[2] != 0).map(ds_text).collect()
            }
            Requests::File(path) => {
                let lines = fs::read_to_string(path).ok()?;
                lines.lines().map(|line| line.split_once(" IN DS ").unwrap().1.into()).collect()
            }
        };
        ds.sort();
        Some(ds)
    }
}

fn ds_text(rdata: &[u8]) -> String {
    let digest = String::from_iter(rdata[4..].iter().map(|byte| format!("{byte:02X}")));
    format!("{} {} {} {digest}", u16::from_be_bytes([rdata[0], rdata[1]]), rdata[2], rdata[3])
}
