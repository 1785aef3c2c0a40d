//! Asks a zone's signed children for their CDS and CDNSKEY records (RFC 7344 §6.1).

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use config::{Address, ChildDs, Peer};
use dnssec::{DsRequest, KEY_TYPES};
use snapshot::ZoneVersion;
use wire::{Name, NameBuf, Record, Rtype, Serial, ZoneName};
use zone::{NodeBuf, SetKey, ZoneRead};

use crate::alias::{ADDRESS_TYPES, addresses_at};
use crate::child_ds::delegates;
use crate::derived_sets::{DerivedSets, LOCAL};
use crate::events::question::Question;
use crate::forward_zones::address_of;
use crate::manager::ZoneManager;
use crate::registry::event::Event;
use crate::registry::related::DerivedWork;
use crate::rrsets::set;

/// A child has three questions for each of its addresses, and each question has a socket.
const CHILDREN_AT_ONCE: usize = 16;
const MAX_ADDRESSES: usize = 32;
/// So many names are read between two chances for other tasks.
const NAMES_AT_ONCE: usize = 10_000;
/// The pause between two scans is the shortest TTL of a DS, within these bounds.
const PAUSES: (u32, u32) = (5, 3600);

/// One pass over a zone's children. The caller asks each round of questions, until there is none.
pub struct CdsScan {
    manager: Arc<ZoneManager>,
    apex: ZoneName,
    /// The name to go on from, unless the pass is over.
    resume: Option<NameBuf>,
    children: Vec<Child>,
    /// The addresses of their servers, as far as they are known.
    addresses: HashMap<NameBuf, Vec<IpAddr>>,
    /// Whose each open question is: a server's name at first, and then a child's.
    subjects: Vec<NameBuf>,
    is_resolving: bool,
    pause: u32,
}

struct Child {
    /// Not empty.
    ds: Vec<Record>,
    servers: Vec<NameBuf>,
    /// That of the last request that was followed.
    inception: Option<u32>,
}

impl ZoneManager {
    /// For a reload of `zones`, or of all.
    pub(crate) fn scan_cds_now(&self, zones: &[ZoneName]) {
        let has_followers = !self.registry.read().followers.is_empty();
        let all = (has_followers && zones.is_empty())
            .then(|| self.zones_with(|it| it.child_ds == ChildDs::Cds));
        for apex in all.as_deref().unwrap_or(zones).iter().filter(|it| self.follows_cds(it)) {
            self.edit_registry(|registry| registry.schedule(apex, Event::ScanCds, 0));
        }
    }

    fn follows_cds(&self, apex: &ZoneName) -> bool {
        self.settings(apex).is_some_and(|it| it.child_ds == ChildDs::Cds)
    }
}

impl CdsScan {
    pub(super) fn new(manager: &Arc<ZoneManager>, apex: ZoneName) -> Option<Self> {
        manager.follows_cds(&apex).then_some(())?;
        let was_scanning = manager.edit_registry(|registry| {
            let was_scanning = registry.update(&apex, |it| {
                std::mem::replace(&mut it.related.get_or_insert_default().is_scanning_cds, true)
            })?;
            was_scanning
                .then(|| registry.schedule(&apex, Event::ScanCds, manager.steady_time() + PAUSES.0))
        });
        let (children, addresses, subjects) = Default::default();
        let (manager, resume) = (manager.clone(), Some(apex.name().into()));
        was_scanning.is_none().then(|| Self {
            manager,
            apex,
            resume,
            children,
            addresses,
            subjects,
            is_resolving: false,
            pause: PAUSES.1,
        })
    }

    /// A round may be empty.
    pub fn next_questions(&mut self) -> Option<Vec<Question>> {
        self.is_resolving = !self.is_resolving;
        let (manager, mut questions) = (self.manager.clone(), Vec::new());
        if self.is_resolving {
            self.find_children()?;
            let config = manager.config();
            let unknown = self.addresses.iter().filter(|it| it.1.is_empty()).map(|it| it.0);
            let resolvers = config.alias.iter().flat_map(|it| it.resolvers());
            for (server, resolver) in
                unknown.flat_map(|it| resolvers.clone().map(move |peer| (it, peer)))
            {
                let ask = |rtype| {
                    Some((server.clone(), Question::recursive(&manager, server, resolver, rtype)?))
                };
                questions.extend(ADDRESS_TYPES.into_iter().filter_map(ask));
            }
        }
        for child in self.children.iter().filter(|_| !self.is_resolving) {
            for address in self.addresses_of(child).into_iter().take(MAX_ADDRESSES) {
                let peer = Peer::from(SocketAddr::new(address, Address::DNS_PORT));
                let ask = |rtype| {
                    Some((
                        child.name().into(),
                        Question::new(&manager, child.name(), &peer, rtype)?,
                    ))
                };
                questions.extend(KEY_TYPES.into_iter().filter_map(ask));
            }
        }
        let asked;
        (self.subjects, asked) = questions.into_iter().unzip();
        Some(asked)
    }

