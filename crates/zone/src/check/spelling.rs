//! Warnings about addresses that stand where names belong, and about reverse names that no address
//! leads to (RFC 1035 §3.5, RFC 3596 §2.5).

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use wire::{Label, Name, NameBuf, Rtype, rdata};

use super::Subject;
use crate::{Finding, Findings, Rrset};

/// What is wrong, and what to do.
type Mistake = (String, String);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReverseTree {
    InAddr,
    Ip6,
}

impl ReverseTree {
    pub(super) fn of(name: &Name) -> Option<Self> {
        let is_under = |top: &[u8]| name.suffix(top.len()).as_bytes().eq_ignore_ascii_case(top);
        if is_under(b"\x07in-addr\x04arpa\0") {
            Some(Self::InAddr)
        } else {
            is_under(b"\x03ip6\x04arpa\0").then_some(Self::Ip6)
        }
    }
}

pub(super) fn check_apex(subject: Subject<'_>, findings: &mut Findings) {
    let apex = subject.apex;
    let (message, advice) = if !apex.labels().all(<[u8]>::is_ascii) {
        let advice = match apex.to_ascii_form() {
            Some(form) => format!("resolvers ask for `{form}`; give the zone that name"),
            None => "resolvers ask for the `xn--` form; give the zone that name".into(),
        };
        (format!("the zone's name `{}` is not ASCII", text_of(apex)), advice)
    } else if let Some(advice) = reverse_zone_advice(apex) {
        (format!("the zone's name `{apex}` is written like a network's address"), advice)
    } else {
        return;
    };
    findings.push(Finding::warning(subject.place_of_set(apex, Rtype::SOA), message, advice));
}

/// How to name the reverse zone, if `apex` is a network such as `192.0.2.0/24` or `192.0.2`.
fn reverse_zone_advice(apex: &Name) -> Option<String> {
    let text = text_of(apex).to_ascii_lowercase();
    let bare = text.strip_suffix(".in-addr.arpa").or(text.strip_suffix(".ip6.arpa"));
    let network = bare.unwrap_or(&text);
    // A file's name has one of the last two in place of the slash.
    let (address, bits) = match network.split_once(['/', '_', '-']) {
        Some((address, bits)) => (address.parse().ok()?, bits.parse::<usize>().ok()?),
        None if bare.is_some() => return None,
        None => {
            let octets = network.strip_suffix(".0").filter(|rest| rest.split('.').count() == 3);
            let octets = octets.unwrap_or(network);
            let count = Some(octets.split('.').count()).filter(|count| (2..=4).contains(count))?;
            (format!("{octets}{}", ".0".repeat(4 - count)).parse().ok()?, 8 * count)
        }
    };
    let (label_bits, all_bits) = if IpAddr::is_ipv4(&address) { (8, 32) } else { (4, 128) };
    let whole = reverse_name(address)?;
    let zone = whole.ancestors().nth(usize::checked_sub(all_bits, bits)?.div_ceil(label_bits))?;
    Some(match address {
        _ if bits.is_multiple_of(label_bits) => format!("the reverse zone is named `{zone}`"),
        IpAddr::V4(address) if bits > 24 => format!(
            "use the name that the parent delegates, such as `{}/{bits}.{zone}` (RFC 2317 §4)",
            address.octets()[3]
        ),
        _ => format!("this network takes one reverse zone for each of its labels below `{zone}`"),
    })
}

/// Checks the owner and the targets of a PTR or CNAME set in a reverse zone.
pub(super) fn check_reverse(
    subject: Subject<'_>,
    owner: &Name,
    set: Rrset<'_>,
    findings: &mut Findings,
) {
    let Some(tree) = ReverseTree::of(subject.apex) else { return };
    let mut warn = |rdata, (message, advice): Mistake| {
        findings.warn(|| Finding::warning(subject.place(owner, set.key, rdata), message, advice));
    };
    if let Some(mistake) = owner_mistake(tree, owner, subject.apex) {
        warn(None, mistake);
    }
    // Service discovery points at names within the zone (RFC 6763 §11).
    if set.rtype() == Rtype::PTR && !owner.labels().any(|label| label.starts_with(b"_")) {
        for data in set.rdatas() {
            let mut targets = rdata::names(Rtype::PTR, data);
            if let Some(mistake) = targets.find_map(|name| ptr_mistake(owner, name, subject.apex)) {
                warn(Some(data), mistake);
            }
        }
    }
}

