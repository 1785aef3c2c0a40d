//! Fills a reply from one zone: answer, authority, then additional (RFC 1034 §4.3.2).

use arrayvec::ArrayVec;
use image::{Item, NodeRef};
use wire::{Header, Name, NameArray, Rcode, Rtype, Section, Soa};
use zone::Rrset;

use crate::Rule;
use crate::apex_records::soa_avoids_missing_names;
use crate::batch::Top;
use crate::locate::{Found, locate, lookup_name};
use crate::rrl::RrlClass;
use crate::zone_reply::{ReplyError, Written, ZoneReply};

/// The most CNAMEs in one reply. Resolvers give up at about half as many.
pub(crate) const MAX_ALIASES: usize = 32;

/// A name of the chain that was an alias.
struct AliasStep<'z> {
    name: NameArray,
    /// The closest encloser, if the alias came from a wildcard.
    encloser: Option<NodeRef<'z>>,
}

/// What is left to do once a name's answer records are written.
enum Next<'f, 'z> {
    Follow(Option<&'z [u8]>),
    Nothing,
    Deny,
    Refer(&'f NodeRef<'z>),
}

/// How a reply is grouped for rate limiting, by the length of a suffix of the question's name.
#[derive(Clone, Copy)]
pub(crate) enum RrlKind {
    Answer,
    Derived(usize),
    Denial(usize),
    Referral(usize),
    Error,
}

impl RrlKind {
    #[inline]
    pub(crate) fn rrl_class(self, qname: &Name, qtype: Rtype) -> RrlClass<'_> {
        match self {
            Self::Answer => RrlClass::Answer(qname, qtype),
            Self::Derived(len) => RrlClass::Derived(qname.ancestor_of_len(len)),
            Self::Denial(len) => RrlClass::Denial(qname.ancestor_of_len(len)),
            Self::Referral(len) => RrlClass::Referral(qname.ancestor_of_len(len)),
            Self::Error => RrlClass::Error,
        }
    }
}

impl<'z> ZoneReply<'_, 'z, '_> {
    /// Writes the records, the rcode and AA. `kind` is set even if the reply is given up.
    /// `relative` is the question's name without the apex.
    #[inline]
    pub(crate) fn resolve(&mut self, relative: &Name, kind: &mut RrlKind) -> Written {
        let mut hops = ArrayVec::<AliasStep<'z>, MAX_ALIASES>::new();
        let mut alias: (NameArray, NameArray);
        let (mut name, mut relative) = (self.qname, relative);
        loop {
            let top = if hops.is_empty() { self.top } else { &Top::Unknown };
            let found = &locate(self.zone, relative, top, self.qtype);
            if hops.is_empty() {
                *kind = self.kind_of(found);
                self.writer.header.flags |= Header::AA * u16::from(!matches!(found, Found::Cut(_)));
            }
            let mut target = None;
            let next = self.answer_section(name, found, &mut target)?;
            // A CNAME answers every type, so the type must not tell its replies apart.
            if hops.is_empty() && matches!((found, &next), (Found::Exact(_), Next::Follow(_))) {
                *kind = RrlKind::Derived(name.as_bytes().len());
            }
            let encloser = match found {
                Found::Wildcard { encloser, .. } => Some(encloser),
                _ => None,
            };
            let target = match next {
                Next::Follow(stored) => stored.and_then(first_name).map(NameArray::from).or(target),
                Next::Nothing => None,
                Next::Deny => {
                    if hops.is_empty() {
                        *kind = RrlKind::Denial(self.apex.as_bytes().len());
                    }
                    self.deny(name, found)?;
                    break;
                }
                Next::Refer(cut) => {
                    return self.refer(self.name_of(cut, name), (found, cut), &hops);
                }
            };
            if target.is_none() && encloser.is_none() {
                break;
            }
            hops.push(AliasStep { name: name.into(), encloser: encloser.copied() });
            let is_loop = |target: &NameArray| hops.iter().any(|hop| hop.name == *target);
            let Some(target) = target.filter(|target| !hops.is_full() && !is_loop(target)) else {
                break;
            };
            // A chain that leaves the zone ends there (RFC 1034 §4.3.2 lets the resolver go on).
            let Some(within) = lookup_name(&target, self.apex) else { break };
            alias = (target, within);
            (name, relative) = (&alias.0, &alias.1);
        }
        self.prove_expansions(&hops)?;
        // A resolver that primes itself needs the addresses (RFC 9609 §4.2).
        if self.qtype == Rtype::NS && self.qname.is_root() {
            let apex = &self.zone.apex_node;
            apex.rrset(Rtype::NS).map_or(Ok(()), |servers| self.glue(None, apex, servers))?;
        } else if self.adds_addresses {
            self.add_target_addresses(name, relative);
        }
        Ok(())
    }

