//! What plans, views and generated PTRs cost.

use std::net::Ipv4Addr;
use std::time::Instant;

use anyhow::{Result, ensure};
use testkit::{Setup, address_update, zone_text};

use super::cost::{self, Case, TURNS_WHEN_CLOSE};
use super::reloads::{EditedFiles, seconds_to_reload};
use super::updates::{Updater, allow_update};
use crate::harness::Harness;
use crate::load;
use crate::queries::Queries;
use crate::server::Server;
use crate::server::Subject::Zonecast;
use crate::workload::{HOSTING, ROOT500, TLD, UNSIGNED_TLD1M, Workload};

const VIEWS: u32 = 16;
const PREFIXES: u32 = 1000;
const CHANGED_SETS: usize = 100;
const LEASES: u32 = 1000;

pub(super) fn plan(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, HOSTING)?;
    let files = EditedFiles::new(harness, &workload);
    files.write(1)?;
    let server =
        Server::start(harness, Zonecast, harness.scratch(), &files.setup(harness, Zonecast))?;
    server.wait_until_idle()?;
    for turn in 0..TURNS_WHEN_CLOSE {
        let (mail, start) = (format!("mail.{}", files.edit_one(turn)?), Instant::now());
        let plan = server.ctl(&["plan"]).stdout;
        server.record("plan.plan_s", start.elapsed().as_secs_f64());
        ensure!(plan.contains(&format!("+ {mail}")), "the plan lacks the edit");
        server.record("plan.reload_s", seconds_to_reload(&server));
        ensure!(
            server.client().ask(&mail, "A").data() == ["198.51.100.2"],
            "the edit is not served"
        );
    }
    Ok(())
}

/// On the smallest zone, where the lookup's share is largest. The client is in the last view.
pub(super) fn view_lookup(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, ROOT500)?;
    let (queries, mut random) = (Queries::hits(harness, &workload), fastrand::Rng::with_seed(1));
    let (mut setup, scratch) = (Zonecast.primary(harness, &workload), harness.scratch());
    for view in 1..=VIEWS {
        let mut networks =
            Vec::from_iter((0..PREFIXES).map(|_| random.u32(128 << 16..224 << 16) << 8));
        if view == VIEWS {
            networks[0] = 127 << 24;
        }
        let entries =
            networks.into_iter().map(|it| format!("{{ from = '{}/24' }},", Ipv4Addr::from(it)));
        setup.sections +=
            &format!("[[view]]\nname = 'v{view}'\nmatch = [{}]\n", String::from_iter(entries));
        scratch.write(format!("v{view}"), format!("nic 60 TXT v{view}"));
        setup.zone_lines += &format!("views.v{view} = 'v{view}'\n");
    }
    let with_views = Server::start(harness, Zonecast, scratch, &setup)?;
    let seen = with_views.client().ask(&format!("nic.{TLD}"), "TXT").data();
    ensure!(seen == [format!("v{VIEWS}")], "the client is not in the last view");
    let plain =
        Server::start(harness, Zonecast, harness.scratch(), &Zonecast.primary(harness, &workload))?;
    let cases = [("16-views", &with_views), ("no-view", &plain)].map(|(name, server)| Case {
        name,
        server,
        queries: &queries,
    });
    cost::compare(harness, cases.into(), cost::over_udp, queries.len().div_ceil(harness.turns()));
    Ok(())
}

/// After as many queries as the zone has names.
pub(super) fn view_memory(harness: &Harness) -> Result<()> {
    let workload = Workload::open(harness, UNSIGNED_TLD1M)?;
    let (queries, labels) = (Queries::hits(harness, &workload), &workload.labels[..CHANGED_SETS]);
    for (name, has_view) in [("with-view", true), ("without-view", false)].repeat(harness.turns()) {
        let (mut setup, scratch) = (Zonecast.primary(harness, &workload), harness.scratch());
        if has_view {
            scratch.write(
                "inner",
                String::from_iter(labels.iter().map(|it| format!("{it} 60 NS inner.example.\n"))),
            );
            setup.sections += "[[view]]\nname = 'inner'\nmatch = [{ from = '127.0.0.0/8' }]\n";
            setup.zone_lines += "views.inner = 'inner'\n";
        }
        let server = Server::start(harness, Zonecast, scratch, &setup)?;
        let referral = server.client().ask(&format!("{}.{TLD}", labels[0]), "NS").authority();
        ensure!(referral[0].contains("inner.example.") == has_view, "the wrong view answers");
        load::generate(harness, || cost::over_udp(server.address, &queries, 0..queries.len()))?;
        server.wait_until_idle()?;
        server.record(format!("{name}.memory_mb"), server.memory_megabytes());
    }
    Ok(())
}

/// Two like zones of one daemon take turns, and a reverse zone follows one of them.
pub(super) fn generated_ptr(harness: &Harness) -> Result<()> {
    let (scratch, [with, without, reverse]) =
        (harness.scratch(), ["with.example", "without.example", "10.in-addr.arpa"]);
    let file = |zone| scratch.write(zone, zone_text(zone, 1, ""));
    let sections = format!(
        "[[zone]]\nname = '{reverse}'\nfile = {:?}\nreverse-from = ['{with}']\n[[zone]]\nname = '{with}'\nfile = {:?}\npattern = 'common'\n{}",
        file(reverse),
        file(with),
        allow_update()
    );
    let zones = vec![(without.into(), file(without))];
    let setup = Setup { zones, sections, zone_lines: allow_update(), ..Zonecast.setup(harness) };
    let server = Server::start(harness, Zonecast, scratch, &setup)?;
    let mut updater = Updater::connect(&server)?;
    for lease in 0..LEASES {
        let (label, address) = (format!("pc{lease}"), Ipv4Addr::from((10 << 24) + lease));
        for (figure, zone) in [("reverse.without_ptr_ms", without), ("reverse.with_ptr_ms", with)] {
            server.record(figure, updater.send(&address_update(zone, &label, address))?);
        }
        let [.., high, low] = address.octets();
        let names = server.client().ask(&format!("{low}.{high}.0.{reverse}"), "PTR").data();
        ensure!(names == [format!("{label}.{with}.")], "the PTR is not served with the reply");
    }
    Ok(())
}
