//! Reads a zone's keys from another signer, with how far each had got. Nothing here writes to that
//! signer's files.

mod bind;
mod keymgr;
mod knot;
mod opendnssec;
mod served;

use std::path::Path;
use std::{fs, io};

use diagnostic::Diagnostic;
use dnssec::{ImportedKey, Nsec3Chain, Role, Time, Tokens};
use wire::{Name, Serial};

pub use self::bind::from_bind;
pub use self::knot::{KaspCopy, from_knot};
pub use self::opendnssec::from_opendnssec;
pub use self::served::{ask_server, find_signed_zone};

/// For a listing, a signconf or a key. Each takes a few kilobytes.
const MAX_FILE_LEN: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub zone: &'a Name,
    pub path: &'a Path,
    pub tokens: &'a Tokens,
    pub now: Time,
}

/// The keys that are in use or to come, and the settings that the source tells. Times are in seconds.
#[derive(Default)]
pub struct SignerState {
    pub keys: Vec<ImportedKey>,
    pub warnings: Vec<Diagnostic>,
    pub serial: Option<Serial>,
    /// `Some(None)` is NSEC.
    pub nsec3: Option<Option<Nsec3Chain>>,
    pub dnskey_ttl: Option<u32>,
    pub longest_ttl: Option<u32>,
    pub signature_lifetime: Option<u32>,
    pub signature_refresh: Option<u32>,
}

/// Whether one of the keys can be the other's successor.
fn share_work(a: Role, b: Role) -> bool {
    a == b || a == Role::Csk || b == Role::Csk
}

fn read_text(path: &Path) -> Result<String, Diagnostic> {
    let read = || {
        if fs::metadata(path)?.is_dir() {
            return Err(io::Error::other("it is a folder"));
        }
        crate::files::read_text_up_to(path, MAX_FILE_LEN)
    };
    read().map_err(|error| Diagnostic::error(format!("cannot read it: {error}"), "").in_file(path))
}

/// `problem` may end in advice, after a semicolon.
fn key_error(key: impl std::fmt::Display, problem: &str) -> Diagnostic {
    let (what, advice) = problem.split_once("; ").unwrap_or((problem, ""));
    let advice = match advice.starts_with("use ecdsa") {
        true => "roll the zone to another algorithm with its present signer, and then import it",
        false => advice,
    };
    Diagnostic::error(format!("key {key} cannot be imported: {what}"), advice)
}

impl SignerState {
    /// Refuses the keys unless each can sign. With `is_ksk_offline`, a KSK need not.
    pub fn check(&self, at: &Request<'_>, is_ksk_offline: bool) -> Result<(), Diagnostic> {
        if self.keys.is_empty() {
            let what = format!("it has no key of `{}` that is in use", at.zone);
            return Err(
                Diagnostic::error(what, "check the zone's name and the path").in_file(at.path)
            );
        }
        for (at, ImportedKey { key, .. }) in self.keys.iter().enumerate() {
            let tag = key.dnskey.tag();
            if self.keys[..at].iter().any(|other| other.key.dnskey.id() == key.dnskey.id()) {
                return Err(key_error(tag, "another has the same tag; let one of them roll first"));
            }
            if is_ksk_offline && key.role == Role::Ksk {
                continue;
            }
            if key.dnskey.algorithm().is_rsa() && ![2048, 3072, 4096].contains(&key.dnskey.bits()) {
                let problem = format!(
                    "it has {} bits, and RSA keys sign here only at 2048, 3072 and 4096; roll it \
                     to such a size with its present signer, and then import the zone",
                    key.dnskey.bits()
                );
                return Err(key_error(tag, &problem));
            }
            key.try_signing().map_err(|error| match error {
                dnssec::Error::Unusable { problem, .. } => key_error(tag, &problem),
                error => key_error(tag, &error.to_string()),
            })?;
        }
        if !is_ksk_offline && self.keys.iter().all(|it| it.key.role == Role::Zsk) {
            let what =
                format!("it has no KSK or CSK of `{}`, so the DS would match no key", at.zone);
            let advice = "give all of the zone's keys, or set offline-ksk in the config";
            return Err(Diagnostic::error(what, advice).in_file(at.path));
        }
        Ok(())
    }
}
