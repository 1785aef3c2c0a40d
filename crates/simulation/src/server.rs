//! The four servers, their configs, and starting a daemon on one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::Arc;

use config::Config;
use store::{Damage, Store, Tuning};
use zone_manager::{ZoneError, ZoneManager};

use crate::environment::Machine;
use crate::source_folder::FOLDER;
use crate::zones::Zone;

pub(crate) const KEEP_REMOVED: u64 = 2 * 3600;
pub(crate) const DNSKEY_TTL: u64 = 600;
/// A signature is renewed with this many seconds left, an hour after it was made.
pub(crate) const SIGNATURE_REFRESH: u64 = 3 * 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    Primary,
    Signer,
    /// A secondary with `max-shrink`, which passes [`Zone::Plain`] on.
    Secondary,
    /// A secondary that nobody transfers from, so that its role and its primaries can change.
    Leaf,
}

/// What an operator may change in a config. Each host heeds the part that concerns it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Choices {
    pub(crate) lacks_plain_zone: bool,
    pub(crate) refuses_transfers: bool,
    pub(crate) has_nsec3: bool,
    /// Where the leaf gets [`Zone::Plain`].
    pub(crate) source: LeafSource,
    /// Whether [`Zone::Static`] has `serial = "file"`. It holds for a whole run.
    pub(crate) keeps_file_serial: bool,
    /// Sets `serial = "file"` all the same, which is a planted bug.
    pub(crate) never_raises_serial: bool,
    /// Whether the primary has a source folder. It holds for a whole run.
    pub(crate) has_folder: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum LeafSource {
    #[default]
    Primary,
    Secondary,
    Both,
    OwnFile,
}

pub(crate) struct Server {
    pub(crate) host: Host,
    pub(crate) machine: Machine,
    pub(crate) choices: Choices,
    /// Absent while the daemon is down.
    pub(crate) manager: Option<Arc<ZoneManager>>,
    pub(crate) is_cut_off: bool,
    /// By how many seconds its clock has been set, in all.
    pub(crate) clock_jumps: u64,
}

impl Host {
    pub(crate) const ALL: [Self; 4] = [Self::Primary, Self::Signer, Self::Secondary, Self::Leaf];

    pub(crate) fn address(self) -> IpAddr {
        Ipv4Addr::new(192, 0, 2, 1 + self as u8).into()
    }

    pub(crate) fn at(address: IpAddr) -> Self {
        Self::ALL.into_iter().find(|host| host.address() == address).expect("no other host exists")
    }

    /// The server that makes the versions which this one serves.
    pub(crate) fn origin_of(self, zone: Zone) -> Self {
        let is_secondary = matches!(self, Self::Secondary | Self::Leaf);
        if is_secondary && zone == Zone::Signed { Self::Signer } else { Self::Primary }
    }
}

impl Server {
    pub(crate) fn new(host: Host) -> Self {
        let (machine, choices) = Default::default();
        Self { host, machine, choices, manager: None, is_cut_off: false, clock_jumps: 0 }
    }

    pub(crate) fn start(&mut self, tuning: Tuning) -> Result<Vec<Damage>, ZoneError> {
        let (store, damage) = Store::open(Arc::new(self.machine.boot()), tuning)?;
        self.manager
            .insert(ZoneManager::open(self.config(), store, self.machine.environment())?)
            .start();
        Ok(damage)
    }

    pub(crate) fn config(&self) -> Arc<Config> {
        thread_local! {
            /// Parsing them anew would be a good part of each run.
            static PARSED: RefCell<HashMap<(Host, Choices), Arc<Config>>> = RefCell::default();
        }
        let parse = || {
            let text = format!("[server]\nkeep-removed = {KEEP_REMOVED}{COMMON}{}", self.tables());
            Arc::new(Config::from_text(Path::new("/zonecast.toml"), &text).expect("it is valid"))
        };
        PARSED
            .with_borrow_mut(|it| it.entry((self.host, self.choices)).or_insert_with(parse).clone())
    }

