//! A parent zone on two servers, which changes its DS set late.

use std::collections::{BTreeSet, VecDeque};

use dnssec::KeyId;
use fastrand::Rng;
use wire::{RecordRef, Rtype, Serial};
use zone::{Zone, ZoneRead};
use zone_manager::Question;

use super::{DAY, HOUR, Rollovers, apex};
use crate::PlantedFault;
use crate::network::answer_at_apex;
use crate::world::Checked;

/// The data of DS records.
pub(super) type DsSet = BTreeSet<Vec<u8>>;

pub(super) struct Parent {
    /// Whether the signer asks it, or the operator runs `ds-seen`.
    pub(super) is_watched: bool,
    pub(super) ds_ttl: u32,
    source: Source,
    /// What each server has, and the changes on their way to it, each with its time.
    pub(super) servers: [(DsSet, VecDeque<(u64, DsSet)>); 2],
    /// The last set that it has accepted.
    latest: DsSet,
    pub(super) is_down_until: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Command,
    /// It ignores a CDS set that is older than one it has read (RFC 7344 §6.2).
    Cds {
        last_read: Option<Serial>,
    },
    /// It takes whatever CDS set any server has, at once.
    CarelessCds,
}

impl Parent {
    pub(super) fn new(random: &mut Rng) -> Self {
        let is_watched = random.u8(..3) > 0;
        // Nothing protects an operator's `ds-seen` from a parent that goes back afterwards.
        let sources = if is_watched { 3 } else { 2 };
        Self {
            is_watched,
            ds_ttl: [60, HOUR, 2 * DAY][random.usize(..3)] as u32,
            source: [Source::Command, Source::Cds { last_read: None }, Source::CarelessCds]
                [random.usize(..sources)],
            servers: Default::default(),
            latest: DsSet::new(),
            is_down_until: 0,
        }
    }

    pub(super) fn takes_commands(&self) -> bool {
        self.source == Source::Command
    }

    pub(super) fn next_change(&self) -> Option<u64> {
        self.servers.iter().filter_map(|(_, changes)| Some(changes.front()?.0)).min()
    }

    pub(super) fn answer(&self, server: usize, question: &mut Question, now: u64) {
        if now >= self.is_down_until {
            let record =
                |rdata| RecordRef { owner: apex(), rtype: Rtype::DS, ttl: self.ds_ttl, rdata };
            let records = self.servers[server].0.iter().map(|rdata| record(rdata));
            answer_at_apex(question, Some(&Zone::from_records(apex(), records)));
        }
    }

    /// The tags that every server has, and those that any has or is about to get.
    pub(super) fn tags(&self) -> [BTreeSet<u16>; 2] {
        let tags = |set: &DsSet| {
            BTreeSet::from_iter(set.iter().filter_map(|ds| Some(KeyId::of_ds(ds)?.tag)))
        };
        let coming = self
            .servers
            .iter()
            .flat_map(|(set, changes)| changes.iter().map(|it| &it.1).chain([set]));
        [&tags(&self.servers[0].0) & &tags(&self.servers[1].0), coming.flat_map(tags).collect()]
    }

    fn accept(&mut self, set: DsSet, now: u64, longest_delay: u64, random: &mut Rng) {
        if std::mem::replace(&mut self.latest, set.clone()) == set {
            return;
        }
        let mut time =
            now + if self.source == Source::CarelessCds { 0 } else { random.u64(..longest_delay) };
        for (_, changes) in &mut self.servers {
            time = time.max(changes.back().map_or(0, |it| it.0));
            changes.push_back((time, set.clone()));
            time += random.u64(..longest_delay.min(DAY));
        }
    }
}

impl Rollovers {
    pub(super) fn move_parent(&mut self) -> Checked {
        let longest_delay = if self.has_faults { self.pick(&[60, DAY, 30 * DAY]) } else { HOUR };
        for set in self.requests() {
            if self.planted != Some(PlantedFault::DeafParent) {
                self.parent.accept(set, self.now, longest_delay, &mut self.random);
            }
        }
        for server in 0..2 {
            while let Some((_, set)) =
                self.parent.servers[server].1.pop_front_if(|it| it.0 <= self.now)
            {
                // The second server copies the first as that stands by then.
                self.parent.servers[server].0 =
                    if server == 0 { set } else { self.parent.servers[0].0.clone() };
                self.record("the parent's DS changes", server);
                self.spread()?;
            }
        }
        if !self.parent.is_watched && self.random.bool() { self.report_ds() } else { Ok(()) }
    }

    /// The DS sets that the parent has been asked for since the last call.
    fn requests(&mut self) -> Vec<DsSet> {
        if self.parent.takes_commands() {
            let orders = std::mem::take(&mut self.machine.0.lock().ds_orders);
            return orders.iter().map(|text| text.lines().map(read_ds).collect()).collect();
        }
        let copy = self.secondaries[self.random.usize(..2)].copy.as_ref();
        let Some((serial, node)) = copy.and_then(|it| it.serial().zip(it.node(apex()))) else {
            return Vec::new();
        };
        let Some(cds) = node.view().rrset(Rtype::CDS) else { return Vec::new() };
        if let Source::Cds { last_read } = &mut self.parent.source {
            if Some(serial) < *last_read {
                return Vec::new();
            }
            *last_read = Some(serial);
        }
        // Algorithm 0 asks for no DS at all (RFC 8078 §4).
        vec![cds.rdatas().filter(|rdata| rdata[2] != 0).map(Vec::from).collect()]
    }

    /// The operator does what `zonestatus` asks for, once it is true.
    fn report_ds(&mut self) -> Checked {
        let status = self.manager.as_ref().and_then(|it| it.zone_status(apex()).ok()?.keys);
        for wait in status.into_iter().flat_map(|it| it.waits_for) {
            let Some((_, words)) = wait.split_once("then run `zonecast ctl ds-seen ZONE ") else {
                continue;
            };
            let tag: u16 = words
                .split([' ', '`'])
                .next()
                .and_then(|it| it.parse().ok())
                .expect("it names a tag");
            let ([at_all, at_any], is_gone) = (self.parent.tags(), wait.contains("to remove"));
            let is_true = if is_gone { !at_any.contains(&tag) } else { at_all.contains(&tag) };
            if is_true || self.planted == Some(PlantedFault::HastyOperator) {
                self.verb("ds-seen", (tag, is_gone), |it| it.report_ds(apex(), tag, is_gone))?;
            }
        }
        Ok(())
    }
}

/// Reads `ZONE IN DS TAG ALGORITHM TYPE DIGEST`.
fn read_ds(line: &str) -> Vec<u8> {
    let [_, _, _, tag, algorithm, kind, digest] = Vec::from_iter(line.split(' '))[..] else {
        panic!("ds-command was given `{line}`");
    };
    let [tag, algorithm, kind] =
        [tag, algorithm, kind].map(|it| it.parse::<u16>().expect("it is a number"));
    let digest = data_encoding::HEXUPPER.decode(digest.as_bytes()).expect("it is hexadecimal");
    [&tag.to_be_bytes()[..], &[algorithm as u8, kind as u8], &digest].concat()
}
