//! What `key import` prints for a zone.

use diagnostic::Printable;
use dnssec::{ImportOutcome, Key, Role, Time};
use serde::Serialize;
use wire::{Name, Serial};
use zone_manager::DsRecord;

#[derive(Serialize)]
pub(super) struct Imported<'a> {
    pub(super) zone: &'a Name,
    pub(super) folder: String,
    pub(super) keys: Vec<KeyRow>,
    pub(super) ds: Vec<DsRecord>,
    pub(super) serial: Option<Serial>,
    /// The file or the server that showed the signed zone.
    pub(super) signed_zone: Option<String>,
    pub(super) denial: Option<String>,
    /// A table for the config.
    pub(super) policy: String,
    pub(super) warnings: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct KeyRow {
    tag: u16,
    role: Role,
    algorithm: String,
    bits: usize,
    state: String,
    superseded: bool,
    outcome: ImportOutcome,
}

impl KeyRow {
    pub(super) fn of(key: &Key, outcome: ImportOutcome, now: Time) -> Self {
        Self {
            tag: key.dnskey.tag(),
            role: key.role,
            algorithm: key.dnskey.algorithm().to_string().to_lowercase(),
            bits: key.dnskey.bits(),
            state: key.timing.state(now).to_string(),
            superseded: key.state_file.is_some_and(|state| state.is_superseded),
            outcome,
        }
    }
}

impl Imported<'_> {
    pub(super) fn write(&self, out: &mut dyn std::io::Write) -> std::io::Result<()> {
        writeln!(
            out,
            "tag    role  algorithm        bits  state      in {}",
            Printable(&self.folder)
        )?;
        for KeyRow { tag, role, algorithm, bits, state, superseded, outcome } in &self.keys {
            let outcome = format!("{outcome:?}").to_lowercase();
            let remark = if *superseded { " (being replaced)" } else { "" };
            writeln!(
                out,
                "{tag:<5}  {role:4}  {algorithm:15}  {bits:<4}  {state:9}  {outcome}{remark}"
            )?;
        }
        writeln!(out)?;
        self.ds.iter().try_for_each(|ds| writeln!(out, "{}", ds.line(self.zone)))?;
        writeln!(out)?;
        self.signed_zone
            .iter()
            .try_for_each(|it| writeln!(out, "signed zone: {}", Printable(it)))?;
        self.serial.iter().try_for_each(|serial| writeln!(out, "last serial: {serial}"))?;
        self.denial.iter().try_for_each(|denial| writeln!(out, "denial: {denial}"))?;
        write!(out, "\n{}", self.policy)
    }
}