    fn tables(&self) -> String {
        let Choices { lacks_plain_zone, refuses_transfers, has_nsec3, source, .. } = self.choices;
        let clients = if refuses_transfers { "198.51.100.0/24" } else { "192.0.2.0/24" };
        let out = format!("[pattern.out]\nallow-transfer = [{{ from = '{clients}' }}]\n");
        out + &match self.host {
            Host::Primary => {
                let is_file = self.choices.keeps_file_serial || self.choices.never_raises_serial;
                let serial = if is_file { "serial = 'file'" } else { "" };
                let mut tables =
                    format!("{PRIMARY}[pattern.static]\npattern = 'edited'\n{serial}\n");
                if !lacks_plain_zone {
                    tables += "[[zone]]\nname = 'plain'\npattern = 'updated'\n";
                }
                if self.choices.has_folder {
                    tables += &format!(
                        "[[source]]\npath = '{FOLDER}'\npattern = 'out'\ncatalog = {{ role = 'member' }}\n"
                    );
                }
                tables
            }
            Host::Signer => {
                let denial = if has_nsec3 { "nsec3" } else { "nsec" };
                format!(
                    "{SIGNER}denial = '{denial}'\ndnskey-ttl = {DNSKEY_TTL}\n\
                     signature-refresh = {SIGNATURE_REFRESH}\nsignature-lifetime = {}\n",
                    SIGNATURE_REFRESH + 3600
                )
            }
            Host::Secondary => format!(
                "max-shrink = '30%'\n{SECONDARY}primaries = ['192.0.2.1']\nnotify = ['192.0.2.4']\n"
            ),
            Host::Leaf => match source {
                LeafSource::Primary => format!("{SECONDARY}primaries = ['192.0.2.1']\n"),
                LeafSource::Secondary => format!("{SECONDARY}primaries = ['192.0.2.3']\n"),
                LeafSource::Both => format!("{SECONDARY}primaries = ['192.0.2.3', '192.0.2.1']\n"),
                LeafSource::OwnFile => {
                    format!("{SECONDARY}allow-update = [{{ key = 'update' }}]\n")
                }
            },
        }
    }
}

const COMMON: &str = "
listen = ['192.0.2.53']
[key.update]
secret = 'c2ltdWxhdGVkIHNpbXVsYXRlZCBzaW11bGF0ZWQgISE='
";

const PRIMARY: &str = "
notify = ['192.0.2.2', '192.0.2.3', '192.0.2.4']
[api]
listen = ['127.0.0.1']
pattern = 'out'
[pattern.edited]
pattern = 'out'
file = 'zones/%s.zone'
[pattern.updated]
pattern = 'edited'
allow-update = [{ key = 'update' }]
write-interval = '5m'
[pattern.grouped]
pattern = 'static'
[pattern.dynamic]
pattern = 'updated'
[[zone]]
name = 'catalog'
pattern = 'out'
catalog = { role = 'producer', pattern = 'static', groups = { a = 'dynamic', b = 'grouped' } }
[[zone]]
name = 'signed'
pattern = 'updated'
";

const SIGNER: &str = "
[hsm.token]
module = '/token.so'
token = 'token'
pin-file = '/pin'
[[zone]]
name = 'signed'
pattern = 'out'
primaries = ['192.0.2.1']
notify = ['192.0.2.3', '192.0.2.4']
[zone.dnssec]
key-dir = '/keys'
hsm = 'token'
";

const SECONDARY: &str = "
[pattern.copied]
pattern = 'out'
file = 'zones/%s.zone'
write-interval = '5m'
[pattern.member]
pattern = 'copied'
primaries = ['192.0.2.1']
[pattern.without-ixfr]
primaries = [{ address = '192.0.2.1', ixfr = false }]
[[zone]]
name = 'catalog'
primaries = ['192.0.2.1']
catalog = { role = 'consumer', pattern = 'member', groups = { b = 'without-ixfr' } }
[[zone]]
name = 'signed'
primaries = ['192.0.2.2']
[[zone]]
name = 'plain'
pattern = 'copied'
";
