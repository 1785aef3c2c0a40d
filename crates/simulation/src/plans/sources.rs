//! The config and the files that the operator edits.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use config::Config;
use fastrand::Rng;

use crate::environment::Machine;

pub(super) const FORWARD: &str = "campus.";
pub(super) const REVERSE: &str = "2.0.192.in-addr.arpa.";
pub(super) const VIEW: &str = "inner";
/// Few, so that edits and leases meet, and with empty non-terminals between them.
pub(super) const LABELS: [&str; 10] = ["a", "b", "c", "x.c", "y.x.c", "d", "x.e", "f", "g", "h"];

/// For each label, the last byte of its address.
pub(super) type Hosts = BTreeMap<&'static str, u8>;

#[derive(Clone)]
pub(super) struct Sources {
    pub(super) forward: Hosts,
    pub(super) of_view: Hosts,
    /// The reverse zone's own PTRs.
    pub(super) reverse: Hosts,
    other: Hosts,
    pub(super) has_view_file: bool,
    pub(super) follows_forward: bool,
    /// Where the zone `other` exists: nowhere, everywhere, or in the view.
    other_keys: Option<&'static str>,
    denial: Option<&'static str>,
}

pub(super) fn random_host(random: &mut Rng) -> (&'static str, Option<u8>) {
    (LABELS[random.usize(..LABELS.len())], (random.u8(..3) > 0).then(|| random.u8(1..8)))
}

impl Sources {
    pub(super) fn new(random: &mut Rng) -> Self {
        let (forward, of_view, reverse, other) = Default::default();
        let denial = [None, Some("nsec"), Some("nsec3")][random.usize(..3)];
        Self {
            forward,
            of_view,
            reverse,
            other,
            has_view_file: true,
            follows_forward: true,
            other_keys: None,
            denial,
        }
    }

    /// Gives what kind of edit it was.
    pub(super) fn edit(&mut self, random: &mut Rng) -> &'static str {
        let (what, hosts) = match random.u8(..16) {
            0..6 => ("edit: the zone", &mut self.forward),
            6..10 => ("edit: the view's file", &mut self.of_view),
            10 => ("edit: the reverse zone", &mut self.reverse),
            11 => ("edit: another zone", &mut self.other),
            12 => {
                self.has_view_file = random.u8(..4) > 0;
                return "config: views";
            }
            13 => {
                self.follows_forward = random.u8(..4) > 0;
                return "config: reverse-from";
            }
            _ => {
                self.other_keys = [None, Some(""), Some("view = 'inner'")][random.usize(..3)];
                return "config: a zone comes, goes or moves";
            }
        };
        match random_host(random) {
            (label, Some(host)) => hosts.insert(label, host),
            (label, None) => hosts.remove(label),
        };
        what
    }

    pub(super) fn write(&self, machine: &Machine, writes_view: bool) {
        let head = "@ SOA ns.host. hostmaster.host. 1 3600 600 86400 60\n@ NS ns.host.\n";
        let addresses = |hosts: &Hosts| {
            String::from_iter(
                hosts.iter().map(|(label, host)| format!("{label} A 192.0.2.{host}\n")),
            )
        };
        let ptrs = String::from_iter(
            self.reverse.iter().map(|(label, host)| format!("{host} PTR {label}.own.\n")),
        );
        let files = [
            ("/forward", head, addresses(&self.forward)),
            ("/reverse", head, ptrs),
            ("/other", head, addresses(&self.other)),
            ("/view", "fixed TXT inner\n", addresses(&self.of_view)),
        ];
        for (path, head, records) in files {
            let (old, text) = (machine.read(Path::new(path)), format!("$TTL 60\n{head}{records}"));
            if old.is_none_or(|old| old != text && (writes_view || path != "/view")) {
                machine.write(Path::new(path), text);
            }
        }
    }

    pub(super) fn config(&self) -> Arc<Config> {
        let line_if = |is_wanted: bool, line: String| if is_wanted { line } else { String::new() };
        let views = line_if(self.has_view_file, format!("views = {{ {VIEW} = 'view' }}"));
        let reverse_from = line_if(self.follows_forward, format!("reverse-from = ['{FORWARD}']"));
        let dnssec = self.denial.map(|it| {
            format!(
                "dnssec = {{ key-dir = '/keys', generate = true, algorithm = 15, denial = '{it}' }}"
            )
        });
        let other =
            self.other_keys.map(|keys| format!("[[zone]]\nname = 'other'\nfile = 'other'\n{keys}"));
        let (dnssec, other) = (dnssec.unwrap_or_default(), other.unwrap_or_default());
        let text = format!(
            "[server]\nlisten = ['192.0.2.53']\n[key.dhcp]\nalgorithm = 'hmac-sha256'\nsecret = 'c2VjcmV0'\n\
             [[view]]\nname = '{VIEW}'\nmatch = [{{ from = '10.0.0.0/8' }}]\n\
             [[zone]]\nname = '{FORWARD}'\nfile = 'forward'\nallow-update = [{{ key = 'dhcp' }}]\n{views}\n{dnssec}\n\
             [[zone]]\nname = '{REVERSE}'\nfile = 'reverse'\n{reverse_from}\n{other}"
        );
        Arc::new(Config::from_text(Path::new("/zonecast.toml"), &text).expect("it is valid"))
    }
}
