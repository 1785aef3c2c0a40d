//! Knot's keys: PEM files or objects in a token, and the timers in its KASP database.

use std::cell::OnceCell;
use std::path::Path;

use data_encoding::HEXLOWER_PERMISSIVE;
use diagnostic::Diagnostic;
use dnssec::{ImportedKey, KeyMaterial, Presence, Role, StateFile, Time, Timing};
use rustls_pki_types::PrivatePkcs8KeyDer;
use rustls_pki_types::pem::PemObject;

use super::keymgr::{self, Keymgr, ListedKey};
use super::{Request, SignerState, key_error, read_text, share_work};

const ZONE: u16 = 0x100;
const REVOKE: u16 = 0x80;
const SEP: u16 = 1;

/// The copy of a KASP database. It is made when it is first needed, and then serves all zones.
#[derive(Default)]
pub struct KaspCopy(OnceCell<Result<Keymgr, Diagnostic>>);

/// Without a saved `listing`, this runs `keymgr`.
pub fn from_knot(
    at: &Request<'_>,
    listing: Option<&Path>,
    copy: &KaspCopy,
) -> Result<SignerState, Diagnostic> {
    let mut state = SignerState::default();
    let mut listed = match listing {
        Some(path) => keymgr::parse(&read_text(path)?, at.zone).map_err(|it| it.in_file(path))?,
        None => {
            let keymgr = copy.0.get_or_init(|| Keymgr::on_copy_of(at.path));
            let keymgr = keymgr.as_ref().map_err(Clone::clone)?;
            state.serial = keymgr.local_serial(at.zone);
            keymgr::parse(&keymgr.list(at.zone)?, at.zone)?
        }
    };
    listed.retain(|key| !key.has_ended(at.now));
    for key in listed.extract_if(.., |key| key.is_public_only) {
        state.warnings.push(Diagnostic::warning(
            format!("key {} is not imported, since Knot has only its public half", key.tag),
            "put another signer's DNSKEY record in the zone's data; an offline KSK needs `offline-ksk`",
        ));
    }
    listed.sort_by_key(|key| (key.created, key.publish, key.active.is_none(), key.active));
    for (index, key) in listed.iter().enumerate() {
        let states = key.states(&listed, &listed[index + 1..], at.now);
        state.keys.push(key.import(at, states).map_err(|problem| key_error(key.tag, &problem))?);
    }
    Ok(state)
}

fn has_come(time: Option<Time>, now: Time) -> bool {
    time.is_some_and(|time| time <= now)
}

impl ListedKey {
    fn import(&self, at: &Request<'_>, states: StateFile) -> Result<ImportedKey, String> {
        let name = format!("{}.pem", self.id);
        let path = at.path.join("keys").join(&name);
        let material = match [path.clone(), at.path.join(name)].iter().find(|it| it.is_file()) {
            Some(path) => {
                let text = read_text(path).map_err(|error| error.one_line())?;
                let der = PrivatePkcs8KeyDer::from_pem_slice(text.as_bytes());
                let der = der.as_ref().map_or(&[][..], |der| der.secret_pkcs8_der());
                KeyMaterial::from_pkcs8(self.algorithm, der)
                    .map_err(|problem| format!("{}: {problem}", path.display()))?
            }
            None => {
                let id = HEXLOWER_PERMISSIVE.decode(self.id.as_bytes()).unwrap_or_default();
                KeyMaterial::in_token(self.algorithm, &id, at.tokens)
                    .map_err(|problem| format!("there is no {}, and {problem}", path.display()))?
            }
        };
        // The listing has no flags, and a key's SEP flag need not follow its role.
        let fits = |&flags: &u16| {
            [flags, flags | REVOKE].iter().any(|&flags| material.dnskey(flags).tag() == self.tag)
        };
        let flags = [ZONE, ZONE | SEP].into_iter().find(fits);
        let flags =
            flags.ok_or("its private key gives another tag; use a listing of this key store")?;
        let flags = if self.is_revoked(at.now) { flags | REVOKE } else { flags };
        let mut timing = self.timing();
        // A zone's first CSK signs at once, but Knot calls it active only when its DS is seen.
        if self.role == Role::Csk && states.data_signatures == Presence::Rumoured {
            timing.activate = timing.activate.or(timing.publish);
        }
        Ok(material.into_key(at.zone, flags, (self.role, timing, states), at.tokens))
    }

