//! BIND's address match lists.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use diagnostic::Diagnostic;
use ipnet::IpNet;

use super::definitions::Definitions;
use super::statement::{Item, Statement};
use crate::addresses::Addresses;
use crate::clients::{Clients, Entry, TOO_LARGE};
use crate::output::Output;

/// Real lists nest two or three deep. A loop ends here too.
const MAX_DEPTH: usize = 32;

/// Whom an element such as `localnets` or `geoip` matches is not in the config. It counts for the
/// fewest clients where that allows less, and for the most where that does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Bound {
    Fewest,
    Most,
}

pub(super) struct Acls<'a> {
    definitions: &'a Definitions<'a>,
    /// By the address of the list's statement, since many zones inherit or name one list.
    known: HashMap<(*const Statement, Bound), Clients>,
    merged: HashMap<*const Statement, Vec<IpNet>>,
}

impl<'a> Acls<'a> {
    pub(super) fn new(definitions: &'a Definitions<'a>) -> Self {
        Self { definitions, known: HashMap::new(), merged: HashMap::new() }
    }

    /// Whom the list in the block of `option` matches.
    pub(super) fn clients(
        &mut self,
        option: &'a Statement,
        bound: Bound,
        out: &mut Output,
    ) -> Result<Clients, Diagnostic> {
        self.list(option, bound, 0, out)
    }

    fn list(
        &mut self,
        list: &'a Statement,
        bound: Bound,
        depth: usize,
        out: &mut Output,
    ) -> Result<Clients, Diagnostic> {
        if let Some(clients) = self.known.get(&(list as *const _, bound)) {
            return Ok(clients.clone());
        }
        check_depth(list, depth)?;
        let mut entries = Vec::new();
        for element in list.last_block()? {
            let is_negated = matches!(element.items[0], Item::Not);
            let bound =
                if is_negated == (bound == Bound::Fewest) { Bound::Most } else { Bound::Fewest };
            entries.push(match &element.items[usize::from(is_negated)..] {
                // To BIND, `none` is `!any`.
                [Item::Word(word)] if word.eq_ignore_ascii_case("none") => {
                    Entry { clients: Clients::all(), deny: !is_negated }
                }
                items => Entry {
                    clients: self.element(element, items, bound, depth, out)?,
                    deny: is_negated,
                },
            });
        }
        let entries = self.with_overridden_prefixes(list, entries, bound, depth, out)?;
        let clients = Clients::first_match(&entries).ok_or_else(|| list.error(TOO_LARGE))?;
        self.known.insert((list as *const _, bound), clients.clone());
        Ok(clients)
    }

    /// BIND merges an inner list that has no `!` into the outer one. If that list is negated, its
    /// prefixes override equal ones that stand earlier: `{ 10/8; !{ 10/8; }; }` allows nobody.
    fn with_overridden_prefixes(
        &mut self,
        list: &'a Statement,
        entries: Vec<Entry>,
        bound: Bound,
        depth: usize,
        out: &mut Output,
    ) -> Result<Vec<Entry>, Diagnostic> {
        let (elements, mut overriding) = (list.block()?, HashSet::new());
        for element in elements.iter().filter(|it| matches!(it.items[0], Item::Not)) {
            if let Some(inner) = self.inner_list(element) {
                overriding.extend(self.merged_prefixes(inner, depth + 1)?);
            }
        }
        let mut all = Vec::new();
        for (element, entry) in elements.iter().zip(entries) {
            let mut nets = match self.inner_list(element) {
                _ if entry.deny || overriding.is_empty() => Vec::new(),
                // A denial before the whole inner list may deny more than BIND does.
                Some(_) if bound == Bound::Most => Vec::new(),
                Some(inner) => self.merged_prefixes(inner, depth + 1)?,
                None => own_prefixes(element),
            };
            nets.retain(|net| overriding.contains(net));
            if !nets.is_empty() {
                out.report_changed(
                    element,
                    "a negated list has the same prefix, which BIND then denies here too",
                );
                let addresses = Addresses::union_of(nets.into_iter().map(Into::into));
                all.push(Entry { clients: Clients::at(addresses), deny: true });
            }
            all.push(entry);
        }
        Ok(all)
    }

    fn merged_prefixes(
        &mut self,
        list: &'a Statement,
        depth: usize,
    ) -> Result<Vec<IpNet>, Diagnostic> {
        if let Some(nets) = self.merged.get(&(list as *const _)) {
            return Ok(nets.clone());
        }
        check_depth(list, depth)?;
        let (elements, mut nets) = (list.block()?, BTreeSet::new());
        if !elements.iter().any(|it| matches!(it.items[0], Item::Not) || it.name == "none") {
            for element in elements {
                nets.extend(match self.inner_list(element) {
                    Some(inner) => self.merged_prefixes(inner, depth + 1)?,
                    None => own_prefixes(element),
                });
            }
        }
        Ok(self.merged.entry(list).or_insert(nets.into_iter().collect()).clone())
    }

