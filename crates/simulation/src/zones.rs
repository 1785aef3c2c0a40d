//! The simulated zones, and their records as a few numbered slots.

use std::fmt::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::LazyLock;

use transfer::update::Update;
use wire::ZoneName;
use wire::{Class, Compressor, Header, Message, NameBuf, Owner, Question, Rtype, Section};
use wire::{Serial, Writer};
use zone::ZoneRead;

pub(crate) const REFRESH: u64 = 600;
pub(crate) const EXPIRE: u64 = 3600;
pub(crate) const TTL: u32 = 300;

pub(crate) const SLOTS: usize = 6;
/// The slots that only the file changes. UPDATE changes the others, and now and then the file too.
pub(crate) const FILE_SLOTS: Range<usize> = 0..3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Zone {
    /// In the config. It takes updates, and has a ZONEMD.
    Plain,
    /// The same without the ZONEMD, and the secondaries get it through the signer.
    Signed,
    /// Added with `addzone`, and listed in the catalog. It takes updates.
    Dynamic,
    /// The same, but only its file changes it, under the file's own serial.
    Static,
    Catalog,
}

/// Each slot is two TXT records with one number, so that half a change shows.
pub(crate) type Slots = [Option<u32>; SLOTS];

/// What a zone file says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Text {
    pub(crate) serial: Serial,
    pub(crate) slots: Slots,
}

impl Zone {
    pub(crate) const ALL: [Self; 5] =
        [Self::Plain, Self::Signed, Self::Dynamic, Self::Static, Self::Catalog];
    pub(crate) const WITH_FILES: [Self; 4] =
        [Self::Plain, Self::Signed, Self::Dynamic, Self::Static];
    pub(crate) const MEMBERS: [Self; 2] = [Self::Dynamic, Self::Static];

    pub(crate) fn apex(self) -> &'static ZoneName {
        static NAMES: LazyLock<[ZoneName; 5]> = LazyLock::new(|| {
            ["plain.", "signed.", "dynamic.", "static.", "catalog."]
                .map(|name| name.parse().expect("it is a name"))
        });
        &NAMES[self as usize]
    }

    /// Any other zone is from the source folder.
    pub(crate) fn named(apex: &ZoneName) -> Option<Self> {
        Self::ALL.into_iter().find(|zone| zone.apex() == apex)
    }

    pub(crate) fn path(self) -> PathBuf {
        format!("/zones/{}zone", self.apex()).into()
    }

    /// The UPDATE that fills or empties a slot.
    pub(crate) fn update(self, slot: usize, value: Option<u32>) -> Update {
        let (mut bytes, mut compressor) = ([0; 512], Compressor::default());
        let mut writer =
            Writer::new(&mut bytes, &mut compressor, Header { id: 0, flags: 0, counts: [0; 4] });
        let question = Question { name: self.apex(), qtype: Rtype::SOA, class: Class::IN };
        writer.question(question).expect("it fits");
        for half in ["a", "b"] {
            let owner: NameBuf = format!("{half}{slot}.{}", self.apex()).parse().expect("a name");
            let mut push = |class, ttl, rdata: &[u8]| {
                let (owner, fields) = (&mut Owner::new(&owner), (Rtype::TXT, class, ttl));
                writer.raw_record(Section::Authority, owner, fields, &[rdata]).expect("it fits");
            };
            push(Class::ANY, 0, &[]);
            if let Some(text) = value.map(|value| value.to_string()) {
                push(Class::IN, TTL, &[&[text.len() as u8], text.as_bytes()].concat());
            }
        }
        let message = Message::parse(writer.message()).expect("it is well formed");
        Update::parse(&message, self.apex()).expect("it is well formed")
    }
}

impl Text {
    pub(crate) fn parse(zone: Zone, text: &str) -> Self {
        let zone = parse(zone, text);
        let slots = slots_of(&zone).expect("a zone file holds whole slots");
        Self { serial: zone.serial().expect("it has an SOA"), slots }
    }

    pub(crate) fn write(self, zone: Zone) -> String {
        let serial = self.serial;
        let mut text = format!(
            "$TTL {TTL}\n@ SOA ns hostmaster {serial} {REFRESH} 120 {EXPIRE} 60\n@ NS ns\nns A 192.0.2.1\n"
        );
        for (slot, value) in self.slots.iter().enumerate() {
            if let Some(value) = value {
                _ = write!(text, "a{slot} TXT \"{value}\"\nb{slot} TXT \"{value}\"\n");
            }
        }
        if zone == Zone::Plain {
            let placeholder = format!("{text}@ ZONEMD {serial} 1 1 {}\n", "00".repeat(48));
            let digests = dnssec::zonemd::records(&parse(zone, &placeholder));
            text.extend(digests.iter().map(|record| zonefile::to_text(record.view()) + "\n"));
        }
        text
    }
}

fn parse(zone: Zone, text: &str) -> zone::Zone {
    let options = load::Options { origin: load::Origin::Given(zone.apex()), ..Default::default() };
    load::load_text(&zone.path(), text.as_bytes(), &options).zone.expect("the text is a zone")
}

/// Fails for a zone that no sequence of whole changes could have made.
pub(crate) fn slots_of(zone: &dyn ZoneRead) -> Result<Slots, String> {
    let (mut halves, mut nodes) = ([Slots::default(); 2], zone.nodes());
    while let Some(node) = nodes.next() {
        for rdata in node.rrset(Rtype::TXT).iter().flat_map(|set| set.rdatas()) {
            let value = std::str::from_utf8(&rdata[1..]).ok().and_then(|text| text.parse().ok());
            let place = match node.owner.labels().next() {
                Some(&[half @ (b'a' | b'b'), slot @ b'0'..=b'9']) => {
                    halves[usize::from(half - b'a')].get_mut(usize::from(slot - b'0'))
                }
                _ => None,
            };
            match place {
                Some(place @ None) if value.is_some() => *place = value,
                _ => return Err(format!("a stray TXT record at {}", node.owner)),
            }
        }
    }
    match halves {
        [a, b] if a == b => Ok(a),
        [a, b] => Err(format!("half a change: {a:?} beside {b:?}")),
    }
}
