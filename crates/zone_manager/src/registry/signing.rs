//! How the signing of a zone is going, and when its signatures expire.

use std::sync::Arc;

use dnssec::{Signer, Time};
use snapshot::ZoneVersion;
use wire::{Rrsig, Rtype};
use zone::ZoneRead;

use crate::online_signer::CompactDenialSigner;
use crate::registry::Activity;
use crate::registry::dependencies::TokenGroup;
use crate::registry::keys::{KeySummary, Watch};

/// The warning begins when this part of a signature's validity is left. Signers renew sooner: Knot,
/// the last of them, at a tenth.
const WARNING_SHARE: i64 = 12;
/// A signer that does not backdate its signatures may have a clock this many seconds ahead of ours.
const MAX_CLOCK_SKEW: u32 = 300;

#[derive(Clone, Default)]
pub(crate) struct SigningState {
    pub(crate) failure: Option<String>,
    /// The tags of the keys that have failed to sign since the failure began.
    pub(crate) failed_keys: Vec<u16>,
    pub(crate) retry_seconds: u32,
    pub(crate) tokens: Option<TokenGroup>,
    /// What signs the served version's compact denials, and what will once its keys are served.
    pub(crate) online: Option<Arc<CompactDenialSigner>>,
    pub(crate) next_online: Option<Arc<Signer>>,
    pub(crate) keys: Option<KeySummary>,
    pub(crate) watch: Watch,
    /// Whether the steps that are stored with the zone have been written to the key log.
    pub(crate) are_steps_logged: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct SignatureExpiry {
    /// When the last set becomes valid.
    pub(crate) begins: Time,
    pub(crate) expires: Time,
    pub(crate) warn_from: Time,
}

impl SignatureExpiry {
    pub(crate) fn warning(&self, now: Time) -> Option<String> {
        let is_due = self.warn_from <= now && now <= self.expires;
        is_due.then(|| format!("signatures expire at {}, and have not been renewed", self.expires))
    }

    /// Why validators reject the zone, if they do.
    pub(crate) fn problem(&self, now: Time) -> Option<&'static str> {
        if self.expires < now {
            return Some("its signatures have expired; sign it anew");
        }
        (now + MAX_CLOCK_SKEW < self.begins)
            .then_some("its signatures are not valid yet; check the signer's clock, and this one")
    }

    pub(crate) fn of(rdata: &[u8], now: Time) -> Option<Self> {
        let rrsig = Rrsig::parse(rdata)?;
        let (begins, expires) = (now.resolve(rrsig.inception), now.resolve(rrsig.expiration));
        Some(Self {
            begins,
            expires,
            warn_from: Time(expires.0 - (expires.0 - begins.0).max(0) / WARNING_SHARE),
        })
    }

    pub(crate) fn earlier(self, other: Self) -> Self {
        Self {
            begins: self.begins.max(other.begins),
            expires: self.expires.min(other.expires),
            warn_from: self.warn_from.min(other.warn_from),
        }
    }
}

impl Activity {
    pub(crate) fn signing_failure(&self) -> Option<&str> {
        self.signing.as_ref()?.failure.as_deref()
    }
}

impl SigningState {
    /// Tells whether there was one.
    pub(crate) fn end_failure(&mut self) -> bool {
        (self.failed_keys, self.retry_seconds) = (Vec::new(), 0);
        self.failure.take().is_some()
    }

    /// The signer that the workers need, if `version` is signed but has no denial chain.
    pub(crate) fn online_signer(
        &mut self,
        version: &ZoneVersion,
        now: Time,
    ) -> Option<Arc<CompactDenialSigner>> {
        let is_compact = version.node(version.apex()).is_some_and(|apex| {
            let apex = apex.view();
            apex.signatures(Rtype::SOA).is_some()
                && !apex.has(Rtype::NSEC)
                && !apex.has(Rtype::NSEC3PARAM)
        });
        if !is_compact {
            self.online = None;
            return None;
        }
        if let Some(signer) = self.next_online.take_if(|signer| signer.has_signed_soa(version, now))
        {
            self.online = Some(Arc::new(CompactDenialSigner(Some(signer))));
        }
        Some(self.online.get_or_insert_with(|| Arc::new(CompactDenialSigner(None))).clone())
    }
}
