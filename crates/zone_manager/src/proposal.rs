//! A new version that is asked for, and where it comes from.

use config::Peer;
use dnssec::Role;
use parking_lot::Mutex;
use store::{Staged, Timers};
use wire::Serial;
use zone::{Changeset, ZoneRead};

use crate::annotations::Annotations;
use crate::derived_sets::WantedSet;
use crate::metadata::{FileRead, ListedIn};

pub(crate) struct Proposal {
    pub(crate) cause: Cause,
    pub(crate) revision: Revision,
    /// Whether it may pass the checks that hold a version.
    pub(crate) is_approved: bool,
    /// Whether `verify-command` has rejected it. Only then does an approval pass that check too.
    pub(crate) is_rejected: bool,
    /// Who asks for it, for the history.
    pub(crate) author: Option<String>,
    /// What is stored with it, in place of the zone's.
    pub(crate) annotations: Option<Annotations>,
}

#[derive(Clone)]
pub(crate) enum Cause {
    File(FileVersion),
    Transfer(TransferSource),
    Update,
    Rollback,
    Revert,
    SetSerial,
    /// A produced catalog follows its members.
    Catalog,
    Signer,
    /// The target of an ALIAS has other addresses.
    Alias,
    /// Another zone has changed what some of this one's sets are derived from.
    Derived,
    /// The views that change the zone, or their files, have changed.
    Views,
}

/// The file that a proposal was read from.
#[derive(Clone)]
pub(crate) struct FileVersion {
    pub(crate) listed_in: ListedIn,
    pub(crate) read: FileRead,
    /// What its first line says, if it is an edit of a file that we wrote.
    pub(crate) mark: Option<u64>,
    /// Whether it wins over a rollback, and over updates to the sets that it defines.
    pub(crate) is_forced: bool,
    /// What BIND's files beside it show, at the zone's first load.
    pub(crate) previous_signer: Option<Box<dnssec::PreviousSigner>>,
}

#[derive(Clone)]
pub(crate) struct TransferSource {
    pub(crate) primary: Peer,
    pub(crate) timers: Timers,
}

pub(crate) enum Revision {
    /// `staged` is the same content, if that is in the state folder already.
    Whole {
        content: Box<dyn ZoneRead + Send>,
        staged: Option<Staged>,
    },
    Changes(Vec<Changeset>),
    Derived(Vec<WantedSet>),
    Signing(SigningOrder),
}

/// A commit that leaves the zone's data as it is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SigningOrder {
    /// Renew the signatures that are due, and take the key steps that are.
    Renew,
    /// The same without key steps.
    RenewSignatures,
    Keys(KeyOrder),
    /// Go on from what the watched servers have, which is ahead of us.
    Resume,
    /// Make every signature anew. If forced, keys that the zone has lost are given up.
    Resign {
        is_forced: bool,
    },
    Unsign,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeyOrder {
    Rollover {
        role: Role,
        is_emergency: bool,
    },
    ReportDs {
        tag: u16,
        is_gone: bool,
    },
    GoInsecure,
    /// `ds-command` has succeeded for the request with this number.
    SentRequest(u32),
}

/// A version that waits for `approve`.
pub(crate) struct HeldVersion {
    pub(crate) proposal: Mutex<Option<Proposal>>,
    pub(crate) source_serial: Option<Serial>,
    pub(crate) reason: String,
    /// Present if `verify-command` has rejected it.
    pub(crate) rejected: Option<Rejected>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Rejected {
    /// As it was read.
    File(FileRead),
    /// A renewal or a key step, which is tried again by itself.
    Renewal,
    Other,
}

impl Revision {
    pub(crate) fn whole(content: impl ZoneRead + Send + 'static) -> Self {
        Self::Whole { content: Box::new(content), staged: None }
    }
}

impl Proposal {
    pub(crate) fn new(cause: Cause, revision: Revision) -> Self {
        Self {
            cause,
            revision,
            is_approved: false,
            is_rejected: false,
            author: None,
            annotations: None,
        }
    }

    /// Whether the signer makes it unasked.
    pub(crate) fn is_renewal(&self) -> bool {
        use SigningOrder::{Keys, Renew, RenewSignatures};
        matches!(
            self.revision,
            Revision::Signing(Renew | RenewSignatures | Keys(KeyOrder::SentRequest(_)))
        )
    }
}

impl Cause {
    /// Whether the version comes from the zone's file or primary, and not from ourselves.
    pub(crate) fn is_source(&self) -> bool {
        matches!(self, Self::File(_) | Self::Transfer(_))
    }

    pub(crate) fn is_undo(&self) -> bool {
        matches!(self, Self::Rollback | Self::Revert)
    }

    /// The words of the causes that nobody asks for.
    pub(crate) fn automatic() -> [&'static str; 3] {
        [Self::Signer.word(), Self::Alias.word(), Self::Derived.word()]
    }

    /// As `history` shows it.
    pub(crate) fn word(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Transfer(_) => "transfer",
            Self::Update => "update",
            Self::Rollback => "rollback",
            Self::Revert => "revert",
            Self::SetSerial => "set-serial",
            Self::Catalog => "catalog",
            Self::Signer => "signer",
            Self::Alias => "alias",
            Self::Derived => "derived",
            Self::Views => "views",
        }
    }
}
