//! Warnings about owners that were probably not meant as names.

use budget::Error;
use wire::{Label, Name, NameArray, Rtype, rdata};

use super::Subject;
use super::name_set::NameSet;
use super::spelling::ReverseTree;
use crate::{Finding, Findings, Node};

/// What is wrong, and what to do.
type Mistake = (&'static str, &'static str);

const INDENT_ADVICE: &str = "if the record belongs to the owner above, indent its line";

pub(super) fn check(subject: Subject<'_>, findings: &mut Findings) -> Result<(), Error> {
    let tree = ReverseTree::of(subject.apex);
    let targets_of = |node: Node<'_>, add: &mut dyn FnMut(&Name)| {
        let aliases = node.rrset(Rtype::CNAME).into_iter().flat_map(|set| set.rdatas());
        aliases.flat_map(|data| rdata::names(Rtype::CNAME, data)).for_each(add);
    };
    // In a reverse zone, a CNAME may lead to a PTR of any name (RFC 2317 §5.2).
    let alias_targets = tree.map(|_| NameSet::gather(subject, |_| targets_of)).transpose()?;
    subject.check_spans(findings, |span, findings| {
        span.for_each(subject.zone, |node| {
            let owner = node.owner;
            if let Some((fault, advice)) = mistake(subject, tree, node)
                && let Some(set) = node.rrsets().next()
                && alias_targets.as_ref().is_none_or(|targets| !targets.contains(owner))
            {
                findings.warn(|| {
                    let place = subject.place(owner, set.key, None);
                    Finding::warning(place, format!("the owner `{owner}` {fault}"), advice)
                });
            }
        });
    })
}

fn mistake(subject: Subject<'_>, tree: Option<ReverseTree>, node: Node<'_>) -> Option<Mistake> {
    let owner = node.owner;
    let first = owner.labels().next().filter(|_| owner != subject.apex)?;
    // A registry delegates whatever names its customers choose.
    let is_registered = || subject.apex.label_count() < 2;
    if owner.labels().any(|label| label == b"@") {
        Some((
            "has a label `@`",
            "`@` is the origin only at a name's end; for the apex, write `@` alone",
        ))
    } else if first == b"IN" && !is_registered() {
        Some(("starts with the class `IN`", INDENT_ADVICE))
    } else if let Some(tree) = tree {
        ptr_owner_mistake(tree, first, node)
    } else if is_like_ttl(first) && !is_registered() && !is_numbered(subject, owner, first) {
        Some(("starts with what looks like a TTL", INDENT_ADVICE))
    } else {
        None
    }
}

/// Most numbers are ordinary labels, such as `404` or `2026`, and so are `360` and `3d`.
fn is_like_ttl(label: &Label) -> bool {
    match label {
        b"360" | b"3d" | b"3D" => false,
        [count @ .., unit] if b"mhdw".contains(&unit.to_ascii_lowercase()) => {
            number(count).is_some()
        }
        _ => number(label).is_some_and(|seconds| seconds.is_multiple_of(60)),
    }
}

/// Whether `owner` is a part of an address, as in a block list, or is one of a series of numbers.
fn is_numbered(subject: Subject<'_>, owner: &Name, first: &Label) -> bool {
    let (Some(own), Some(parent)) = (number(first), owner.parent()) else { return false };
    let exists = |number: u32| {
        let name = NameArray::child(number.to_string().as_bytes(), parent);
        name.is_ok_and(|name| subject.zone.node(&name).is_some())
    };
    parent.labels().next().is_some_and(|label| label.iter().all(u8::is_ascii_digit))
        || exists(own - 1)
        || exists(own.saturating_add(1))
}

/// Owners of digits alone are judged with the other reverse names, in [`super::spelling`].
fn ptr_owner_mistake(tree: ReverseTree, first: &Label, node: Node<'_>) -> Option<Mistake> {
    let is_digit = |byte: &u8| match tree {
        ReverseTree::InAddr => byte.is_ascii_digit(),
        ReverseTree::Ip6 => byte.is_ascii_hexdigit() || *byte == b':',
    };
    let is_service = || node.owner.labels().any(|label| label.starts_with(b"_"));
    if first.iter().all(is_digit) || !node.has(Rtype::PTR) || first == b"*" || is_service() {
        return None;
    }
    let advice = match first.iter().all(|byte| is_digit(byte) || *byte == b'-') {
        true => "an owner is no range; write a line like `$GENERATE 1-10 $ PTR host$.example.org.`",
        false => {
            "the address's last part comes first, and the host last: `7 PTR host.example.org.`"
        }
    };
    Some(("has a PTR, but is the reverse name of no address", advice))
}

/// A number above zero, with no sign and no leading zero.
fn number(text: &[u8]) -> Option<u32> {
    text.first().filter(|first| matches!(first, b'1'..=b'9'))?;
    str::from_utf8(text).ok()?.parse().ok()
}
