//! What the signing policies of BIND and Knot have in common.

use dnssec::Algorithm;

use crate::origin::HasOrigin;
use crate::output::{Output, Table};

/// `text` is a mnemonic or a number.
pub(crate) fn set_algorithm(table: &mut Table, text: &str, at: &impl HasOrigin, out: &mut Output) {
    let name = match &*text.to_ascii_lowercase() {
        "8" => "rsasha256".into(),
        "10" => "rsasha512".into(),
        "13" | "ecdsa256" => "ecdsap256sha256".into(),
        "14" | "ecdsa384" => "ecdsap384sha384".into(),
        "15" => "ed25519".into(),
        "16" => "ed448".into(),
        other => other.to_owned(),
    };
    match name.parse::<Algorithm>() {
        Ok(_) => table.set("algorithm", name),
        Err(_) => out.report_dropped(
            at,
            "zonecast does not sign with this algorithm; roll to another with the old server first",
        ),
    }
}

/// `key` is `ksk-bits` or `zsk-bits`. Other algorithms than RSA have sizes of their own.
pub(crate) fn set_bits(
    table: &mut Table,
    key: &str,
    bits: u32,
    at: &impl HasOrigin,
    out: &mut Output,
) {
    match bits {
        ..1024 => {}
        2048 | 3072 | 4096 => table.set(key, i64::from(bits)),
        _ => out.report_dropped(
            at,
            "RSA keys sign here only at 2048, 3072 and 4096 bits; roll to such a size with the old server first",
        ),
    }
}

/// A salt is random, and so in no config. Without a `denial`, a zone keeps the whole chain that
/// `key import` has found.
pub(crate) fn set_nsec3(
    table: &mut Table,
    opts_out: bool,
    iterations: u32,
    has_salt: bool,
    out: &mut Output,
) {
    if has_salt {
        out.comment(
            "There is no `denial`, so each zone keeps the NSEC3 salt that `key import` finds.",
        );
        return;
    }
    table.set("denial", if opts_out { "nsec3-opt-out" } else { "nsec3" });
    table.set("iterations", i64::from(iterations));
}

/// `stem`, or else `stem` with a number, for a policy that has no name of its own.
pub(crate) fn free_name(stem: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let (mut name, mut number) = (stem.to_owned(), 1);
    while is_taken(&name) {
        number += 1;
        name = format!("{stem}-{number}");
    }
    name
}

/// A zone's `dnssec` table, under which the daemon makes no first key.
pub(crate) fn zone_table(policy: Option<&str>) -> Table {
    let mut table = Table::default();
    policy.inspect(|&name| table.set("policy", name));
    table.set("generate", false);
    table
}
