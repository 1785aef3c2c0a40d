//! Finding the moment at which a server begins to serve something.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use anyhow::Result;
use wire::Rtype;

use crate::queries::{NOERROR, encode};
use crate::server::Server;

/// Queries in flight while zones are checked: few enough for any server's socket buffer.
const WINDOW: usize = 64;

/// A server that has bound its socket but is still loading answers later, so it is asked seldom.
const REPLY_TIMEOUT: Duration = Duration::from_millis(100);

/// When the last of these zones began to answer. The pass that confirms the others is not counted:
/// they come in random order, so a zone that is still missing stops it early.
pub(crate) fn all_served(server: &Server, apexes: &[String]) -> Result<Instant> {
    let socket = socket(server)?;
    let wait_for = |zone: usize| {
        server
            .wait(&apexes[zone], || Ok(unanswered(&socket, apexes, vec![zone]).is_empty()))
            .map(|()| Instant::now())
    };
    let mut served = wait_for(0)?;
    for first in (1..apexes.len()).step_by(WINDOW) {
        let mut missing =
            unanswered(&socket, apexes, (first..apexes.len().min(first + WINDOW)).collect());
        while let Some(zone) = missing.pop() {
            served = wait_for(zone)?;
            missing = unanswered(&socket, apexes, missing);
        }
    }
    Ok(served)
}

/// Waits until the reply to a question, asked with DO, holds these bytes.
pub(crate) fn wait_for_bytes(
    server: &Server,
    name: &str,
    rtype: Rtype,
    bytes: &[u8],
) -> Result<()> {
    let (socket, query) = (socket(server)?, encode(name, rtype, true));
    let mut reply = [0; 1232];
    server.wait(&format!("the change to {name}"), || {
        let len = socket.send(&query).and_then(|_| socket.recv(&mut reply)).unwrap_or(0);
        Ok(reply[..len].windows(bytes.len()).any(|window| window == bytes))
    })
}

fn socket(server: &Server) -> Result<UdpSocket> {
    let socket = server.client().socket()?;
    socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
    Ok(socket)
}

/// Asks for these zones' SOAs at once, and gives back the zones that did not answer.
fn unanswered(socket: &UdpSocket, apexes: &[String], mut zones: Vec<usize>) -> Vec<usize> {
    for &zone in &zones {
        let mut query = encode(&apexes[zone], Rtype::SOA, false);
        query[..2].copy_from_slice(&(zone as u16).to_be_bytes());
        if socket.send(&query).is_err() {
            return zones;
        }
    }
    let mut reply = [0; 512];
    let mut awaited = zones.clone();
    while !awaited.is_empty() && socket.recv(&mut reply).is_ok() {
        let is_other = |zone: &usize| (*zone as u16).to_be_bytes() != reply[..2];
        awaited.retain(is_other);
        if reply[3] & 0xf == NOERROR && reply[6..8] != [0, 0] {
            zones.retain(is_other);
        }
    }
    zones
}