    pub fn take_answers(&mut self, questions: Vec<Question>) {
        let subjects = std::mem::take(&mut self.subjects);
        let about = |name: &Name| {
            Vec::from_iter(
                subjects.iter().zip(&questions).filter(|it| **it.0 == *name).map(|it| it.1),
            )
        };
        if self.is_resolving {
            for (server, addresses) in &mut self.addresses {
                let records =
                    about(server).into_iter().flat_map(|it| it.answer().unwrap_or_default());
                addresses.extend(records.filter_map(|it| address_of(it.view())));
            }
            return;
        }
        let (manager, mut work) = (&self.manager, DerivedWork::default());
        for child in &self.children {
            match self.judge(child, &about(child.name())) {
                Ok(request) => work.requests.extend(request.map(|it| (child.ds.clone(), it))),
                Err(why) if manager.may_warn() => {
                    tracing::warn!(zone = %self.apex, "the CDS of `{}` is not followed: {why}", child.name());
                }
                Err(_) => {}
            }
        }
        if !work.requests.is_empty() {
            manager.edit_registry(|registry| registry.add_derived_work(&self.apex, work, 0));
        }
    }

    fn find_children(&mut self) -> Option<()> {
        let (manager, apex, start) = (self.manager.clone(), self.apex.clone(), self.resume.take()?);
        let Some(version) = manager.served(&apex).filter(|_| manager.follows_cds(&apex)) else {
            self.pause = PAUSES.0;
            return None;
        };
        let (known, mut nodes) =
            (DerivedSets::open(&manager.store, &apex), version.nodes_from(&start));
        (self.children, self.addresses) = Default::default();
        for seen in 0.. {
            let Some(node) = nodes.next() else { break };
            if seen == NAMES_AT_ONCE || self.children.len() == CHILDREN_AT_ONCE {
                self.resume = Some(node.owner.into());
                break;
            }
            let Some(ds) = node.rrset(Rtype::DS).filter(|_| delegates(&version, node.owner)) else {
                continue;
            };
            let own = manager.zone_seen_from(&apex, node.owner);
            if own.is_none_or(|it| manager.metadata(&it).ds_keys().is_none()) {
                self.pause = self.pause.min(ds.ttl);
                let inception =
                    known.wanted(node.owner, Rtype::DS).map(|it| it.tag).filter(|&it| it != LOCAL);
                self.add_child(&version, node.owner, inception);
            }
        }
        Some(())
    }

    fn add_child(&mut self, parent: &ZoneVersion, name: &Name, inception: Option<u32>) {
        let [ds, ns] = [Rtype::DS, Rtype::NS].map(|it| set(parent, name, SetKey::data(it)));
        let servers = Vec::from_iter(
            ns.iter().filter_map(|it| Some(NameBuf::from(Name::split(&it.rdata).ok()?.0))),
        );
        let snapshot = self.manager.snapshot().load();
        let zones = snapshot.zones_in(self.apex.view().and_then(|view| snapshot.view(view)));
        for server in servers.iter().take(MAX_ADDRESSES) {
            let home = zones.closest(&server.to_lowercase()).and_then(|it| it.0.version().cloned());
            let nodes = home.iter().chain([parent]).filter_map(|zone| zone.node(server));
            let records =
                Vec::from_iter(nodes.flat_map(|node| Vec::from_iter(addresses_at(node.view()))));
            self.addresses.insert(
                server.clone(),
                records.iter().filter_map(|it| address_of(it.view())).collect(),
            );
        }
        self.children.push(Child { ds, servers, inception });
    }

    fn addresses_of(&self, child: &Child) -> BTreeSet<IpAddr> {
        child.servers.iter().filter_map(|it| self.addresses.get(it)).flatten().copied().collect()
    }

    /// A request that differs from the present DS set, if every server has answered with just that.
    fn judge(&self, child: &Child, questions: &[&Question]) -> Result<Option<DsRequest>, String> {
        let (current, now) =
            (Vec::from_iter(child.ds.iter().map(|it| &*it.rdata)), self.manager.signing_time());
        let mut heard = HashMap::new();
        for of_address in questions.chunk_by(|a, b| a.peer.address == b.peer.address) {
            let Ok(answers) =
                of_address.iter().map(|it| it.answer()).collect::<Result<Vec<_>, _>>()
            else {
                continue;
            };
            let apex = NodeBuf::from_records(
                child.name(),
                answers.into_iter().flatten().map(Record::view),
            );
            let address = of_address[0].peer.address.ip();
            let request = DsRequest::read(apex.view(), &current, now)
                .map_err(|why| format!("at {address}, {why}"))?;
            heard.insert(
                address,
                request.filter(|it| it.ds != current.iter().map(|it| it.to_vec()).collect()),
            );
        }
        let Some(request) = heard.values().flatten().min_by_key(|it| it.inception) else {
            return Ok(None);
        };
        if heard.values().any(|other| other.as_ref().is_none_or(|it| it.ds != request.ds)) {
            return Err("its servers disagree".into());
        }
        // One address of each will do, since this host may lack a route for the other family.
        let has_answered = |server: &NameBuf| {
            self.addresses.get(server).into_iter().flatten().any(|it| heard.contains_key(it))
        };
        if let Some(server) = child.servers.iter().find(|it| !has_answered(it)) {
            return Err(format!(
                "its server `{server}` does not answer, or has no address that is known here or to the resolvers of [alias]"
            ));
        }
        match child.inception.is_some_and(|last| request.inception < now.resolve(Serial(last))) {
            true => Err("the request is older than the last one (RFC 7344 §6.2)".into()),
            false => Ok(Some(request.clone())),
        }
    }
}

impl Child {
    fn name(&self) -> &Name {
        &self.ds[0].owner
    }
}

impl Drop for CdsScan {
    fn drop(&mut self) {
        let due = self.manager.steady_time() + self.pause.max(PAUSES.0);
        self.manager.edit_registry(|registry| {
            registry.update(&self.apex, |it| {
                it.related.get_or_insert_default().is_scanning_cds = false
            });
            registry.schedule(&self.apex, Event::ScanCds, due);
        });
    }
}
