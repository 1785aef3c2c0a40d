//! Queries over QUIC.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use testkit::QuicClient;

use super::LoadStats;
use crate::queries::Queries;

/// As over TCP.
const CONNECTIONS: usize = 8;

/// After its first query, each connection carries further ones on `depth` streams at once.
pub(crate) fn exchange(
    client: &QuicClient,
    queries: &Queries,
    range: Range<usize>,
    depth: usize,
) -> Result<LoadStats> {
    let (stats, start) =
        (RefCell::new(LoadStats { sent: range.len(), ..LoadStats::default() }), Instant::now());
    let range = RefCell::new(range);
    let next = || range.borrow_mut().next();
    let ask = async |connection: &_, index| {
        let (query, rcode) = queries.get(index);
        let reply = QuicClient::exchange(connection, &QuicClient::frame(query)).await?;
        stats.borrow_mut().count(reply.get(2..).context("a reply is empty")?, rcode);
        anyhow::Ok(())
    };
    let use_connections = async || {
        while let Some(index) = next() {
            let connection = client.connect().await?;
            ask(&connection, index).await?;
            let use_stream = async || {
                while let Some(index) = next() {
                    ask(&connection, index).await?;
                }
                anyhow::Ok(())
            };
            try_join_all((0..depth).map(|_| use_stream())).await?;
        }
        anyhow::Ok(())
    };
    client.run(try_join_all((0..CONNECTIONS).map(|_| use_connections())))?;
    Ok(LoadStats { duration: start.elapsed(), ..stats.into_inner() })
}
