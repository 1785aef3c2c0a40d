//! Knot's `acl` items. The first that matches the client and the action decides.

use std::net::Ipv4Addr;

use diagnostic::Diagnostic;
use wire::{Name, NameBuf, Rtype};

use super::definitions::Definitions;
use super::item::{Item, Setting, socket};
use super::{remotes, unsupported};
use crate::addresses::Addresses;
use crate::clients::{Clients, Entry, TOO_LARGE};
use crate::origin::HasOrigin;
use crate::output::Output;
use crate::update_rules::{Keys, NEEDS_KEY, Owners, Reach, Rule, Types, within_zone};

/// The clients that one `acl` item, or one of its remotes, matches.
pub(super) struct Match<'a> {
    item: &'a Item,
    from: Addresses,
    /// Absent if the item names no key: see [`is_for_any_key`].
    keys: Option<Vec<&'a str>>,
    deny: bool,
    is_tls_only: bool,
}

/// What the items of a zone's `acl` match for this `action`, in order.
pub(super) fn matches<'a>(
    ids: &[(&'a Setting, &'a str)],
    action: &str,
    definitions: &'a Definitions<'a>,
    out: &mut Output,
) -> Result<Vec<Match<'a>>, Diagnostic> {
    let mut all = Vec::new();
    for &(line, id) in ids {
        let item = definitions.item("acl", id, line)?;
        let actions = item.values("action");
        if !actions.is_empty() && !actions.iter().any(|(_, it)| it.eq_ignore_ascii_case(action)) {
            continue;
        }
        // An item without an action ends the search for every action.
        let deny = item.flag("deny")? == Some(true) || actions.is_empty();
        if !deny && unsupported::has_unknown_option(item) {
            out.report_dropped(
                &item.head,
                "it has an option that is not known, so it allows nobody",
            );
            continue;
        }
        let remotes = remotes::items(item.values("remote"), definitions)?;
        for source in if remotes.is_empty() { vec![item] } else { remotes } {
            all.extend(Match::of(item, source, deny, action, definitions, out)?);
        }
    }
    Ok(all)
}

/// Under `automatic-acl`, a zone's `master` may NOTIFY, and its `notify` may transfer.
pub(super) fn automatic<'a>(
    remotes: &[&'a Item],
    action: &str,
    definitions: &'a Definitions<'a>,
    out: &mut Output,
) -> Result<Vec<Match<'a>>, Diagnostic> {
    let mut all = Vec::new();
    if definitions.setting("server", "automatic-acl").map_or(Ok(false), Setting::flag)? {
        for remote in remotes {
            if remote.flag("automatic-acl")? != Some(false) {
                all.extend(Match::of(remote, remote, false, action, definitions, out)?);
            }
        }
    }
    Ok(all)
}

