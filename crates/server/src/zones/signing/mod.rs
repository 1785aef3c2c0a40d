//! Signing as part of a commit, and the commits that only signing needs.

mod expiry;
mod keys;
mod plan;
mod upkeep;
mod verify;
mod watch;

use diagnostic::Diagnostic;
use dnssec::Renewal;
use image::ZoneImage;
use serde::{Deserialize, Serialize};
use snapshot::ZoneVersion;
use wire::Name;
use zone::{Changeset, ZoneRead};

pub(super) use self::expiry::Surveys;
pub(super) use self::keys::{KeyStores, Pen};
pub(super) use self::watch::Watches;
use super::commit::{Cause, CommitError, Committed, Draft, Proposal, Revision};
use super::read::Depth;
use super::{Manager, Outcome, Report, Verdict, serial};

/// Whether the stored version is of our signing. It is part of the zone's note.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Signing {
    #[default]
    Off,
    On(Renewal),
    /// `unsign` overrides the zone's `dnssec` table.
    Withdrawn,
}

/// A commit that leaves the zone's data as it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// Renew what is due, and follow the keys' times.
    Upkeep,
    /// Make every signature anew. If forced, keys that the zone has lost are given up.
    Resign {
        is_forced: bool,
    },
    Unsign,
}

const DS_WARNING: &str =
    "while the parent has a DS for the zone, validating resolvers reject it unsigned";

impl Manager {
    pub(crate) fn resign(&self, apex: &Name, is_forced: bool) -> Report {
        let committed = self.order(apex, Order::Resign { is_forced });
        let mut report =
            Report::from_iter([Outcome::of(apex, Verdict::Signed, committed)]).logged();
        if report.is_ok() {
            self.keep_up(vec![apex.into()]);
            report.append(self.reload_if_stale(apex));
        }
        report
    }

    pub(crate) fn unsign(&self, apex: &Name, is_forced: bool) -> Report {
        let advice = "remove the DS, wait for its TTL, and then run this with --force";
        let committed = match is_forced {
            true => self.order(apex, Order::Unsign),
            false => Err(CommitError::refused(DS_WARNING, advice)),
        };
        let mut outcome = Outcome::of(apex, Verdict::Unsigned, committed);
        if !outcome.verdict.is_ok() {
            return Report::from_iter([outcome]).logged();
        }
        let advice = "the keys stay, and with a dnssec table `zonecast ctl resign` signs it again";
        outcome.diagnostics.push(Diagnostic::warning(DS_WARNING, advice));
        let mut report = Report::from_iter([outcome]).logged();
        self.keep_up(vec![apex.into()]);
        report.append(self.reload_if_stale(apex));
        report
    }

    /// The zone as its file should hold it: unsigned, and for a secondary under its primary's serial.
    pub(super) fn as_source(&self, draft: &Draft<'_>) -> Result<ZoneVersion, CommitError> {
        let mut version = draft.version()?.clone();
        let Some(pen) = self.pen_for(draft, &Revision::Changes(Vec::new()), Cause::Signer)? else {
            return Ok(version);
        };
        let serial = draft.note.source_serial.filter(|_| draft.group.settings.is_secondary());
        if let Some((soa, serial)) = version.soa().zip(serial) {
            let change = Changeset { added: vec![serial::set(&soa, serial)], removed: vec![soa] };
            version = version.apply(&change).map_err(dnssec::Error::from)?;
        }
        let image = ZoneImage::compile(&pen.signer.unsigned(&version));
        Ok(image.map_err(|error| CommitError::refused(error.to_string(), ""))?.into())
    }

    fn order(&self, apex: &Name, order: Order) -> Result<Committed, CommitError> {
        let draft = self.draft(apex)?;
        self.commit(&draft, Proposal::new(Cause::Signer, Revision::Signing(order)))
    }

    /// Tries again a file that was refused while the zone could not be signed.
    fn reload_if_stale(&self, apex: &Name) -> Report {
        match self.has_trouble(apex) && self.held_serial(apex).is_none() {
            true => self.reload(vec![apex.into()], Depth::Changes),
            false => Report::default(),
        }
    }
}

impl Signing {
    pub(super) fn sweep(&self) -> Option<&Renewal> {
        match self {
            Self::On(sweep) => Some(sweep),
            Self::Off | Self::Withdrawn => None,
        }
    }
}

impl From<dnssec::Error> for CommitError {
    fn from(error: dnssec::Error) -> Self {
        Self::refused(format!("cannot sign: {error}"), "")
    }
}
