//! A source folder of catalog members on the primary, and the slips that could empty it or cut its
//! zones. Unless an operator approves, no server may lose a zone or a record to them.

use std::path::PathBuf;

use wire::ZoneName;
use zone_manager::ZoneManager;

use crate::Invariant;
use crate::environment::Machine;
use crate::server::Host;
use crate::world::{Checked, World};
use crate::zones::{EXPIRE, REFRESH, Zone};

pub(crate) const FOLDER: &str = "/folder";
const ZONES: usize = 10;
/// The first zone has so many hosts, which is enough for the default `max-shrink`.
const HOSTS: usize = 100;

pub(crate) struct SourceFolder {
    machine: Machine,
    apexes: Vec<ZoneName>,
    /// By host and zone: the records that it has had.
    records: [[u64; ZONES]; Host::ALL.len()],
    /// Whether the operator has accepted a slip, after which anything may be gone.
    is_approved: bool,
}

impl SourceFolder {
    pub(crate) fn new(machine: &Machine) -> Self {
        let apexes = (0..ZONES).map(|zone| format!("z{zone}.test").parse().expect("it is a name"));
        let (machine, apexes) = (machine.clone(), apexes.collect());
        let folder = Self { machine, apexes, records: Default::default(), is_approved: false };
        folder.mend();
        folder
    }

    pub(crate) fn mend(&self) {
        (0..ZONES).for_each(|zone| self.write(zone, if zone == 0 { HOSTS } else { 0 }));
    }

    fn write(&self, zone: usize, hosts: usize) {
        let mut text =
            format!("$TTL 300\n@ SOA ns hostmaster 1 {REFRESH} 120 {EXPIRE} 60\n@ NS ns.\n");
        text.extend((0..hosts).map(|host| format!("h{host} A 192.0.2.{host}\n")));
        self.machine.write(&self.path(zone), text);
    }

    fn path(&self, zone: usize) -> PathBuf {
        format!("{FOLDER}/{}zone", self.apexes[zone]).into()
    }
}

impl World {
    pub(crate) fn slip_in_folder(&mut self) -> Checked {
        let Some(folder) = &mut self.folder else { return Ok(()) };
        let what = match self.random.u8(..8) {
            0..3 => {
                (0..ZONES).for_each(|zone| _ = folder.machine.delete(&folder.path(zone)));
                "slip: empty folder"
            }
            3..5 => {
                folder.mend();
                folder.write(0, self.random.usize(..HOSTS / 2 - 1));
                "slip: file cut at a line's end"
            }
            5..7 => {
                folder.mend();
                "mend the folder"
            }
            _ => {
                folder.is_approved = true;
                return self
                    .verb("approve", Host::Primary, Zone::Catalog, |it| it.approve(None))
                    .map(drop);
            }
        };
        self.verb(what, Host::Primary, Zone::Catalog, |it| it.reload(&[], false)).map(drop)
    }

    pub(crate) fn observe_folder(&mut self, host: Host, manager: &ZoneManager) -> Checked {
        let Some(folder) = self.folder.as_mut().filter(|it| !it.is_approved) else { return Ok(()) };
        for (apex, known) in folder.apexes.iter().zip(&mut folder.records[host as usize]) {
            let records = manager.content(apex).map_or(0, |version| version.tally().records);
            if records < std::mem::replace(known, records) {
                let what = format!("{apex} on {host:?} is down to {records} records, unapproved");
                return Err(self.violation(Invariant::NothingLost, what));
            }
        }
        Ok(())
    }
}