/// Whom the `matches` allow, and whether that is over TLS alone.
pub(super) fn clients(
    matches: &[Match<'_>],
    zone: &Item,
    out: &mut Output,
) -> Result<(Clients, bool), Diagnostic> {
    let is_tls_only = matches.iter().all(|it| it.deny || it.is_tls_only);
    let mut entries = Vec::new();
    for Match { item, from, keys, deny, is_tls_only: needs_tls } in matches {
        let mut add = |clients| entries.push(Entry { clients, deny: *deny });
        match keys {
            _ if *needs_tls && !deny && !is_tls_only => {
                out.report_dropped(&item.head, "`transfer-tls-only` holds for all clients of a zone or for none, so this allows nobody")
            }
            Some(keys) => keys.iter().for_each(|key| add(Clients::with_key(Some(key), from.clone()))),
            None if is_for_any_key(item) => add(Clients::at(from.clone())),
            None => add(Clients::with_key(None, from.clone())),
        }
    }
    let clients = Clients::first_match(&entries).ok_or_else(|| zone.head.error(TOO_LARGE))?;
    let is_tls_only = is_tls_only && !clients.is_empty();
    Ok((clients, is_tls_only))
}

/// `apex` is absent for the members of a catalog.
pub(super) fn update_rules(
    matches: &[Match<'_>],
    apex: Option<&Name>,
    out: &mut Output,
) -> Result<Vec<Rule>, Diagnostic> {
    let mut rules = Vec::new();
    for it in matches {
        let keys = match &it.keys {
            Some(keys) => keys.iter().filter_map(|key| key.parse().ok()).map(Keys::One).collect(),
            None if is_for_any_key(it.item) => vec![Keys::Below(Name::ROOT.into())],
            None if it.deny => continue,
            None => {
                out.report_changed(&it.item.head, NEEDS_KEY);
                continue;
            }
        };
        let (origin, deny, from) = (it.item.head.origin(), it.deny, &it.from);
        let (owners, types) = match it.item.get("action") {
            Some(_) => (it.owners(apex, out)?, it.types()?),
            None => (Owners::all(), Types::Except(Vec::new())),
        };
        let rule = |keys| Rule {
            is_sig0: false,
            origin: origin.clone(),
            deny,
            keys,
            from: from.clone(),
            owners: owners.clone(),
            types: types.clone(),
        };
        rules.extend(keys.into_iter().map(rule));
    }
    Ok(rules)
}

/// An item without a key matches only unsigned requests, unless it has `deny`.
fn is_for_any_key(item: &Item) -> bool {
    item.flag("deny").is_ok_and(|deny| deny == Some(true))
}

/// Knot 3.4.6 compares IPv4 addresses by their last octet first.
fn report_wide_ranges(item: &Item, out: &mut Output) {
    for (line, text) in item.values("address") {
        let network = |address: &str| address.parse::<Ipv4Addr>().ok().map(|it| it.to_bits() >> 8);
        if text.split_once('-').is_some_and(|(first, last)| network(first) != network(last)) {
            let reason = "the range is taken as written, though some versions of Knot match other \
                          addresses in a range that leaves its /24; check that it is meant";
            out.report_changed(line, reason);
        }
    }
}

impl<'a> Match<'a> {
    /// `source` has the addresses and keys: `item` itself, or a remote. Of what we cannot match
    /// exactly, an item that allows is left out, and one that denies is made wider.
    fn of(
        item: &'a Item,
        source: &'a Item,
        deny: bool,
        action: &str,
        definitions: &'a Definitions<'a>,
        out: &mut Output,
    ) -> Result<Option<Self>, Diagnostic> {
        let mut protocols = Vec::from_iter(source.values("protocol").into_iter().map(|(_, it)| it));
        let from = if &*source.section == "remote" {
            for name in ["tls", "quic"] {
                protocols.extend((source.flag(name)? == Some(true)).then_some(name));
            }
            let sockets =
                source.values("address").into_iter().filter_map(|(_, text)| socket(text, 0));
            Addresses::union_of(sockets.map(|socket| socket.ip().into()))
        } else {
            report_wide_ranges(source, out);
            source.addresses("address")?.unwrap_or_else(Addresses::all)
        };
        let has = |name: &str| {
            protocols.is_empty() || protocols.iter().any(|it| it.eq_ignore_ascii_case(name))
        };
        let is_tls_only = action == "transfer" && has("tls") && !has("tcp");
        let is_any_protocol = has("tcp") && (has("udp") || action == "transfer");
        let mismatch = match source.get("cert-key") {
            Some(_) => Some("a client's certificate cannot be matched"),
            None if is_any_protocol || (is_tls_only && !deny) => None,
            None => Some("the protocol cannot be matched"),
        };
        match mismatch {
            Some(why) if deny => {
                out.report_changed(&item.head, &format!("{why}, so more is denied"))
            }
            Some(why) => {
                out.report_changed(&item.head, &format!("{why}, so this allows no {action}"));
                return Ok(None);
            }
            None => {}
        }
        let names = source.values("key");
        let keys = (!names.is_empty())
            .then(|| names.iter().filter_map(|(_, name)| definitions.keys.get(name)).collect());
        Ok(Some(Self { item, from, keys, deny, is_tls_only }))
    }

    fn types(&self) -> Result<Types, Diagnostic> {
        let parse = |(line, text): (&Setting, &str)| {
            Rtype::from_text(text.as_bytes())
                .ok_or_else(|| line.error("a type is not known; write it as TYPE and its number"))
        };
        let types = self
            .item
            .values("update-type")
            .into_iter()
            .map(parse)
            .collect::<Result<Vec<_>, _>>()?;
        // To Knot, ANY is the deletion of a whole name, which we cannot tell from that of its sets.
        let is_all = types.is_empty() || (self.deny && types.contains(&Rtype::ANY));
        Ok(if is_all { Types::Except(Vec::new()) } else { Types::Only(types) })
    }

    fn owners(&self, apex: Option<&Name>, out: &mut Output) -> Result<Owners, Diagnostic> {
        let (Some(owner), kind) =
            (self.item.get("update-owner"), self.item.get("update-owner-match"))
        else {
            return Ok(Owners::all());
        };
        let reach = match kind {
            Some(kind) if kind.is("equal") || kind.is("pattern") => Reach::Name,
            Some(kind) if kind.is("sub") => Reach::Below,
            Some(kind) if !kind.is("sub-or-equal") => {
                return Err(kind.error("this takes sub-or-equal, equal, sub or pattern"));
            }
            _ => Reach::Subdomain,
        };
        let texts = self.item.values("update-owner-name");
        match &*owner.value()?.to_ascii_lowercase() {
            "key" => return Ok(Owners::Own(reach)),
            "zone" => return Ok(Owners::Listed(vec![(Name::ROOT.into(), reach)])),
            "name" if !texts.is_empty() => {}
            "name" => return Ok(Owners::all()),
            _ => return Err(owner.error("this takes key, zone or name")),
        }
        let mut names = Vec::new();
        for (line, text) in texts {
            let name: NameBuf = text.parse().map_err(|_| line.error("this is no domain name"))?;
            let is_full = text.ends_with('.') && !text.ends_with(r"\.");
            let last_star = name
                .ancestors()
                .filter(|it| it.is_wildcard() && kind.is_some_and(|it| it.is("pattern")))
                .last();
            let (name, reach) = last_star
                .and_then(Name::parent)
                .map_or((&*name, reach), |parent| (parent, Reach::Below));
            let problem = match apex {
                None if is_full => Some("a full name cannot be matched in a pattern"),
                _ => last_star
                    .map(|_| "a `*` cannot stand for exactly one label; see `below` in `names`"),
            };
            if let Some(problem) = problem {
                let effect =
                    if self.deny { "more is denied" } else { "such a name is not granted" };
                out.report_changed(line, &format!("{effect}, since {problem}"));
            }
            names.extend(match apex {
                _ if problem.is_some() && !self.deny => None,
                _ if !is_full => Some((name.into(), reach)),
                Some(apex) => within_zone(name, reach, apex),
                None => return Ok(Owners::all()),
            });
        }
        Ok(Owners::Listed(names))
    }
}
