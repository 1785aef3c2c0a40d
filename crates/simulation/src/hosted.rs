//! A zone that the API makes, changes and deletes on the primary, and that the catalog carries to the
//! secondaries. A change's records and its comment must last, or be lost, together.

use std::collections::HashSet;
use std::sync::LazyLock;

use wire::{NameBuf, Rtype, ZoneName};
use zone_manager::{
    ApiZone, Caller, Comment, NewApiZone, SetChange, SetEdit, SetRecord, ZoneManager,
};

use crate::Invariant;
use crate::server::Host;
use crate::world::{Checked, World};
use crate::zones::{EXPIRE, REFRESH, TTL, Zone, slots_of};

pub(crate) static APEX: LazyLock<ZoneName> =
    LazyLock::new(|| "hosted.".parse().expect("it is a name"));

/// The number in the zone's first slot and in its comment, and the account. Absent without the zone.
type State = Option<(u32, String)>;

pub(crate) struct HostedModel {
    /// The last acknowledged state, and each that a failed request since may have left.
    possible: Vec<State>,
    /// Every number that was sent.
    sent: HashSet<u32>,
}

impl Default for HostedModel {
    fn default() -> Self {
        Self { possible: vec![None], sent: HashSet::new() }
    }
}

impl World {
    pub(crate) fn call_api(&mut self) -> Checked {
        let Some(manager) = self.manager(Host::Primary) else { return Ok(()) };
        self.last_value += 1;
        let (value, caller, _span) = (self.last_value, Caller::default(), self.span(Host::Primary));
        let edits = slot_edits(&APEX, 0, Some(value));
        self.hosted.sent.insert(value);
        let (what, state, result) = match (self.hosted_state(&manager)?, self.random.u8(..8)) {
            (None, _) => {
                let settings = ApiZone {
                    catalog: Some(Zone::Catalog.apex().name().into()),
                    ..ApiZone::default()
                };
                let sets = [edits, vec![soa_edit()]].concat();
                let new = NewApiZone {
                    apex: APEX.clone(),
                    settings,
                    is_signed: None,
                    sets,
                    keys: Vec::new(),
                };
                ("API: create", Some((value, String::new())), manager.create_zone(&caller, new))
            }
            (Some(_), 0) => ("API: delete", None, manager.delete_hosted_zone(&caller, &APEX)),
            (Some((old, _)), 1) => {
                let result = manager.configure_zone(&caller, &APEX, |zone, _| {
                    zone.account = value.to_string();
                    Ok(())
                });
                ("API: PUT", Some((old, value.to_string())), result)
            }
            (Some((_, account)), _) => (
                "API: PATCH",
                Some((value, account)),
                manager.patch_zone(&caller, &APEX, edits).map(drop),
            ),
        };
        self.record(what, (value, result.is_ok()));
        if result.is_ok() {
            self.hosted.possible.clear();
        }
        self.hosted.possible.push(state);
        self.observe(Host::Primary, &manager)?;
        self.take_tasks(Host::Primary).map(drop)
    }

    pub(crate) fn observe_hosted(&self, host: Host, manager: &ZoneManager) -> Checked {
        let served = manager.served(&APEX).map(|version| slots_of(&version).map(|slots| slots[0]));
        let served =
            served.transpose().map_err(|what| self.violation(Invariant::NothingLost, what))?;
        let is_right = match host {
            Host::Primary => {
                let state = self.hosted_state(manager)?;
                self.hosted.possible.contains(&state)
                    && served == state.map(|(value, _)| Some(value))
            }
            _ => served.is_none_or(|value| value.is_some_and(|it| self.hosted.sent.contains(&it))),
        };
        let what =
            || format!("the API's zone on {host:?} has {served:?}, for {:?}", self.hosted.possible);
        if is_right { Ok(()) } else { Err(self.violation(Invariant::NothingLost, what())) }
    }

    /// As the API shows it, with the number taken from the comment.
    fn hosted_state(&self, manager: &ZoneManager) -> Checked<State> {
        let token = Caller::default().token;
        let Ok(zone) = manager.hosted_zone(&token, &APEX) else { return Ok(None) };
        let (account, sets) =
            (zone.account().into(), zone.into_content(token).sets_after(None, usize::MAX));
        let value =
            sets.iter().flat_map(|set| &set.comments).find_map(|it| it.content.parse().ok());
        let lost = || self.violation(Invariant::NothingLost, "the API's zone has lost its comment");
        Ok(Some((value.ok_or_else(lost)?, account)))
    }
}

/// The PATCH that fills or empties a slot.
pub(crate) fn slot_edits(apex: &wire::Name, slot: usize, value: Option<u32>) -> Vec<SetEdit> {
    let edit = |half| {
        let owner = format!("{half}{slot}.{apex}").parse().expect("it is a name");
        let Some(text) = value.map(|value| value.to_string()) else {
            return SetEdit { owner, rtype: Rtype::TXT, ttl: None, change: SetChange::Delete };
        };
        let comment = Comment { content: text.clone(), account: String::new(), modified_at: 0 };
        replacement(owner, Rtype::TXT, &format!("\"{text}\""), vec![comment])
    };
    ["a", "b"].map(edit).into()
}

fn soa_edit() -> SetEdit {
    replacement(
        APEX.name().into(),
        Rtype::SOA,
        &format!("ns. hostmaster. 1 {REFRESH} 120 {EXPIRE} 60"),
        Vec::new(),
    )
}

fn replacement(owner: NameBuf, rtype: Rtype, text: &str, comments: Vec<Comment>) -> SetEdit {
    let rdata = zonefile::parse_rdata(rtype, text).expect("it is valid");
    let records = Some(vec![SetRecord { rdata, is_disabled: false }]);
    SetEdit {
        owner,
        rtype,
        ttl: Some(TTL),
        change: SetChange::Replace { records, comments: Some(comments) },
    }
}