fn owner_mistake(tree: ReverseTree, owner: &Name, apex: &Name) -> Option<Mistake> {
    let written = owner.without(apex).filter(|written| !written.is_root())?;
    let (count, apex_count) = (owner.label_count() - 2, apex.label_count() - 2);
    let is_number = |label: &Label| label.iter().all(u8::is_ascii_digit);
    let is_hex = |label: &Label| label.iter().all(|&byte| byte.is_ascii_hexdigit() || byte == b':');
    let is_octet =
        |label: &Label| matches!(label, [_] | [b'1'..=b'9', ..]) && octet(label).is_some();
    // Other labels are wildcards, services, or the subnets of RFC 2317.
    let fault = match tree {
        ReverseTree::InAddr if !written.labels().all(is_number) => return None,
        ReverseTree::InAddr if !written.labels().all(is_octet) => {
            "each label must be a number from 0 to 255, with no leading zero".into()
        }
        // The apex of a classless zone has a label that is no part of the address.
        ReverseTree::InAddr if count == 4 || (apex_count >= 4 && count == apex_count + 1) => {
            return None;
        }
        ReverseTree::InAddr => format!("it has {count} numbers, and an IPv4 address has 4"),
        ReverseTree::Ip6 if !written.labels().all(is_hex) => return None,
        ReverseTree::Ip6 if written.labels().any(|label| label.len() > 1) => {
            "each label must be one nibble".into()
        }
        ReverseTree::Ip6 if count == 32 => return None,
        ReverseTree::Ip6 => format!("it has {count} nibbles, and an IPv6 address has 32"),
    };
    let advice = match (intended_owner(&written, apex), tree) {
        (Some(name), _) => format!("write `{name}`"),
        (None, ReverseTree::InAddr) => {
            "write the numbers that the zone's name lacks, the last first, as `dig -x` does".into()
        }
        (None, ReverseTree::Ip6) => format!(
            "write {} nibbles before the zone's name, the last first and zeros too, as `dig -x` does",
            32usize.saturating_sub(apex_count)
        ),
    };
    Some((format!("`{owner}` is the reverse name of no address: {fault}"), advice))
}

/// The owner that was meant by a whole address in either order, or by numbers with leading zeros.
fn intended_owner(written: &Name, apex: &Name) -> Option<NameBuf> {
    if let Some(IpAddr::V6(address)) = as_address(written) {
        return reverse_name(address.into());
    }
    let octets: Vec<u8> = written.labels().map(octet).collect::<Option<_>>()?;
    let under_apex = |octets: &[u8]| {
        let labels: String = octets.iter().map(|octet| format!("{octet}.")).collect();
        format!("{labels}{apex}").parse::<NameBuf>().ok()
    };
    if ReverseTree::of(apex) != Some(ReverseTree::InAddr) {
        return None;
    }
    let Ok([a, b, c, d]) = <[u8; 4]>::try_from(&octets[..]) else {
        return under_apex(&octets).filter(|name| name.label_count() == 6);
    };
    if apex.label_count() >= 6 {
        return under_apex(&[d]);
    }
    let mut names =
        [[a, b, c, d], [d, c, b, a]].into_iter().filter_map(|it| reverse_name(it.into()));
    names.clone().find(|name| name.is_within(apex)).or_else(|| names.next())
}