    /// The statement with the block that `element` has or names.
    fn inner_list(&self, element: &'a Statement) -> Option<&'a Statement> {
        match &element.items[..] {
            [.., Item::Block(_)] => Some(element),
            [Item::Word(name)] | [Item::Not, Item::Word(name)] => {
                self.definitions.find("acl", name)
            }
            _ => None,
        }
    }

    /// An inner list matches whom it allows. Whom it denies goes on to the next element.
    fn element(
        &mut self,
        element: &'a Statement,
        items: &[Item],
        bound: Bound,
        depth: usize,
        out: &mut Output,
    ) -> Result<Clients, Diagnostic> {
        let mut unknown = |fewest: Addresses, reason: &str, effect: &str| {
            let effect = if bound == Bound::Most { "it stands for every address" } else { effect };
            out.report_changed(
                element,
                &format!("{reason}, so {effect}; write the addresses instead"),
            );
            Ok(Clients::at(if bound == Bound::Most { Addresses::all() } else { fewest }))
        };
        let text = String::from_iter(element.words());
        match (&*element.name, items) {
            (_, [Item::Block(_)]) => self.list(element, bound, depth + 1, out),
            ("key", [_, Item::Word(name)]) => Ok(match self.definitions.keys.get(name) {
                Some(key) => Clients::with_key(Some(key), Addresses::all()),
                None => Clients::default(),
            }),
            ("any", [_]) => Ok(Clients::all()),
            ("localhost" | "localnets", [_]) => {
                let ipv4 = if element.name == "localnets" { prefix("127/8") } else { None };
                let ipv4 = ipv4.unwrap_or(IpAddr::from(Ipv4Addr::LOCALHOST).into());
                let loopback =
                    Addresses::from(ipv4).union(&IpAddr::from(Ipv6Addr::LOCALHOST).into());
                unknown(
                    loopback,
                    "the machine's addresses are not in the config",
                    "it stands for loopback alone",
                )
            }
            ("geoip", _) => unknown(Addresses::default(), "there is no GeoIP", "it matches nobody"),
            _ if let Some(net) = prefix(&text) => match net.addr() == net.network() {
                true => Ok(Clients::at(net.into())),
                false => Err(element.error("the prefix has bits set beyond its length")),
            },
            (_, [_]) if text.contains('%') && text.contains(':') => unknown(
                Addresses::default(),
                "an address cannot name an interface",
                "it matches nobody",
            ),
            (_, [_]) => {
                self.list(self.definitions.named("acl", &text, element)?, bound, depth + 1, out)
            }
            _ => Err(element.error("this is no element of an address match list")),
        }
    }
}

fn check_depth(list: &Statement, depth: usize) -> Result<(), Diagnostic> {
    match depth > MAX_DEPTH {
        true => {
            Err(list.error(format!("lists name each other in a loop, or over {MAX_DEPTH} deep")))
        }
        false => Ok(()),
    }
}

/// The prefixes that an element names by itself, whether it allows or denies them.
fn own_prefixes(element: &Statement) -> Vec<IpNet> {
    match &*element.name {
        "any" | "none" => ["0/0", "::/0"].into_iter().filter_map(prefix).collect(),
        _ => prefix(&String::from_iter(element.words())).into_iter().collect(),
    }
}

/// Whether the list of `option` plainly matches everyone.
pub(super) fn is_any(option: &Statement) -> bool {
    starts_with(option, "any")
}

pub(super) fn is_none(option: &Statement) -> bool {
    starts_with(option, "none")
}

fn starts_with(option: &Statement, word: &str) -> bool {
    let first = option.block().ok().and_then(<[_]>::first);
    first.is_some_and(|first| first.name == word && first.items.len() == 1)
}

/// An address, or a prefix whose last octets may be left out, as in `10/8`.
pub(super) fn prefix(text: &str) -> Option<IpNet> {
    let Some((address, len)) = text.split_once('/') else {
        return text.parse::<IpAddr>().ok().map(Into::into);
    };
    let mut spellings =
        ["", ".0", ".0.0", ".0.0.0"].into_iter().map(|rest| format!("{address}{rest}"));
    IpNet::new(spellings.find_map(|text| text.parse().ok())?, len.parse().ok()?).ok()
}
