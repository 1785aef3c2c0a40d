//! `[server]`, `[tls]` and `[rrl]`, as the options of BIND and Knot fill them.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use toml_edit::Array;

use crate::addresses::{Addresses, prefix_text};
use crate::origin::HasOrigin;
use crate::output::{Output, Table};

/// Without an address, loopback stands in at `port`, since the daemon needs one.
pub(crate) fn set_listen(
    table: &mut Table,
    mut addresses: Vec<SocketAddr>,
    port: u16,
    out: &mut Output,
) {
    if addresses.is_empty() {
        out.comment("No address is left to listen on, so loopback stands in.");
        addresses.push((Ipv4Addr::LOCALHOST, port).into());
    }
    addresses.sort();
    addresses.dedup();
    table.set("listen", Array::from_iter(addresses.iter().map(SocketAddr::to_string)));
}

pub(crate) fn set_number(
    table: &mut Table,
    key: &str,
    (number, range): (u64, RangeInclusive<u32>),
    at: &impl HasOrigin,
    out: &mut Output,
) {
    match u32::try_from(number).ok().filter(|number| range.contains(number)) {
        Some(number) => table.set(key, i64::from(number)),
        None => {
            let (least, most) = range.into_inner();
            out.report_dropped(
                at,
                &format!("ours goes from {least} to {most}, so the default holds"),
            );
        }
    }
}

/// For `identity` and `nsid`.
pub(crate) fn set_text(
    table: &mut Table,
    key: &str,
    text: &str,
    at: &impl HasOrigin,
    out: &mut Output,
) {
    match text.len() > if key == "nsid" { 128 } else { 255 } {
        true => out.report_dropped(at, "it is too long"),
        false => table.set(key, text),
    }
}

pub(crate) fn set_exempt(rrl: &mut Table, addresses: &Addresses) {
    rrl.set("exempt", Array::from_iter(addresses.prefixes().into_iter().map(prefix_text)));
}

/// `at` names the proxies. A list that takes everyone would let anyone claim any address.
pub(crate) fn set_proxies(
    server: &mut Table,
    proxies: &Addresses,
    at: &impl HasOrigin,
    out: &mut Output,
) -> bool {
    let prefixes = proxies.prefixes();
    if prefixes.is_empty() || prefixes.iter().any(|net| net.prefix_len() == 0) {
        out.report_dropped(at, "`proxy-from` must list the proxies alone");
        return false;
    }
    out.report_changed(
        at,
        "these addresses must now send a PROXYv2 header on every port, and no others may",
    );
    server.set("proxy-from", Array::from_iter(prefixes.into_iter().map(prefix_text)));
    true
}

/// `kind` is `unix`, `tcp` or `file`.
pub(crate) fn write_dnstap(kind: &str, place: impl std::fmt::Display, out: &mut Output) {
    let mut dnstap = Table::default();
    dnstap.set("sink", format!("{kind}:{place}"));
    out.table("dnstap", dnstap);
}
