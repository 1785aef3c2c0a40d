//! BIND's `allow-update` and `update-policy`, as rules in order.

use diagnostic::Diagnostic;
use wire::{Name, NameBuf, Rtype};

use super::statement::Statement;
use crate::addresses::Addresses;
use crate::clients::Clients;
use crate::origin::HasOrigin;
use crate::output::Output;
use crate::tsig_keys::{NO_KEY, TsigKeys};
use crate::update_rules::{Keys, NEEDS_KEY, Owners, Reach, Rule, Types, within_zone};

/// For an `allow-update` that lets `clients` in.
pub(super) fn of_list(option: &Statement, clients: &Clients, out: &mut Output) -> Vec<Rule> {
    if !clients.of(None).is_empty() {
        out.report_changed(option, NEEDS_KEY);
    }
    let rule = |(key, from): (&str, &Addresses)| {
        let (keys, types) = (Keys::One(key.parse().ok()?), Types::Except(Vec::new()));
        Some(Rule {
            is_sig0: false,
            origin: option.origin(),
            deny: false,
            keys,
            from: from.clone(),
            owners: Owners::all(),
            types,
        })
    };
    clients.keys().filter_map(rule).collect()
}

pub(super) fn of_policy(
    option: &Statement,
    apex: &Name,
    keys: &TsigKeys,
    out: &mut Output,
) -> Result<Vec<Rule>, Diagnostic> {
    if option.is("local") {
        let reason = "BIND makes this key anew at each start, for `nsupdate -l`; make one with \
                      `zonecast key tsig`, and list it in `allow-update`";
        out.report_dropped(option, reason);
        return Ok(Vec::new());
    }
    option.last_block()?.iter().filter_map(|it| rule(it, apex, keys, out).transpose()).collect()
}

/// Reads `grant|deny IDENTITY KIND [NAME] [TYPE ...]`.
fn rule(
    statement: &Statement,
    apex: &Name,
    keys: &TsigKeys,
    out: &mut Output,
) -> Result<Option<Rule>, Diagnostic> {
    let words = Vec::from_iter(statement.words());
    let malformed =
        || statement.error("a rule reads `grant IDENTITY KIND NAME TYPES`, or starts with `deny`");
    let ("grant" | "deny", [_, identity, kind, rest @ ..]) = (&*statement.name, &words[..]) else {
        return Err(malformed());
    };
    let (deny, kind) = (statement.name == "deny", kind.to_ascii_lowercase());
    let parse =
        |text: &str| text.parse::<NameBuf>().map_err(|_| statement.error("this is no domain name"));
    let (name, types) = match (&*kind, rest) {
        ("zonesub", types) => (apex.into(), types),
        (_, [name, types @ ..]) => (parse(name)?, types),
        _ => return Err(malformed()),
    };
    let listed =
        |name: &Name, reach| Owners::Listed(within_zone(name, reach, apex).into_iter().collect());
    let types = self::types(statement, types, deny, out)?;
    let rule = |keys, owners| -> Result<_, Diagnostic> {
        Ok(Some(Rule {
            is_sig0: false,
            origin: statement.origin(),
            deny,
            keys,
            from: Addresses::all(),
            owners,
            types,
        }))
    };
    let owners = match (&*kind, wildcard_parent(&name)) {
        ("name", _) => listed(&name, Reach::Name),
        ("subdomain" | "zonesub", _) => listed(&name, Reach::Subdomain),
        ("wildcard", Some(parent)) => listed(parent, Reach::Below),
        ("wildcard", None) => {
            return Err(statement.error("a `wildcard` rule needs a name that starts with `*`"));
        }
        ("self", _) => Owners::Own(Reach::Name),
        ("selfsub", _) => Owners::Own(Reach::Subdomain),
        ("selfwild", _) => Owners::Own(Reach::Below),
        // These do not look at the TSIG key, so they may deny the holder of any key.
        ("tcp-self" | "6to4-self" | "external", _) if deny => {
            out.report_changed(
                statement,
                "this kind of rule cannot be matched, so it denies every key and name",
            );
            return rule(Keys::Below(Name::ROOT.into()), Owners::all());
        }
        _ => {
            out.report_dropped(
                statement,
                "rules go by keys here, and not by Kerberos, addresses or programs",
            );
            return Ok(None);
        }
    };
    let signer = parse(identity)?;
    match wildcard_parent(&signer) {
        Some(parent) => rule(Keys::Below(parent.into()), owners),
        None if keys.get(identity).is_some() => rule(Keys::One(signer), owners),
        None if keys.is_defined(identity) => {
            out.report_dropped(statement, NO_KEY);
            Ok(None)
        }
        None => {
            out.report_changed(statement, "the config has no such TSIG key, so the name is taken for that of a KEY record, for SIG(0)");
            Ok(rule(Keys::One(signer), owners)?.map(|rule| Rule { is_sig0: true, ..rule }))
        }
    }
}

fn wildcard_parent(name: &Name) -> Option<&Name> {
    name.parent().filter(|_| name.is_wildcard())
}

/// A type may have a largest number of records, as in `A(5)`.
fn types(
    statement: &Statement,
    words: &[&str],
    deny: bool,
    out: &mut Output,
) -> Result<Types, Diagnostic> {
    // BIND leaves out RRSIG too, which no update may change here.
    if words.is_empty() {
        return Ok(Types::Except(vec![Rtype::NS, Rtype::SOA]));
    }
    let mut types = Vec::new();
    for word in words {
        let (name, limit) = word.split_once('(').unwrap_or((word, "0)"));
        let rtype = Rtype::from_text(name.as_bytes());
        let rtype = rtype.ok_or_else(|| {
            statement.error("a type is not known; write it as TYPE and its number")
        })?;
        if limit != "0)" && !deny {
            out.report_changed(
                statement,
                "the number of records cannot be bounded, so such a type is not granted",
            );
        } else {
            types.push(rtype);
        }
    }
    Ok(if types.contains(&Rtype::ANY) { Types::Except(Vec::new()) } else { Types::Only(types) })
}
