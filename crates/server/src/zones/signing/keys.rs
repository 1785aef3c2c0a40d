//! Finds the keys for a commit. They are read afresh each time, so a lost key is noticed at once.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use dnssec::{Dnskey, KeyFolder, KeySpec, Role, Signer, Time, Timing, Token};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use zone::ZoneRead;

use super::{Order, Signing};
use crate::zones::Manager;
use crate::zones::commit::{Cause, CommitError, Draft, Revision};
use crate::zones::plan::has_signed_soa;
use config::{Dnssec, Hsm};

/// The key folders and tokens that zones share.
#[derive(Default)]
pub(in crate::zones) struct KeyStores {
    folders: Mutex<HashMap<PathBuf, Folder>>,
    tokens: Mutex<HashMap<String, (Hsm, Reach)>>,
}

/// A token, and the threads that use it.
type Reach = (Arc<Token>, Arc<ThreadPool>);

struct Folder {
    keys: Arc<KeyFolder>,
    seen: Option<SystemTime>,
}

/// What one commit signs with.
pub(in crate::zones) struct Pen {
    pub(in crate::zones) signer: Arc<Signer>,
    pub(super) now: Time,
    /// A token's own threads, whose waiting holds up no other work.
    pool: Option<Arc<ThreadPool>>,
}

impl Pen {
    pub(super) fn run<T: Send>(&self, work: impl FnOnce(&Signer) -> T + Send) -> T {
        match &self.pool {
            Some(pool) => pool.install(|| work(&self.signer)),
            None => work(&self.signer),
        }
    }
}

impl Manager {
    /// The pen for a revision, or none if the result is not for us to sign.
    pub(in crate::zones) fn pen_for(
        &self,
        draft: &Draft<'_>,
        revision: &Revision,
        cause: Cause,
    ) -> Result<Option<Pen>, CommitError> {
        let (order, brings_signatures) = match revision {
            Revision::Signing(order) => (Some(*order), false),
            Revision::Whole { content, .. } => {
                (None, cause.is_source() && has_signed_soa(&**content))
            }
            Revision::Changes(_) => (None, false),
        };
        let is_resign = matches!(order, Some(Order::Resign { .. }));
        let pen = match (&draft.group.settings.dnssec, &draft.note.signing) {
            _ if order == Some(Order::Unsign) => return Ok(None),
            (None, _) if is_resign => {
                return Err(CommitError::refused(
                    "the zone has no dnssec table",
                    "add one, and run `zonecast ctl reconfig`",
                ));
            }
            (None, Signing::On(_)) if !brings_signatures => Err(CommitError::refused(
                "the zone is signed, but has lost its dnssec table, so it can neither change nor be re-signed",
                "restore the table, or have the parent's DS removed and run `zonecast ctl unsign --force`",
            )),
            (None, _) => return Ok(None),
            (_, Signing::Withdrawn) if !is_resign => return Ok(None),
            (Some(table), _) => self.pen(
                draft,
                table,
                brings_signatures,
                order == Some(Order::Resign { is_forced: true }),
            ),
        };
        let pen = pen.inspect_err(|error| self.watches.fail(draft.apex(), error))?;
        self.watches.offer(draft.apex(), &pen.signer);
        Ok(Some(pen))
    }

    fn pen(
        &self,
        draft: &Draft<'_>,
        table: &Dnssec,
        brings_signatures: bool,
        is_forced: bool,
    ) -> Result<Pen, CommitError> {
        let (apex, now, config) = (draft.apex(), Time::now(), self.config.load());
        let folder = self.key_stores.folder(config.key_dir(table));
        let place = folder.path().display();
        let hsm = table.hsm.as_ref().and_then(|name| config.hsms.get_key_value(name));
        let (token, pool) =
            hsm.map(|(name, hsm)| self.key_stores.token(name, hsm)).transpose()?.unzip();
        let lost = |what: String| {
            let advice = "restore the files; `zonecast ctl resign --force` goes on without them, \
                which breaks validation until the parent's DS names a present key";
            CommitError::refused(format!("cannot sign: {place} lacks {what}"), advice)
        };

        let mut keys = folder.load(apex, token.as_ref())?;
        if keys.is_empty() {
            let is_served_signed = draft.current.as_ref().is_some_and(|zone| has_signed_soa(zone));
            if (is_served_signed || draft.note.signing.sweep().is_some()) && !is_forced {
                return Err(lost("the keys that have signed the zone".into()));
            }
            if !table.generate || brings_signatures {
                let advice = match table.generate {
                    true => {
                        "its source is signed, so none is generated: copy its keys here, or run `zonecast key generate`"
                    }
                    false => "run `zonecast key generate`, or set generate = true",
                };
                return Err(CommitError::refused(
                    format!("cannot sign: {place} has no key of the zone"),
                    advice,
                ));
            }
            let (algorithm, timing) = (table.algorithm, Timing::active_from(now));
            let spec =
                KeySpec { algorithm, bits: None, role: Role::Csk, timing, token: token.as_ref() };
            keys.push(folder.generate(apex, spec)?);
            tracing::info!(zone = %apex, tag = keys[0].dnskey.tag(), "generated a key; `zonecast key ds` prints its DS");
        }

        let mut signer = Signer::new(apex, &keys, table.policy(), now)?;
        let served = draft.current.as_ref().and_then(|zone| zone.node(apex));
        let missing = served.map(|apex| signer.lost_keys(apex.view())).unwrap_or_default();
        if let Some(tag) = missing.first().map(Dnskey::tag).filter(|_| !is_forced) {
            return Err(lost(format!("key {tag}, which has signed the zone")));
        }
        signer.disown(missing);
        Ok(Pen { pool: pool.filter(|_| signer.uses_token()), signer: Arc::new(signer), now })
    }
}

impl KeyStores {
    /// The folders in which a file has come, gone or been replaced since the last call.
    pub(super) fn changed_folders(&self) -> Vec<PathBuf> {
        let mut folders = self.folders.lock();
        let changed = folders.iter_mut().filter_map(|(path, Folder { keys, seen })| {
            let modified = keys.modified();
            (std::mem::replace(seen, modified) != modified).then(|| path.clone())
        });
        changed.collect()
    }

    fn folder(&self, path: PathBuf) -> Arc<KeyFolder> {
        let open = |path: &PathBuf| {
            let keys = Arc::new(KeyFolder::new(path));
            Folder { seen: keys.modified(), keys }
        };
        self.folders.lock().entry(path).or_insert_with_key(open).keys.clone()
    }

    fn token(&self, name: &str, hsm: &Hsm) -> Result<Reach, CommitError> {
        let mut tokens = self.tokens.lock();
        if tokens.get(name).is_none_or(|(known, ..)| known != hsm) {
            let pool =
                ThreadPoolBuilder::new().num_threads(hsm.threads).thread_name(|_| "hsm".into());
            let pool = pool.build().map_err(|error| {
                CommitError::refused(format!("cannot start the HSM's threads: {error}"), "")
            })?;
            tokens.insert(name.into(), (hsm.clone(), (Arc::new(hsm.token()), Arc::new(pool))));
        }
        Ok(tokens[name].1.clone())
    }
}
