//! Turns what the source says of a zone into the request that creates it, and names what is lost.

use serde_json::{Value, json};
use wire::{NameBuf, Rtype, Serial};

use super::Notes;
use super::json::{Cryptokey, Kind, ListedZone, Rrset, Zone, normal_name};
use super::server_settings::ServerSettings;

/// Of a record's content in a message.
const MAX_QUOTED: usize = 80;
const CHANGE_IT: &str = "change or delete it at the source, and run the command again";

pub(super) struct SourceZone<'a> {
    pub(super) listed: &'a ListedZone,
    pub(super) zone: Zone,
    /// With their secrets.
    pub(super) keys: Vec<Cryptokey>,
    pub(super) is_presigned: bool,
}

impl SourceZone<'_> {
    pub(super) fn is_signed_here(&self) -> bool {
        !self.is_presigned && self.keys.iter().any(|key| key.active)
    }

    /// The highest serial that a secondary can have got from the source.
    pub(super) fn served_serial(&self) -> Serial {
        let (stored, edited) = (Serial(self.zone.serial), self.zone.edited_serial.map(Serial));
        edited
            .filter(|&edited| {
                stored.partial_cmp(&edited).is_none_or(|it| it.is_lt()) || stored == Serial(0)
            })
            .unwrap_or(stored)
    }

    /// The request's fields, but for its records, metadata and catalog.
    pub(super) fn settings(&self, notes: &mut Notes) -> Value {
        let (zone, kind, is_signed) = (&self.zone, self.listed.kind, self.is_signed_here());
        if (self.is_presigned || zone.dnssec) && !is_signed && !kind.is_secondary() {
            notes.fail(
                "it is presigned, and the API takes no signatures",
                "serve its signer's file, or make it a secondary of its signer",
            );
        }
        if is_signed && zone.nsec3narrow {
            notes.warn(
                "narrow NSEC3 becomes a chain with the same parameters, whose hashes can be collected",
                r#"the pattern's denial = "compact" hides names"#,
            );
        }
        let keys = self.keys.iter().filter(|_| !self.is_presigned);
        let mut settings = json!({
            "name": self.listed.name,
            "kind": kind,
            "account": zone.account,
            "masters": zone.masters,
            "soa_edit_api": zone.soa_edit_api,
            "dnssec": is_signed,
            "cryptokeys": Vec::from_iter(keys.map(|key| cryptokey(key, notes))),
        });
        if is_signed || kind.has_records() {
            settings["nsec3param"] = json!(zone.nsec3param);
        }
        settings
    }

    /// In canonical order, so that the apex comes first and a name's sets are together.
    pub(super) fn take_rrsets(&mut self, server: &ServerSettings, notes: &mut Notes) -> Vec<Rrset> {
        let (apex, mut sets) =
            (normal_name(&self.listed.name), std::mem::take(&mut self.zone.rrsets));
        if !self.listed.kind.has_records() {
            self.name_unused(&sets, &apex, notes);
            return Vec::new();
        } else if self.is_presigned {
            return Vec::new();
        }
        let is_signers = |set: &mut Rrset| {
            ["DNSKEY", "CDS", "CDNSKEY"].contains(&&*set.rtype) && normal_name(&set.name) == apex
        };
        for set in sets.extract_if(.., |set| self.is_signed_here() && is_signers(set)) {
            let what = format!("`{} {}` cannot stand beside the signer's own", set.name, set.rtype);
            match server.is_on("direct-dnskey") {
                true => notes.fail(what, CHANGE_IT),
                false => notes.warn(
                    what,
                    "it is left out; without `direct-dnskey`, PowerDNS does not serve it either",
                ),
            }
        }
        sets.iter().for_each(|set| check(set, notes));
        // Secondaries must transfer the zone again if its signatures or addresses are made anew.
        let differs = self.is_signed_here() || sets.iter().any(|set| set.rtype == "ALIAS");
        let served = self.served_serial();
        let serial = if differs { served.next().0.max(1) } else { served.0 };
        let soa = sets.iter_mut().find(|set| set.rtype == "SOA" && normal_name(&set.name) == apex);
        match soa.and_then(|set| set.records.iter_mut().find(|it| !it.disabled)) {
            Some(soa) => soa.content = with_serial(&soa.content, serial),
            None => notes.fail("it has no SOA, so the source does not serve it", CHANGE_IT),
        }
        let mut named =
            Vec::from_iter(sets.into_iter().map(|set| (set.name.parse::<NameBuf>().ok(), set)));
        named.sort_by(|(a, _), (b, _)| match (a, b) {
            (Some(a), Some(b)) => a.canonical_cmp(b),
            _ => a.is_none().cmp(&b.is_none()),
        });
        named.into_iter().map(|(_, set)| set).collect()
    }

    /// A secondary gets its records from its primary, and a producer makes its own.
    fn name_unused(&self, sets: &[Rrset], apex: &str, notes: &mut Notes) {
        for set in sets {
            let name = normal_name(&set.name);
            let is_made_here = (name == apex && ["SOA", "NS"].contains(&&*set.rtype))
                || name == format!("version.{apex}")
                || name.ends_with(&format!(".zones.{apex}"));
            if self.listed.kind == Kind::Producer && !is_made_here {
                notes.fail(format!("`{name} {}` cannot be in a catalog", set.rtype), CHANGE_IT);
            } else if !set.comments.is_empty() {
                let what = format!("the comments on `{name} {}` are left out", set.rtype);
                notes.warn(what, "a secondary or a catalog has none");
            }
        }
    }
}

fn cryptokey(key: &Cryptokey, notes: &mut Notes) -> Value {
    // PowerDNS calls any key a CSK that signs alone. The flags are part of the DS, and must stay.
    let keytype = match key.dnskey.split(' ').next() {
        Some("256") => "zsk",
        Some("257") if key.keytype == "ksk" => "ksk",
        Some("257") => "csk",
        _ => {
            notes.fail(format!("its key {} has flags other than 256 and 257", key.id), CHANGE_IT);
            ""
        }
    };
    if key.privatekey.as_ref().is_none_or(String::is_empty) {
        notes.fail(
            format!("the source does not show the secret of its key {}", key.id),
            "use a token with no scope; a key in an HSM moves with `zonecast key import`",
        );
    }
    let published = key.published.unwrap_or(true);
    json!({ "keytype": keytype, "active": key.active, "published": published, "privatekey": key.privatekey })
}

/// The target would name only the first set that it refuses.
fn check(set: &Rrset, notes: &mut Notes) {
    let Rrset { name, rtype, records, .. } = set;
    let Ok(known) = rtype.parse::<Rtype>() else {
        return notes.fail(format!("`{name} {rtype}` has a type that zonecast lacks"), CHANGE_IT);
    };
    for content in records.iter().map(|it| &it.content) {
        if let Err(why) = zonefile::parse_rdata(known, content) {
            let content = &content[..content.floor_char_boundary(MAX_QUOTED)];
            notes.fail(format!("`{name} {rtype} {content}` cannot be read: {why}"), CHANGE_IT);
        }
    }
}

fn with_serial(soa: &str, serial: u32) -> String {
    let (serial, mut fields) = (serial.to_string(), Vec::from_iter(soa.split_whitespace()));
    if let Some(field) = fields.iter_mut().nth_back(4) {
        *field = &serial;
    }
    fields.join(" ")
}
