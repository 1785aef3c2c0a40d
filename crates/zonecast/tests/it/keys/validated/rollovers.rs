//! Each kind of rollover, begun while the secondary gets no transfers but answers resolvers.

use std::thread::sleep;
use std::time::Duration;

use testkit::Software::{Bind, Knot, Nsd};
use testkit::wait_until;

use super::site::{Layout, Served, Site};
use super::{PROPAGATION_DELAY, TTL, side_by_side};
use crate::keys::ctl;
use crate::signing::ZONE;

const WAIT: u64 = (TTL + PROPAGATION_DELAY + 1) as u64;
/// Longer than all waits of a rollover: for the keys, for the CDS, and for the DS.
const OUTAGE: Duration = Duration::from_secs(3 * WAIT + 2);

const KNOT: Layout = Layout { secondary: Knot, has_tsig: false, has_ds_command: false };
const NSD: Layout = Layout { secondary: Nsd, ..KNOT };
const BIND_WITH_TSIG: Layout = Layout { secondary: Bind, has_tsig: true, ..KNOT };
const KNOT_WITH_COMMAND: Layout = Layout { has_tsig: true, has_ds_command: true, ..KNOT };
const NSD_WITH_COMMAND: Layout = Layout { secondary: Nsd, ..KNOT_WITH_COMMAND };

const CSK: &str = "keys = 'csk'";
const SPLIT: &str = "keys = 'split'";

#[test]
#[ignore = "needs Knot, NSD, BIND, Unbound and root"]
fn no_rollover_lets_a_validating_resolver_fail() {
    side_by_side(&[
        ("ZSK", zsk),
        ("ZSK with BIND", || roll(BIND_WITH_TSIG, SPLIT, "zsk", (2, 1))),
        ("KSK", || roll(NSD, SPLIT, "ksk", (2, 1))),
        ("CSK", || roll(KNOT_WITH_COMMAND, CSK, "csk", (1, 0))),
        ("algorithm", || {
            change(NSD_WITH_COMMAND, SPLIT, "keys = 'split'\nalgorithm = 'ed25519'", 2)
        }),
        ("CSK to split keys", || change(KNOT, CSK, SPLIT, 2)),
        ("split keys to CSK", || change(NSD, SPLIT, CSK, 1)),
        ("emergency", emergency),
        ("denial", denial),
        ("first signing", first_signing),
        ("going insecure by CDS", || going_insecure(KNOT)),
        ("going insecure by command", || going_insecure(NSD_WITH_COMMAND)),
        ("control for ZSK", || unwatched("zsk")),
        ("control for KSK", || unwatched("ksk")),
    ]);
}

/// Cuts the secondary off, has `begin` take a step, and checks that no other follows meanwhile.
fn begin_during_outage(site: &Site, begin: impl FnOnce()) -> Served {
    let before = site.served();
    wait_until("the secondary to follow", || Served::by(site.secondary.client()) == before);
    site.transfers.cut_tcp(true);
    begin();
    let first_step = site.wait_for("the first step", |it| *it != before);
    sleep(OUTAGE);
    assert_eq!((site.served(), Served::by(site.secondary.client())), (first_step.clone(), before));
    assert_names_secondary(site);
    site.reconnect();
    first_step
}

#[track_caller]
fn assert_names_secondary(site: &Site) {
    let (waits, port) = (site.waits_for(), site.secondary.port());
    assert!(waits.contains(&format!("127.0.0.1:{port} to serve serial")), "{waits}");
}

fn order_rollover(site: &Site, words: &str) {
    ctl(&site.signer, &format!("rollover {ZONE} {words}")).success();
}

/// The rollover ends with `keys` keys, of which `kept` were there before.
fn assert_ends(site: &Site, before: &Served, (keys, kept): (usize, usize)) {
    site.wait_for("the end of the rollover", |it| {
        (it.dnskeys.len(), (&it.dnskeys & &before.dnskeys).len()) == (keys, kept)
    });
    site.assert_sound();
}

fn roll(layout: Layout, policy: &str, role: &str, end: (usize, usize)) {
    let site = Site::secure(layout, policy);
    let before = site.served();
    let blocked = begin_during_outage(&site, || order_rollover(&site, role));
    assert_eq!((&blocked.data_signers, &blocked.cds), (&before.data_signers, &before.cds));
    assert_ends(&site, &before, end);
}

fn change(layout: Layout, from: &str, to: &str, keys: usize) {
    let site = Site::secure(layout, from);
    let before = site.served();
    let blocked = begin_during_outage(&site, || site.set_policy(to));
    assert!(blocked.dnskeys.is_superset(&before.dnskeys) && blocked.cds == before.cds);
    assert_ends(&site, &before, (keys, 0));
}

/// The outage comes at the second step, when the secondary has the new key but old signatures.
fn zsk() {
    let site = Site::secure(KNOT, SPLIT);
    let before = site.served();
    order_rollover(&site, "zsk");
    site.reconnect();
    site.transfers.cut_tcp(true);
    let second_step =
        site.wait_for("the new ZSK to sign", |it| it.data_signers != before.data_signers);
    sleep(OUTAGE);
    // On a machine that stalls, the cut may have come too late.
    if Served::by(site.secondary.client()).data_signers == before.data_signers {
        assert_eq!((site.served(), 3), (second_step.clone(), second_step.dnskeys.len()));
        assert_names_secondary(&site);
    }
    site.reconnect();
    assert_ends(&site, &before, (2, 1));
}

fn emergency() {
    let site = Site::secure(Layout { has_tsig: true, ..NSD }, SPLIT);
    let before = site.served();
    order_rollover(&site, "zsk --emergency");
    assert_ends(&site, &before, (2, 1));
}

/// Each answer has a whole proof of one kind, so a change of denial need not wait.
fn denial() {
    let site = Site::secure(NSD, CSK);
    for (denial, has_nsec3) in [("nsec3", true), ("nsec", false)] {
        site.transfers.cut_tcp(true);
        site.set_policy(&format!("denial = '{denial}'"));
        site.wait_for("the other denial", |it| it.has_nsec3 == has_nsec3);
        sleep(OUTAGE / 2);
        assert_ne!(Served::by(site.secondary.client()).has_nsec3, has_nsec3);
        site.reconnect();
        site.assert_sound();
    }
}

fn first_signing() {
    let site = Site::start(KNOT, None);
    let blocked = begin_during_outage(&site, || site.set_policy(CSK));
    assert_eq!((blocked.dnskeys.len(), blocked.cds.len()), (1, 0));
    site.wait_until_secure();
    site.assert_sound();
}

fn going_insecure(layout: Layout) {
    let site = Site::secure(layout, CSK);
    let before = site.served();
    let blocked = begin_during_outage(&site, || match layout.has_ds_command {
        true => site.set_policy("keys = 'none'"),
        false => _ = ctl(&site.signer, "unsign example.org").success(),
    });
    assert_eq!(blocked, Served { cds: [0].into(), ..before.clone() });
    assert_ends(&site, &before, (0, 0));
}

/// With no server watched, the same outage must show as SERVFAIL, or the cases prove nothing.
fn unwatched(role: &str) {
    let site = Site::secure(NSD, "keys = 'split'\nwatch = []");
    assert_eq!(site.resolver.tally().faults, [""; 0]);
    site.transfers.cut_tcp(true);
    order_rollover(&site, role);
    wait_until("a bogus answer", || site.resolver.has_found_bogus());
}