    fn timing(&self) -> Timing {
        let is_zsk = self.role == Role::Zsk;
        let publish = self.publish.or(self.pre_active);
        Timing {
            created: self.created.or(publish).or(Some(Time(0))),
            publish,
            // Knot's KSK signs the DNSKEY set from its publication on.
            activate: if self.role == Role::Ksk { publish } else { self.active },
            inactive: self.retire.or(self.post_active).filter(|_| self.revoke.is_none()),
            delete: self.post_active.or(self.remove),
            revoke: self.revoke.filter(|_| !is_zsk),
            sync_publish: self.ready.filter(|_| !is_zsk),
            sync_delete: self.retire_active.filter(|_| !is_zsk),
        }
    }

    /// A timer shows that a wait has ended, but none shows that old signatures have left the caches.
    fn states(&self, all: &[Self], later: &[Self], now: Time) -> StateFile {
        use Presence::{Hidden, Omnipresent, Rumoured, Unretentive};
        let has_come = |time| has_come(time, now);
        let has_begun = |key: &&Self| has_come(key.publish) || has_come(key.pre_active);
        let successors = later.iter().filter(has_begun).filter(|it| share_work(it.role, self.role));
        let is_ending = [self.retire_active, self.retire, self.revoke].into_iter().any(has_come);
        let is_superseded = is_ending || (has_begun(&self) && successors.clone().next().is_some());
        if !has_come(self.publish) {
            return StateFile { is_superseded, ..StateFile::default() };
        }
        let is_settled = has_come(self.ready) || has_come(self.active);
        let dnskey = if is_settled { Omnipresent } else { Rumoured };
        let is_alone = !all.iter().any(|key| {
            key.algorithm == self.algorithm && key.role != Role::Ksk && key.is_active(now)
        });
        let signs_data = self.is_active(now)
            || (!has_come(self.retire) && is_alone && (is_settled || has_come(self.pre_active)));
        let is_replaced_at_parent =
            is_ending || successors.clone().any(|key| key.role != Role::Zsk && has_come(key.ready));
        StateFile {
            is_superseded,
            dnskey,
            key_signature: match self.role {
                Role::Zsk => Hidden,
                _ if has_come(self.retire) && !self.is_revoked(now) => Unretentive,
                _ => dnskey,
            },
            data_signatures: match self.role {
                Role::Ksk => Hidden,
                _ if signs_data => Rumoured,
                _ if has_come(self.active) => Unretentive,
                _ => Hidden,
            },
            ds: match self.role {
                Role::Zsk => Hidden,
                // Knot stops signing with a key only once its DS has left the caches.
                _ if has_come(self.retire) || self.is_revoked(now) => Hidden,
                _ if is_replaced_at_parent => Unretentive,
                _ if has_come(self.active) => Omnipresent,
                _ if has_come(self.ready) || is_superseded => Rumoured,
                _ => Hidden,
            },
            ..StateFile::default()
        }
    }

    fn is_active(&self, now: Time) -> bool {
        has_come(self.active, now)
            && !has_come(self.retire, now)
            && !has_come(self.retire_active, now)
    }

    fn is_revoked(&self, now: Time) -> bool {
        self.role != Role::Zsk && has_come(self.revoke, now)
    }

    /// Whether it has left the DNSKEY set, which a KSK does when it is retired.
    fn has_ended(&self, now: Time) -> bool {
        let is_retired = self.role == Role::Ksk && has_come(self.retire, now);
        has_come(self.remove, now)
            || (!self.is_revoked(now) && (is_retired || has_come(self.post_active, now)))
    }
}
