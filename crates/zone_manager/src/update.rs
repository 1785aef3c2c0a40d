//! Applies dynamic updates (RFC 2136), under the access rules that hold when the zone is locked.

use std::collections::BTreeSet;
use std::net::IpAddr;

use config::{UpdateClient, UpdateRule, ZoneSettings};
use transfer::update::{Rejected, Update, UpdatedZone};
use wire::ZoneName;
use wire::tsig::Key;
use wire::{Name, NameBuf, Rcode, Rtype};

use crate::commit::Action;
use crate::error::ZoneError;
use crate::manager::ZoneManager;
use crate::proposal::{Cause, Proposal, Revision};

pub struct UpdateRequest {
    pub update: Update,
    pub address: IpAddr,
    pub key: Option<UpdateKey>,
}

/// What an update is signed with, once that is verified.
pub enum UpdateKey {
    Tsig(Box<Key>),
    /// The owner of a KEY record.
    Sig0(NameBuf),
}

impl ZoneManager {
    /// Applies the requests in turn, under one new serial and with one sync. The results are in their
    /// order.
    pub fn update(&self, apex: &ZoneName, requests: &[UpdateRequest]) -> Vec<Result<(), Rejected>> {
        let mut results = Vec::new();
        let committed = self.commit(apex, |zone| {
            let (settings, mut updated) = (zone.settings()?, UpdatedZone::new(zone.version()?));
            results = Vec::from_iter(requests.iter().map(|request| {
                self.check_key(request, settings)
                    .and_then(|()| check_update_access(settings, request.client()))
                    .map_err(|reason| Rejected::new(Rcode::REFUSED, reason))?;
                updated.apply(&request.update, |owner, rtype| {
                    request.may_change(settings, apex, owner, rtype)
                })
            }));
            let change = updated.into_changeset();
            Ok(match change.is_empty() {
                true => Action::Nothing,
                false => Action::NewVersion(Proposal {
                    author: authors(requests, &results),
                    ..Proposal::new(Cause::Update, Revision::Changes(vec![change]))
                }),
            })
        });
        self.follow_catalog(apex).logged();
        let rcode = match &committed {
            Ok(committed) => {
                committed
                    .warnings
                    .iter()
                    .for_each(|it| tracing::warn!(zone = %apex, "{}", it.one_line()));
                let log = |(request, result): (&UpdateRequest, Result<Vec<String>, _>)| {
                    result.map(|ignored| request.log(apex, committed.changed, &ignored))
                };
                return requests.iter().zip(results).map(log).collect();
            }
            // The zone's checks refuse the sum, so find out whose fault that is.
            Err(ZoneError::Refused(_)) if requests.len() > 1 => {
                return requests.chunks(1).flat_map(|alone| self.update(apex, alone)).collect();
            }
            Err(ZoneError::Unknown) => Rcode::NOTAUTH,
            Err(ZoneError::Refused(_) | ZoneError::Held(_) | ZoneError::NotAllowed(_)) => {
                Rcode::REFUSED
            }
            Err(_) => Rcode::SERVFAIL,
        };
        vec![committed.map(drop).map_err(|error| Rejected::new(rcode, error)); requests.len()]
    }

    fn check_key(
        &self,
        request: &UpdateRequest,
        settings: &ZoneSettings,
    ) -> Result<(), &'static str> {
        let Some(UpdateKey::Tsig(key)) = &request.key else { return Ok(()) };
        let key = &**key;
        if self.tsig_key(key.name()).is_none_or(|current| *current != *key) {
            return Err("the client's key was removed or replaced");
        }
        // An account chooses its keys' names, so `keys-below` must not admit them.
        let of_account = self
            .tsig_keys
            .load()
            .get(key.name())
            .is_some_and(|it| *it.key == *key && !it.stored.account.is_empty());
        let is_named = settings
            .allow_update
            .iter()
            .any(|rule| !rule.is_sig0 && rule.key.as_deref() == Some(key.name()));
        if of_account && !is_named {
            Err("allow-update does not list the client's key")
        } else {
            Ok(())
        }
    }
}

/// The keys of the requests that were applied.
fn authors<T>(requests: &[UpdateRequest], results: &[Result<T, Rejected>]) -> Option<String> {
    let applied = requests.iter().zip(results).filter(|(_, result)| result.is_ok());
    let keys =
        BTreeSet::from_iter(applied.filter_map(|(it, _)| Some(format!("key {}", it.key_name()?))));
    (!keys.is_empty()).then(|| Vec::from_iter(keys).join(", "))
}

/// Whether the client may update the zone at all. That is checked before the prerequisites, whose
/// answers would tell any client what the zone holds.
pub fn check_update_access(
    settings: &ZoneSettings,
    client: UpdateClient<'_>,
) -> Result<(), &'static str> {
    match settings.is_secondary() {
        true => Err("the zone is a secondary here; update its primary, or set `forward-updates`"),
        false if settings.allows_update(client) => Ok(()),
        false => Err("allow-update does not list the client's key"),
    }
}

impl UpdateRequest {
    fn key_name(&self) -> Option<&Name> {
        self.key.as_ref().map(|key| match key {
            UpdateKey::Tsig(key) => key.name(),
            UpdateKey::Sig0(signer) => signer,
        })
    }

    fn client(&self) -> UpdateClient<'_> {
        UpdateClient {
            address: self.address,
            key: self.key_name(),
            is_sig0: matches!(self.key, Some(UpdateKey::Sig0(_))),
        }
    }

    /// The type ANY asks whether any set at the name is the client's.
    fn may_change(
        &self,
        settings: &ZoneSettings,
        apex: &ZoneName,
        owner: &Name,
        rtype: Rtype,
    ) -> bool {
        let covers = |rule: &&UpdateRule| {
            let any =
                rule.types.iter().flatten().next().filter(|_| rtype == Rtype::ANY && !rule.deny);
            rule.matches_client(self.client())
                && rule.matches_own_name(self.key_name(), owner)
                && rule.matches_record(apex, owner, any.copied().unwrap_or(rtype))
        };
        let mut rules = settings.allow_update.iter().filter(covers).peekable();
        rules.peek().is_some() && rules.all(|rule| !rule.deny)
    }

    fn log(&self, zone: &ZoneName, has_changed: bool, ignored: &[String]) {
        let (client, key) = (self.address, self.key_name().map(tracing::field::display));
        let what = if has_changed { "updated" } else { "the UPDATE changed nothing" };
        match ignored {
            [] => tracing::info!(%zone, %client, key, "{what}"),
            [only] => tracing::info!(%zone, %client, key, "{what}; ignored {only}"),
            [first, rest @ ..] => {
                tracing::info!(%zone, %client, key, "{what}; ignored {first}, and {} more", rest.len());
            }
        }
    }
}
