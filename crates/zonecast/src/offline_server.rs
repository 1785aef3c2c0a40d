//! Zones from files, ready to answer queries.

use std::io;

use answer::ServedZone;
use load::Content;
use server::local_query::LocalServer;
use snapshot::ZoneVersion;

use crate::long_work;

/// With `dnssec`, every query has the DO bit.
pub(crate) fn offline_server(zones: Vec<Content>, dnssec: bool) -> io::Result<LocalServer> {
    let _spinner = long_work::show_progress();
    let serve = |zone: Content| {
        Ok(ServedZone::from(ZoneVersion::from(zone.into_image(long_work::build())?)))
    };
    let snapshot = zones.into_iter().map(serve).collect::<io::Result<_>>()?;
    Ok(LocalServer::new(snapshot, dnssec))
}