    #[inline]
    fn kind_of(&self, found: &Found<'_>) -> RrlKind {
        let len =
            |node: &NodeRef<'_>| node.relative.as_bytes().len() - 1 + self.apex.as_bytes().len();
        match found {
            Found::Exact(_) => RrlKind::Answer,
            Found::Cut(cut) => RrlKind::Referral(len(cut)),
            Found::Dname(node) | Found::Wildcard { encloser: node, .. } => {
                RrlKind::Derived(len(node))
            }
            Found::Missing { .. } => RrlKind::Denial(self.apex.as_bytes().len()),
        }
    }

    /// A target that is made up, and so not stored anywhere, is left in `synthesized`.
    #[inline]
    fn answer_section<'f>(
        &mut self,
        name: &Name,
        found: &'f Found<'z>,
        synthesized: &mut Option<NameArray>,
    ) -> Result<Next<'f, 'z>, ReplyError> {
        let (node, rule) = match found {
            Found::Cut(cut) => return Ok(Next::Refer(cut)),
            Found::Dname(node) => {
                *synthesized = self.redirect(name, node)?;
                return Ok(Next::Follow(None));
            }
            _ if self.online.is_some() && self.qtype == Rtype::NSEC => {
                return self.compact_nsec(Section::Answer, name, *found).map(|()| Next::Nothing);
            }
            _ if self.qtype == Rtype::RRSIG && self.needs_online_rrsig(*found) => {
                return self.compact_nsec_signatures(name, *found).map(|()| Next::Nothing);
            }
            Found::Missing { .. } => return Ok(Next::Deny),
            Found::Exact(node) => (node, Rule::Match),
            Found::Wildcard { wildcard, .. } => (wildcard, Rule::Wildcard),
        };
        let has_answer = match self.qtype {
            Rtype::ANY => match representative(node) {
                Some(rtype) => self.answer_set(name, node, rtype, rule)?,
                None => false,
            },
            Rtype::RRSIG => self.signatures(name, node, rule)?,
            // RFC 5155 §7.2.8.
            Rtype::NSEC3 => false,
            qtype => self.answer_set(name, node, qtype, rule)?,
        };
        if has_answer {
            return Ok(Next::Nothing);
        }
        let Some(cname) = node.rrset(Rtype::CNAME) else { return Ok(Next::Deny) };
        self.answer_set(
            name,
            node,
            Rtype::CNAME,
            if rule == Rule::Match { Rule::Cname } else { rule },
        )?;
        Ok(Next::Follow(cname.first()))
    }

    #[inline]
    fn answer_set(
        &mut self,
        name: &Name,
        node: &NodeRef<'_>,
        rtype: Rtype,
        rule: Rule,
    ) -> Result<bool, ReplyError> {
        if rule == Rule::Wildcard && self.online.is_some() {
            let Some(set) = node.rrset(rtype) else { return Ok(false) };
            self.sign_online(Section::Answer, name, set)?;
            self.explain(node, rule);
            return Ok(true);
        }
        self.set(Section::Answer, name, node, rtype, rule)
    }

    /// As for ANY, the signatures of one set will do (RFC 8482 §7).
    fn signatures(
        &mut self,
        name: &Name,
        node: &NodeRef<'_>,
        rule: Rule,
    ) -> Result<bool, ReplyError> {
        let signatures = || node.items().filter(|item| item.key().is_signatures);
        let Some(key) = signatures().map(|item| item.key()).find(|key| key.subject != Rtype::NSEC3)
        else {
            return Ok(false);
        };
        let mut owner = self.owner(name);
        for item in signatures().filter(|item| item.key() == key) {
            self.item(Section::Answer, &mut owner, item, u32::MAX)?;
        }
        self.explain(node, rule);
        Ok(true)
    }

    /// Writes the DNAME and its CNAME, and gives the name to go on with (RFC 6672 §3.2).
    fn redirect(
        &mut self,
        name: &Name,
        node: &NodeRef<'_>,
    ) -> Result<Option<NameArray>, ReplyError> {
        let owner = self.name_of(node, name);
        let dname = node.rrset(Rtype::DNAME).ok_or(ReplyError::Broken)?;
        let replacement = dname.first().and_then(first_name).ok_or(ReplyError::Broken)?;
        if self.is_new(dname.body) {
            self.set(Section::Answer, owner, node, Rtype::DNAME, Rule::Dname)?;
        }
        let Some(target) = name.without(owner).and_then(|labels| labels.under(replacement).ok())
        else {
            self.writer.header.set_rcode(Rcode::YXDOMAIN);
            return Ok(None);
        };
        let mut alias = self.owner(name);
        self.writer.record_of(
            Section::Answer,
            &mut alias,
            Rtype::CNAME,
            dname.ttl,
            target.as_bytes(),
        )?;
        self.explain(node, Rule::SynthesizedCname);
        // A DNAME that points below itself would apply for ever.
        let goes_on =
            !matches!(self.qtype, Rtype::CNAME | Rtype::ANY) && !replacement.is_within(owner);
        Ok(goes_on.then_some(target))
    }

    /// RFC 2308 §3, and RFC 6604 §3 for the rcode at the end of a chain.
    #[inline]
    fn deny(&mut self, name: &Name, found: &Found<'z>) -> Written {
        let is_missing = matches!(found, Found::Missing { .. });
        // A compact denial says that the name exists, unless the client knows better (RFC 9824 §5.1).
        if is_missing && self.online.as_ref().is_none_or(|online| online.client_knows_nxname) {
            self.writer.header.set_rcode(Rcode::NXDOMAIN);
        }
        // NSECs and online signatures have owners, which would be compressed against the SOA's names.
        let is_usual = self.wants_dnssec
            && self.online.is_none()
            && matches!(self.top, Top::Missing(Some(_)))
            && self.writer.header.count(Section::Answer) == 0;
        match self.apex_records.filter(|_| is_usual).map(|saved| (saved, saved.soa.get())) {
            Some((_, Some(Some(((), soa))))) => self.writer.repeat(Section::Authority, soa)?,
            Some((saved, None)) => {
                let is_alike =
                    self.zone.reader.has_nsec3_chain() && soa_avoids_missing_names(self.zone);
                self.save(&saved.soa, is_alike.then_some(()), Self::negative_soa)?;
            }
            _ => self.negative_soa()?,
        }
        self.explain(&self.zone.apex_node, if is_missing { Rule::NoName } else { Rule::NoData });
        self.prove_denial(name, found)
    }

    #[inline]
    fn negative_soa(&mut self) -> Written {
        let mut items = self.zone.apex_node.items();
        let soa = items.seek(Rtype::SOA).ok_or(ReplyError::Broken)?;
        Ok(self.signed_set(Section::Authority, self.apex, soa, &items, negative_ttl(soa)?)?)
    }

    #[inline]
    pub(crate) fn negative_ttl(&self) -> Result<u32, ReplyError> {
        negative_ttl(self.zone.apex_node.rrset(Rtype::SOA).ok_or(ReplyError::Broken)?)
    }

    #[inline]
    fn refer(
        &mut self,
        owner: &Name,
        (found, cut): (&Found<'z>, &NodeRef<'z>),
        hops: &[AliasStep<'z>],
    ) -> Written {
        let mut items = cut.items();
        let servers = items.seek(Rtype::NS).ok_or(ReplyError::Broken)?;
        let has_glue = servers.rdatas().any(|rdata| ends_like(rdata, self.apex));
        // A delegation's NS set is not signed (RFC 4035 §2.2), but we serve what the zone has.
        let is_plain = !has_glue && { items }.next_signatures(Rtype::NS).is_none();
        let (spelling, rdatas) = (self.owner(owner), servers.rdatas());
        (is_plain.then(|| {
            self.writer.sibling_servers(Section::Authority, spelling, servers.ttl, rdatas)
        }))
        .flatten()
        .unwrap_or_else(|| self.signed_set(Section::Authority, owner, servers, &items, u32::MAX))?;
        self.explain(cut, Rule::Referral);
        if self.wants_dnssec {
            match items.seek(Rtype::DS) {
                Some(ds) => self.signed_set(Section::Authority, owner, ds, &items, u32::MAX)?,
                None => self.prove_denial(owner, found)?,
            }
            self.explain(cut, Rule::Ds);
        }
        self.prove_expansions(hops)?;
        if has_glue { self.glue(Some(owner), cut, servers) } else { Ok(()) }
    }

    #[inline]
    fn prove_expansions(&mut self, hops: &[AliasStep<'z>]) -> Written {
        let mut expansions =
            hops.iter().filter_map(|hop| Some((&hop.name, hop.encloser.as_ref()?)));
        expansions.try_for_each(|(name, encloser)| self.prove_expansion(name, encloser))
    }

    /// Addresses within `cut` must all fit. The others are added as far as they do (RFC 9471 §3).
    fn glue(&mut self, cut: Option<&Name>, node: &NodeRef<'_>, servers: Rrset<'_>) -> Written {
        let apex = self.apex;
        let servers =
            servers.rdatas().filter(|rdata| ends_like(rdata, apex)).filter_map(first_name);
        let is_required = |server: &&Name| cut.is_some_and(|cut| server.is_within(cut));
        let mut has_optional = false;
        for server in servers.clone() {
            if is_required(&server) {
                self.addresses(server)?;
            } else {
                has_optional = true;
            }
        }
        if has_optional {
            for server in servers.filter(|server| !is_required(server)) {
                let mark = self.writer.mark();
                if self.addresses(server).is_err() {
                    self.writer.rewind(mark);
                    self.explain(node, Rule::Glue);
                    break;
                }
            }
        }
        Ok(())
    }

    fn addresses(&mut self, server: &Name) -> Written {
        let Some(node) =
            lookup_name(server, self.apex).and_then(|name| self.zone.reader.find(&name))
        else {
            return Ok(());
        };
        for rtype in [Rtype::A, Rtype::AAAA] {
            self.set(Section::Additional, server, &node, rtype, Rule::Glue)?;
        }
        Ok(())
    }
}

/// RFC 2308 §3.
#[inline]
fn negative_ttl(soa: Rrset<'_>) -> Result<u32, ReplyError> {
    Ok(soa.ttl.min(soa.first().and_then(Soa::minimum_of).ok_or(ReplyError::Broken)?))
}

/// A quick test that passes for every name within `apex`, and for few others.
#[inline]
fn ends_like(name: &[u8], apex: &Name) -> bool {
    let mut pairs = name.iter().rev().zip(apex.as_bytes().iter().rev()).skip(1);
    pairs.all(|(ours, theirs)| ours | 0x20 == theirs | 0x20)
}

/// The one set that answers ANY (RFC 8482 §4.1).
fn representative(node: &NodeRef<'_>) -> Option<Rtype> {
    let types = node.items().filter_map(|item| match item {
        Item::Set(set) if !set.key.is_signatures && set.rtype() != Rtype::NSEC3 => {
            Some(set.rtype())
        }
        _ => None,
    });
    types.min_by_key(|&rtype| rtype == Rtype::NSEC)
}

#[inline]
pub(crate) fn first_name(rdata: &[u8]) -> Option<&Name> {
    Name::split(rdata).ok().map(|(name, _)| name)
}
