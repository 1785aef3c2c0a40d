//! What zonecast aims for, as ratios between figures.

use crate::server::Subject::{self, Floor, Knot, Powerdns};

pub(crate) struct Mark {
    pub(crate) label: &'static str,
    /// zonecast's figure.
    pub(crate) figure: &'static str,
    pub(crate) against: Against,
    pub(crate) goal: Goal,
}

#[derive(Clone, Copy)]
pub(crate) enum Against {
    /// The goal is for the figure itself.
    Nothing,
    /// The peer that is best at the same figure.
    BestPeer,
    /// The peer that is best at another figure.
    BestPeerAt(&'static str),
    /// The best peer, with the floor taken off both sides.
    BestPeerOverFloor,
    Same(Subject),
    /// Another figure of ours.
    Own(&'static str),
}

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    /// Theirs is at least this many times ours.
    Less(f64),
    /// Ours is at least this many times theirs.
    More(f64),
    /// Ours is between these multiples of theirs.
    Within(f64, f64),
}

use Against::{BestPeer, BestPeerAt, BestPeerOverFloor, Nothing, Own, Same};
use Goal::{Less, More, Within};

const fn mark(label: &'static str, figure: &'static str, against: Against, goal: Goal) -> Mark {
    Mark { label, figure, against, goal }
}

const fn at_most(limit: f64) -> Goal {
    Within(0.0, limit)
}

pub(crate) const GROUPS: &[(&str, &[Mark])] = &[
    ("Serving", SERVING),
    ("Changes", CHANGES),
    ("Signing", SIGNING),
    ("The open internet", PRESSURE),
    ("Fleets", FLEETS),
    ("The HTTP API", API),
    ("Plans, views and related zones", CAMPUS),
    ("QUIC and dnstap", PROTOCOLS),
    ("Zones larger than memory", BUDGET),
    ("AF_XDP", XDP),
    ("Toward the hardware's limit", LIMIT),
];

#[rustfmt::skip]
const SERVING: &[Mark] = &[
    mark("CPU an answer, tld1m referrals", "tld1m-referral.cpu_us", BestPeer, Less(1.7)),
    mark("CPU an answer, tld1m NXDOMAIN", "tld1m-nxdomain.cpu_us", BestPeer, Less(1.7)),
    mark("CPU an answer, hosting", "hosting.cpu_us", BestPeer, Less(1.7)),
    mark("CPU an answer, root500", "root500.cpu_us", BestPeer, Less(1.1)),
    mark("text to first answer, tld1m", "tld1m.first_answer_s", BestPeer, Less(3.0)),
    mark("text to first answer, nl", "nl.first_answer_s", BestPeer, Less(3.0)),
    mark("text to first answer, hosting", "hosting.first_answer_s", BestPeer, Less(3.0)),
    mark("restart, nl", "nl.restart_s", BestPeer, Less(40.0)),
    mark("memory, tld1m", "tld1m.memory_mb", BestPeer, Less(4.0)),
    mark("memory, nl", "nl.memory_mb", BestPeer, Less(4.0)),
    mark("memory, hosting", "hosting.memory_mb", BestPeer, Less(4.0)),
    mark("peak while compiling nl, against serving it", "nl.load_peak_mb", BestPeerAt("nl.memory_mb"), Less(1.0)),
    mark("image of tld1m, a delegation", "tld1m.image_each_bytes", Nothing, at_most(115.0)),
    mark("compile time, nl against a tenth", "nl.compile_s", Own("nl-tenth.compile_s"), at_most(12.0)),
    mark("compile memory, nl against a tenth", "nl.compile_peak_mb", Own("nl-tenth.compile_peak_mb"), at_most(12.0)),
];

#[rustfmt::skip]
const CHANGES: &[Mark] = &[
    mark("NOTIFY to served, tld1m", "tld1m.ixfr_ms", BestPeer, Less(1.0)),
    mark("NOTIFY to served, nl against tld1m", "nl.ixfr_ms", Own("tld1m.ixfr_ms"), at_most(1.5)),
    mark("CPU an answer, 1% in the overlay against none", "overlay.cpu_us", Own("fresh.cpu_us"), Less(0.85)),
    mark("100 IXFRs of 10 records a second: changes applied", "stream.changes_per_s", Nothing, More(97.0)),
    mark("100 IXFRs of 10 records a second: queries lost", "stream.lost_queries", Nothing, at_most(0.0)),
    mark("100 IXFRs of 10 records a second: memory, last merge against second", "stream.late_memory_mb", Own("stream.early_memory_mb"), at_most(1.1)),
    mark("100 IXFRs of 10 records a second: disk, last merge against second", "stream.late_disk_mb", Own("stream.early_disk_mb"), at_most(1.1)),
    mark("the same of 100 records: changes applied", "heavy-stream.changes_per_s", Nothing, More(97.0)),
    mark("the same of 100 records: queries lost", "heavy-stream.lost_queries", Nothing, at_most(0.0)),
    mark("the same of 100 records: memory, last merge against second", "heavy-stream.late_memory_mb", Own("heavy-stream.early_memory_mb"), at_most(1.1)),
    mark("the same of 100 records: disk, last merge against second", "heavy-stream.late_disk_mb", Own("heavy-stream.early_disk_mb"), at_most(1.1)),
    mark("AXFR out, tld1m", "tld1m.axfr_out_s", BestPeer, Less(2.0)),
    mark("AXFR in, tld1m", "tld1m.axfr_in_s", BestPeer, Less(2.0)),
    mark("addzone, among 100,000 against 100", "hosting.addzone_ms", Own("hosting100.addzone_ms"), at_most(2.0)),
    mark("reload of a zone, among 100,000 against 100", "hosting.reload_ms", Own("hosting100.reload_ms"), at_most(2.0)),
    mark("reload of 100,000 changed files, against their first load", "reload-many.reload_s", Own("reload-many.first_load_s"), at_most(2.0)),
    mark("a purged zone, bytes on disk", "purge.disk_bytes", Nothing, at_most(100.0)),
    mark("a purged zone, bytes of memory", "purge.memory_bytes", Nothing, at_most(100.0)),
    mark("the first UPDATE to se, against a later one", "first-update.first_ms", Own("first-update.later_ms"), at_most(2.0)),
    mark("slowest UPDATE to a small zone while tld1m is reloaded", "update-in-reload.slowest_ms", Nothing, at_most(50.0)),
    mark("reload of se with new TTLs: CPU, after UPDATEs against none", "reload-updated.cpu_s", Own("reload-plain.cpu_s"), at_most(2.0)),
    mark("the same: peak memory, after UPDATEs against none", "reload-updated.peak_mb", Own("reload-plain.peak_mb"), at_most(1.25)),
    mark("the same: peak memory after UPDATEs, against size", "reload-updated.peak_mb", Own("reload-updated.estimated_peak_mb"), at_most(1.0)),
    mark("restart of a secondary of 100,000 zones", "catalog.restart_s", BestPeer, Less(20.0)),
];

#[rustfmt::skip]
const SIGNING: &[Mark] = &[
    mark("sign se, NSEC3", "sign-nsec3.2-threads_s", BestPeer, Less(3.0)),
    mark("sign se, NSEC3: memory", "sign-nsec3.2-threads_peak_mb", BestPeer, Less(2.0)),
    mark("sign se, NSEC", "sign-nsec.2-threads_s", BestPeer, Less(2.5)),
    mark("sign se, opt-out", "sign-nsec3-opt-out.2-threads_s", BestPeer, Less(3.0)),
    mark("signing phase, 2 threads against 1", "sign-nsec3.2-threads_phase_s", Own("sign-nsec3.1-threads_phase_s"), Less(1.8)),
    mark("a 1 ms token, 16 threads against 1", "token.16-threads_phase_s", Own("token.1-threads_phase_s"), Less(12.0)),
    mark("NOTIFY to served, signing se inline", "inline.ixfr_ms", BestPeer, Less(1.0)),
    mark("keys and signatures for 100,000 zones", "policy.signed_s", Same(Knot), Less(3.0)),
    mark("the same zones at rest, share of a core", "policy.idle_core_share", Nothing, at_most(0.01)),
    mark("largest IXFR of se's ZSK rollover, against a renewal's", "rollover.ixfr_records", Own("rollover.renewal_ixfr_records"), at_most(1.0)),
    mark("what the gate adds to a signed IXFR", "gate.added_share", Nothing, at_most(0.1)),
    mark("CPU an answer, online denial", "online.cpu_us", Same(Knot), Less(3.0)),
    mark("ordinary answers in a random-name flood", "flood.ordinary_answered_share", Nothing, More(0.99)),
];

#[rustfmt::skip]
const PRESSURE: &[Mark] = &[
    mark("RRL: answers over the set rate", "rrl.answered_over_rate", Nothing, Within(0.9, 1.1)),
    mark("RRL: truncated share, off 1/slip by", "rrl.slip_error_share", Nothing, at_most(0.03)),
    mark("CPU an answer, RRL, cookies and metrics against none", "protected.cpu_us", Own("bare.cpu_us"), Less(0.95)),
    mark("answers at twice capacity, against the peak", "overload.answers_per_s", Own("overload.peak_per_s"), More(0.9)),
    mark("a new TCP client among 10,000 idle", "idle-tcp.new_client_us", Same(Knot), Less(1.0)),
    mark("size: image, tld1m", "tld1m.estimated_image_mb", Own("tld1m.image_mb"), Within(0.98, 1.02)),
    mark("size: image, nl", "nl.estimated_image_mb", Own("nl.image_mb"), Within(0.98, 1.02)),
    mark("size: image, hosting", "hosting.estimated_image_mb", Own("hosting.image_mb"), Within(0.98, 1.02)),
    mark("size: memory, tld1m", "tld1m.estimated_memory_mb", Own("tld1m.memory_mb"), Within(0.9, 1.1)),
    mark("size: memory, nl", "nl.estimated_memory_mb", Own("nl.memory_mb"), Within(0.9, 1.1)),
    mark("size: memory, hosting", "hosting.estimated_memory_mb", Own("hosting.memory_mb"), Within(0.9, 1.1)),
    mark("size: peak, tld1m", "tld1m.estimated_peak_mb", Own("tld1m.peak_mb"), Within(1.0, 1.25)),
    mark("size: peak, nl", "nl.estimated_peak_mb", Own("nl.peak_mb"), Within(1.0, 1.25)),
    mark("size: peak, hosting", "hosting.estimated_peak_mb", Own("hosting.peak_mb"), Within(1.0, 1.25)),
    mark("size: its own memory against a compile's, nl", "nl.size_peak_mb", Own("nl.compile_peak_mb"), at_most(0.5)),
];

#[rustfmt::skip]
const FLEETS: &[Mark] = &[
    mark("a catalog of 100,000, empty to all served", "catalog.fill_s", BestPeer, Less(2.0)),
    mark("UPDATEs from 16 clients", "update.updates_per_s", BestPeer, More(2.0)),
    mark("20 upgrades: queries lost", "upgrade.lost_queries", Nothing, at_most(0.0)),
];

#[rustfmt::skip]
const API: &[Mark] = &[
    mark("zones created by 16 clients", "api.created_per_s", Same(Powerdns), More(10.0)),
    mark("PATCHes from 16 clients", "api.patches_per_s", Same(Powerdns), More(10.0)),
    mark("listing 100,000 zones", "api.list_s", Same(Powerdns), Less(5.0)),
    mark("a PATCH among 100,000 zones, against one alone", "api.patch_ms", Own("api-alone.patch_ms"), at_most(2.0)),
    mark("a PATCH in tld1m, against a small signed zone", "api-tld1m.patch_ms", Own("api-signed.patch_ms"), at_most(2.0)),
    mark("queries lost meanwhile", "api.lost_queries", Nothing, at_most(0.0)),
    mark("acknowledged changes lost to kill -9", "api.lost_changes", Nothing, at_most(0.0)),
];

#[rustfmt::skip]
const CAMPUS: &[Mark] = &[
    mark("a plan for one edit among 100,000 zones, against its reload", "plan.plan_s", Own("plan.reload_s"), at_most(2.0)),
    mark("CPU an answer with 16 views of 1,000 prefixes, against none", "16-views.cpu_us", Own("no-view.cpu_us"), at_most(1.05)),
    mark("memory with a view that changes 100 sets of tld1m", "with-view.memory_mb", Own("without-view.memory_mb"), at_most(1.01)),
    mark("an UPDATE with its generated PTR, against one without", "reverse.with_ptr_ms", Own("reverse.without_ptr_ms"), at_most(2.0)),
];

#[rustfmt::skip]
const PROTOCOLS: &[Mark] = &[
    mark("CPU an answer over QUIC, on a new connection", "quic-new.cpu_us", Same(Knot), Less(1.0)),
    mark("the same with a P-384 key exchange", "quic-new-p384.cpu_us", Same(Knot), Less(1.0)),
    mark("on a connection that is used again", "quic-reused.cpu_us", Same(Knot), Less(1.0)),
    mark("the same with four streams at once", "quic-pipelined.cpu_us", Same(Knot), Less(1.0)),
    mark("CPU an answer with dnstap of every query, against none", "with-dnstap.cpu_us", Own("without-dnstap.cpu_us"), at_most(1.2)),
    mark("frames dropped meanwhile", "with-dnstap.dropped_frames", Nothing, at_most(0.0)),
];

#[rustfmt::skip]
const XDP: &[Mark] = &[
    mark("CPU an answer, tld1m referrals, against a peer's sockets", "xdp-referral.cpu_us", BestPeerAt("veth-referral.cpu_us"), Less(3.5)),
    mark("the same against our sockets", "xdp-referral.cpu_us", Own("veth-referral.cpu_us"), Less(2.0)),
    mark("CPU an answer, tld1m referrals", "xdp-referral.cpu_us", Same(Floor), Less(0.75)),
    mark("CPU an answer, tld1m NXDOMAIN", "xdp-nxdomain.cpu_us", Same(Floor), Less(0.75)),
    mark("CPU an answer, hosting", "xdp-hosting.cpu_us", Same(Floor), Less(0.75)),
    mark("memory, tld1m, against our sockets", "xdp-referral.memory_mb", Own("veth-referral.memory_mb"), at_most(1.1)),
    mark("memory, hosting, against our sockets", "xdp-hosting.memory_mb", Own("veth-hosting.memory_mb"), at_most(1.1)),
];

#[rustfmt::skip]
const LIMIT: &[Mark] = &[
    mark("CPU an answer, root500", "root500.cpu_us", Same(Floor), Less(0.85)),
    mark("CPU an answer, tld1m referrals", "tld1m-referral.cpu_us", Same(Floor), Less(0.88)),
    mark("CPU an answer, tld1m NXDOMAIN", "tld1m-nxdomain.cpu_us", Same(Floor), Less(0.85)),
    mark("CPU an answer, hosting", "hosting.cpu_us", Same(Floor), Less(0.85)),
    mark("instructions for a referral", "counts.referral_instructions", Nothing, at_most(4000.0)),
    mark("instructions for an NXDOMAIN", "counts.nxdomain_instructions", Nothing, at_most(6000.0)),
    mark("CPU above the floor, tld1m referrals", "tld1m-referral.cpu_us", BestPeerOverFloor, at_most(0.1)),
    mark("CPU above the floor, tld1m NXDOMAIN", "tld1m-nxdomain.cpu_us", BestPeerOverFloor, at_most(0.1)),
    mark("CPU an answer, pipelined TCP", "tcp-pipelined.cpu_us", BestPeer, Less(2.0)),
    mark("CPU an answer, one a TCP connection", "tcp-single.cpu_us", BestPeer, Less(1.2)),
    mark("99th-percentile latency during a reload", "latency-reload.p99_us", BestPeer, Less(1.0)),
    mark("text to first answer, tld1m", "tld1m.first_answer_s", BestPeer, Less(5.0)),
    mark("text to first answer, nl", "nl.first_answer_s", BestPeer, Less(5.0)),
    mark("text to first answer, hosting", "hosting.first_answer_s", BestPeer, Less(4.0)),
    mark("restart, nl", "nl.restart_s", BestPeer, Less(100.0)),
    mark("memory, tld1m", "tld1m.memory_mb", BestPeer, Less(6.0)),
    mark("memory, nl", "nl.memory_mb", BestPeer, Less(6.0)),
    mark("memory, hosting", "hosting.memory_mb", BestPeer, Less(4.0)),
    mark("sign se, NSEC3, against the signatures alone", "sign-nsec3.2-threads_s", Same(Floor), at_most(1.25)),
];

#[rustfmt::skip]
const BUDGET: &[Mark] = &[
    mark("compile nl in 256 MiB: heap", "compile-bound.heap_mb", Nothing, at_most(295.0)),
    mark("the same: time, against no budget", "compile-bound.time_s", Own("compile-free.time_s"), at_most(1.5)),
    mark("load nl in 256 MiB: heap", "load-bound.heap_mb", Nothing, at_most(295.0)),
    mark("the same: time, against no budget", "load-bound.time_s", Own("load-free.time_s"), at_most(1.5)),
    mark("AXFR in of nl in 256 MiB: heap", "axfr-bound.heap_mb", Nothing, at_most(295.0)),
    mark("the same: time, against no budget", "axfr-bound.time_s", Own("axfr-free.time_s"), at_most(1.5)),
    mark("sign se in 128 MiB: heap", "sign-bound.heap_mb", Nothing, at_most(147.0)),
    mark("the same: time, against no budget", "sign-bound.time_s", Own("sign-free.time_s"), at_most(1.2)),
    mark("nl under a cap of 1 GiB: queries lost in a reload", "capped-reload.lost_queries", Nothing, at_most(0.0)),
    mark("the same in two merges", "capped-merges.lost_queries", Nothing, at_most(0.0)),
    mark("size: heap, compile nl in 256 MiB", "compile-bound.estimated_heap_mb", Own("compile-bound.heap_mb"), More(1.0)),
    mark("size: disk, compile nl in 256 MiB", "compile-bound.estimated_disk_mb", Own("compile-bound.disk_mb"), More(1.0)),
    mark("size: heap, load nl in 256 MiB", "load-bound.estimated_heap_mb", Own("load-bound.heap_mb"), More(1.0)),
    mark("size: disk, load nl in 256 MiB", "load-bound.estimated_disk_mb", Own("load-bound.disk_mb"), More(1.0)),
    mark("size: heap, resign se in 128 MiB", "resign-bound.estimated_heap_mb", Own("resign-bound.heap_mb"), More(1.0)),
    mark("size: disk, resign se in 128 MiB", "resign-bound.estimated_disk_mb", Own("resign-bound.disk_mb"), More(1.0)),
    mark("size: memory, resign se", "resign-free.estimated_memory_mb", Own("resign-free.memory_mb"), More(1.0)),
    mark("com, compiled and signed: heap", "com.heap_mb", Nothing, at_most(4294.0)),
    mark("the same: time a record, against nl", "com.record_us", Own("nl-piped.record_us"), at_most(1.5)),
    mark("com, served: memory", "com.memory_mb", Nothing, at_most(10_000.0)),
    mark("com: restart", "com.restart_s", Nothing, at_most(2.0)),
    mark("com against tld1m: CPU a referral", "com.cpu_us", Own("tld1m-beside-com.cpu_us"), at_most(1.15)),
    mark("the same after 1 GB of changes", "changed-com.cpu_us", Own("tld1m-beside-changed-com.cpu_us"), at_most(1.15)),
    mark("com against tld1m: NOTIFY to served", "com.ixfr_ms", Own("tld1m-beside-com.ixfr_ms"), at_most(1.5)),
    mark("com: bytes written for each byte changed", "com.written_per_changed_bytes", Nothing, at_most(40.0)),
    mark("com: wrong answers before the changes", "com.wrong_before_answers", Nothing, at_most(0.0)),
    mark("the same with the changes in deltas", "changed-com.wrong_answers", Nothing, at_most(0.0)),
    mark("the same after the merge", "com.wrong_after_answers", Nothing, at_most(0.0)),
];
