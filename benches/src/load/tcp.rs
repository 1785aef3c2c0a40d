//! Queries over TCP.

use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use rustix::net::sockopt::set_tcp_quickack;
use testkit::{Client, read_frame, write_frame};

use super::LoadStats;
use crate::queries::Queries;

/// Connections at once: within the shortest listen queue among the peers, Knot's 10.
const CONNECTIONS: usize = 8;

/// Queries written to a connection before its replies are read.
const DEPTH: usize = 16;

/// Keeps a few connections full.
pub(crate) fn pipelined(
    server: SocketAddr,
    queries: &Queries,
    range: Range<usize>,
) -> Result<LoadStats> {
    exchange(server, queries, range, DEPTH, false)
}

/// Opens a connection for each query.
pub(crate) fn one_each(
    server: SocketAddr,
    queries: &Queries,
    range: Range<usize>,
) -> Result<LoadStats> {
    exchange(server, queries, range, 1, true)
}

/// The queries in flight on a connection all expect one rcode, as their replies may come in any order.
struct Connection {
    stream: BufReader<TcpStream>,
    in_flight: usize,
}

fn exchange(
    server: SocketAddr,
    queries: &Queries,
    mut range: Range<usize>,
    depth: usize,
    reconnect: bool,
) -> Result<LoadStats> {
    let (_, rcode) = queries.get(range.start);
    let mut stats = LoadStats { sent: range.len(), ..LoadStats::default() };
    let mut connections: [Option<Connection>; CONNECTIONS] = Default::default();
    let start = Instant::now();
    while !range.is_empty() || connections.iter().any(Option::is_some) {
        for slot in &mut connections {
            if let Some(Connection { stream, in_flight }) = slot {
                for reply in 0..*in_flight {
                    if reply > 0 && stream.buffer().is_empty() {
                        // A server under Nagle's rule would wait 40 ms for our delayed ACK.
                        set_tcp_quickack(stream.get_ref(), true)?;
                    }
                    stats.count(&read_frame(stream)?, rcode);
                }
            }
            let kept = slot.take().filter(|_| !reconnect);
            if range.is_empty() {
                continue;
            }
            let mut stream = match kept {
                Some(connection) => connection.stream,
                None => BufReader::new(Client::new(server).connect()?),
            };
            let (mut frames, in_flight) = (Vec::new(), depth.min(range.len()));
            for index in range.by_ref().take(depth) {
                write_frame(
                    &mut frames,
                    &[&(index as u16).to_be_bytes(), &queries.get(index).0[2..]].concat(),
                )?;
            }
            stream.get_mut().write_all(&frames)?;
            *slot = Some(Connection { stream, in_flight });
        }
    }
    Ok(LoadStats { duration: start.elapsed(), ..stats })
}
