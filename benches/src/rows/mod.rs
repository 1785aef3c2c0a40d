//! The measurements, grouped so that each start of a server gives as many figures as it can.

mod api;
mod budget;
mod campus;
mod capped;
mod catalog;
mod com;
mod cost;
mod daemon_instructions;
mod instructions;
mod latency;
mod limits;
mod loading;
mod online;
mod policies;
mod protocols;
mod purge;
pub(crate) mod ramp;
mod reloads;
mod serving;
mod signing;
mod stream;
mod transfers;
mod updates;
mod xdp;

use anyhow::Result;

use crate::harness::Harness;

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) run: fn(&Harness) -> Result<()>,
}

const fn row(name: &'static str, run: fn(&Harness) -> Result<()>, about: &'static str) -> Row {
    Row { name, about, run }
}

pub(crate) const ROWS: &[Row] = &[
    row("root500", serving::root500, "Cost of an answer over UDP and TCP"),
    row("tld1m", serving::tld1m, "Load, cost of an answer, memory, AXFR out, size, stop"),
    row("hosting", serving::hosting, "Load, cost of an answer, memory, size, addzone and reload"),
    row("nl", serving::nl, "Load, memory, size, restart"),
    row("xdp-tld1m", xdp::tld1m, "Cost of an answer through AF_XDP, on a veth pair"),
    row("xdp-hosting", xdp::hosting, "The same for hosting"),
    row("growth", loading::growth, "Compiling a zone, and one ten times as large"),
    row("budget", budget::run, "Compiling, loading, AXFR in and signing within a memory budget"),
    row("capped-reload", capped::reload, "Queries through a reload, under a cap on memory"),
    row("capped-merges", capped::merges, "The same through two merges"),
    row("com", com::run, "Signing, serving and changing 160M delegations. It runs only if named"),
    row("ixfr", transfers::ixfr, "AXFR in, and NOTIFY to served at each zone size"),
    row("overlay", transfers::overlay, "Cost of an answer after changes"),
    row("stream", stream::ordinary, "100 IXFRs a second through merges, under load"),
    row("heavy-stream", stream::heavy, "The same with ten times the records"),
    row(
        "catalog",
        catalog::fill_and_restart,
        "Filling a secondary from a catalog, and restarting it",
    ),
    row("sign", signing::offline, "Signing se with each kind of denial"),
    row("token", signing::token, "Signing through a slow PKCS#11 token"),
    row("inline", signing::inline, "NOTIFY to served, for a signing secondary"),
    row(
        "policy",
        policies::many_zones,
        "Keys and signatures for 100,000 zones, and their cost at rest",
    ),
    row(
        "rollover",
        policies::zsk_rollover,
        "The largest IXFR of a ZSK rollover of se, and of a renewal",
    ),
    row("gate", daemon_instructions::gate, "The gate's share of a signed IXFR, under callgrind"),
    row(
        "online",
        online::cost_and_flood,
        "Cost of an answer signed online; a flood of random names",
    ),
    row("rrl", limits::rrl, "Rate limiting under a flood"),
    row("protection", limits::protection, "Cost of RRL, cookies and metrics"),
    row("overload", limits::overload, "Answers a second at twice the capacity"),
    row("idle-tcp", limits::idle_tcp, "A new TCP client among idle ones"),
    row("update", updates::rate, "Dynamic updates a second"),
    row(
        "first-update",
        updates::first_to_large_zone,
        "The first update to a large zone, and later ones",
    ),
    row(
        "update-in-reload",
        reloads::updates_meanwhile,
        "Updates to a small zone while a large one is reloaded",
    ),
    row(
        "reload-many",
        reloads::many_files,
        "Reloading 100,000 changed files, against their first load",
    ),
    row("purge", purge::run, "What 100,000 zones cost after their removal and purge"),
    row(
        "reload-updated",
        reloads::after_updates,
        "Reloading a wholly changed zone, with and without updates",
    ),
    row("api", api::many_zones, "Creating, patching and listing 100,000 zones, beside PowerDNS"),
    row("api-tld1m", api::large_zone, "A PATCH in tld1m, against one in a small zone"),
    row("plan", campus::plan, "A plan for one edit among 100,000 zones, against its reload"),
    row("views", campus::view_lookup, "Cost of an answer with 16 views of 1,000 prefixes each"),
    row("view-memory", campus::view_memory, "Memory of a view that changes 100 sets of tld1m"),
    row("reverse", campus::generated_ptr, "An UPDATE with its generated PTR, and one without"),
    row("quic", protocols::quic, "Cost of an answer over QUIC, on new and on reused connections"),
    row("dnstap", protocols::dnstap, "Cost of an answer with every query logged"),
    row("upgrade", updates::upgrade, "Upgrades under load"),
    row("latency", latency::during_reload, "Latency at rest and during a reload"),
    row("ramp", ramp::local, "The share answered against the offered rate"),
    row("misses", online::steady_misses, "Unique misses at a steady rate, with RSA-3072 and P-256"),
    row(
        "instructions",
        instructions::count,
        "Instructions and allocations on the hot paths, under callgrind",
    ),
    row(
        "daemon-instructions",
        daemon_instructions::count,
        "Instructions for TCP, transfers, changes and starts, under callgrind",
    ),
];

/// The named rows in the order given, or all but the one that needs 60 GB of disk.
pub(crate) fn chosen(names: &[String]) -> Vec<&'static Row> {
    if names.is_empty() {
        return ROWS.iter().filter(|row| row.name != "com").collect();
    }
    names.iter().filter_map(|name| ROWS.iter().find(|row| row.name == name)).collect()
}
