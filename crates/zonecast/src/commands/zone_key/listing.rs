//! Keys as a table, or as JSON.

use std::io::{self, Write};

use diagnostic::Printable;
use dnssec::{Key, Time, Timing};
use serde::Serialize;
use wire::Name;

use super::times::TIME_FLAGS;
use crate::zone_keys::ZoneKeys;

#[derive(Serialize)]
pub(super) struct KeyRow {
    tag: u16,
    role: String,
    algorithm: String,
    bits: usize,
    state: String,
    publish: Option<Time>,
    activate: Option<Time>,
    inactive: Option<Time>,
    delete: Option<Time>,
    file: String,
    problem: Option<String>,
}

impl KeyRow {
    pub(super) fn of(
        key: &Key,
        zone: &Name,
        zone_keys: &ZoneKeys,
        now: Time,
    ) -> anyhow::Result<Self> {
        let Timing { publish, activate, inactive, delete, .. } = key.timing;
        Ok(Self {
            tag: key.dnskey.tag(),
            role: key.role.to_string(),
            algorithm: key.dnskey.algorithm().to_string().to_lowercase(),
            bits: key.dnskey.bits(),
            state: key.timing.state(now).to_string(),
            publish,
            activate,
            inactive,
            delete,
            file: zone_keys.folder.public_file(zone, key)?.display().to_string(),
            problem: key.problem().map(String::from),
        })
    }
}

pub(super) fn write_table(keys: &[KeyRow], out: &mut dyn Write) -> io::Result<()> {
    let times = |times: [String; 4]| times.map(|time| format!("{time:14}")).join("  ");
    writeln!(
        out,
        "tag    role  algorithm        bits  state      {}  file",
        times(TIME_FLAGS.map(String::from))
    )?;
    for key in keys {
        let KeyRow { tag, role, algorithm, bits, state, .. } = key;
        let given = [key.publish, key.activate, key.inactive, key.delete];
        let times = times(given.map(|time| time.map_or("-".into(), |time| time.to_string())));
        let file = Printable(&key.file);
        writeln!(out, "{tag:<5}  {role:4}  {algorithm:15}  {bits:<4}  {state:9}  {times}  {file}")?;
        key.problem
            .iter()
            .try_for_each(|why| writeln!(out, "       cannot sign: {}", Printable(why)))?;
    }
    Ok(())
}