fn ptr_mistake(owner: &Name, target: &Name, apex: &Name) -> Option<Mistake> {
    let written = target.without(apex).filter(|written| !written.is_root());
    let start = format!("the PTR of `{owner}` points at");
    if let Some(address) = as_address(written.as_deref().unwrap_or(target)) {
        let advice = "write the host's whole name, such as `host.example.org.`";
        return Some((format!("{start} the address {address}, not at a name"), advice.into()));
    }
    let written = written?;
    let example = if written.label_count() == 1 { "example.org." } else { "" };
    let advice =
        format!("write the host's whole name with its final dot, like `{written}{example}`");
    Some((format!("{start} `{target}`, which lies in the reverse zone"), advice))
}

/// A warning if the `target` of an NS, MX, SRV or CNAME record is an address.
pub(super) fn address_as_target(
    subject: Subject<'_>,
    owner: &Name,
    set: Rrset<'_>,
    data: &[u8],
    target: &Name,
) -> Option<Finding> {
    // Every address starts with a number, or has a colon in its first label.
    let first = target.labels().next()?;
    if !first[0].is_ascii_digit() && !first.contains(&b':') {
        return None;
    }
    let address = as_address(target.without(subject.apex).as_deref().unwrap_or(target))?;
    // Block lists have names of four numbers.
    if subject.zone.node(target).is_some() {
        return None;
    }
    let (rtype, address_type) = (set.rtype(), if address.is_ipv4() { "A" } else { "AAAA" });
    let message =
        format!("the {rtype} of `{owner}` points at the address {address}, not at a name");
    let advice = match rtype {
        Rtype::CNAME => format!("write `{address_type} {address}` in place of the CNAME"),
        _ => format!("point at a name such as `host`, and add `host {address_type} {address}`"),
    };
    Some(Finding::warning(subject.place(owner, set.key, Some(data)), message, advice))
}

/// A warning if the `target` of an NS, MX, SRV or CNAME record is a URL or a mail address.
pub(super) fn url_or_mailbox_as_target(
    subject: Subject<'_>,
    owner: &Name,
    set: Rrset<'_>,
    data: &[u8],
    target: &Name,
) -> Option<Finding> {
    let mark = *target.labels().flatten().find(|byte| matches!(byte, b':' | b'@'))?;
    if subject.zone.node(target).is_some() {
        return None;
    }
    let text = text_of(target);
    let (what, advice) = if mark == b'@' {
        ("holds an `@`, as a mail address does", "write the name of the server itself".into())
    } else {
        let rest = text.split_once("://").map_or(&*text, |(_, rest)| rest);
        let host = rest.split([':', '/']).next()?.parse::<NameBuf>().ok()?;
        ("is written like a URL", format!("a name has no scheme, port or path; write `{host}`"))
    };
    let message = format!("the {} of `{owner}` points at `{target}`, which {what}", set.rtype());
    Some(Finding::warning(subject.place(owner, set.key, Some(data)), message, advice))
}

fn as_address(name: &Name) -> Option<IpAddr> {
    match name.labels().map(octet).collect::<Option<Vec<u8>>>() {
        Some(octets) => Some(Ipv4Addr::from(<[u8; 4]>::try_from(octets).ok()?).into()),
        None => Some(text_of(name).parse::<Ipv6Addr>().ok()?.into()),
    }
}

fn octet(label: &Label) -> Option<u8> {
    str::from_utf8(label).ok()?.parse().ok()
}

fn reverse_name(address: IpAddr) -> Option<NameBuf> {
    let text = match address {
        IpAddr::V4(address) => {
            format!("{}.in-addr.arpa", Ipv4Addr::from(address.to_bits().swap_bytes()))
        }
        IpAddr::V6(address) => {
            let nibbles = format!("{:032x}", address.to_bits());
            nibbles
                .chars()
                .rev()
                .flat_map(|nibble| [nibble, '.'])
                .chain("ip6.arpa".chars())
                .collect()
        }
    };
    text.parse().ok()
}

/// The labels as they were typed, with no escapes and no final dot.
fn text_of(name: &Name) -> String {
    name.labels().map(String::from_utf8_lossy).collect::<Vec<_>>().join(".")
}
