//! What a catalog's records mean (RFC 9432 §4).

use std::collections::HashSet;

use diagnostic::Diagnostic;
use wire::{Label, Name, NameArray, NameBuf, Rtype, rdata};
use zone::{NodeBuf, ZoneRead};

/// The data of the TXT record at `version`.
pub(super) const VERSION: &[u8] = b"\x012";

/// The SOA, the NS and the version, which a catalog has even when it lists nothing.
pub(crate) const FIXED_RECORDS: u64 = 3;

/// One member, with the properties that have a meaning for us.
pub(super) struct Member {
    /// Its label under `zones`, in lower case.
    pub(super) id: Vec<u8>,
    pub(super) zone: NameBuf,
    pub(super) groups: Vec<Vec<u8>>,
    /// The catalog that may take it over: `coo`.
    pub(super) next_catalog: Option<NameBuf>,
}

/// Every error is a reason why the catalog is broken.
pub(super) struct MemberList<'a> {
    catalog: &'a dyn ZoneRead,
    zones: NameArray,
}

impl<'a> MemberList<'a> {
    pub(super) fn new(catalog: &'a dyn ZoneRead) -> Result<Self, String> {
        let zones =
            NameArray::child(b"zones", catalog.apex()).map_err(|error| error.to_string())?;
        let list = Self { catalog, zones };
        match &list.data(b"version", catalog.apex(), Rtype::TXT)[..] {
            [only] if only == VERSION => Ok(list),
            _ => Err(format!(r#"`version.{}` must have one TXT record, "2""#, catalog.apex())),
        }
    }

    pub(super) fn members(&self) -> Result<Vec<Member>, String> {
        let (mut members, mut seen) = (Vec::new(), HashSet::new());
        let mut nodes = self.catalog.nodes_from(&self.zones);
        while let Some(node) = nodes.next().filter(|node| node.owner.is_within(&self.zones)) {
            let id = self.id_of(node.owner).filter(|_| node.owner.parent() == Some(&self.zones));
            if let Some(member) = id.map(|id| self.member(&id)).transpose()?.flatten() {
                if !seen.insert(member.zone.clone()) {
                    return Err(listed_twice(&member.zone));
                }
                members.push(member);
            }
        }
        Ok(members)
    }

    pub(super) fn member(&self, id: &Label) -> Result<Option<Member>, String> {
        let Some(zone) = self.target(id, &self.zones)? else { return Ok(None) };
        let node = NameArray::child(id, &self.zones).map_err(|error| error.to_string())?;
        let groups = self.data(b"group", &node, Rtype::TXT);
        let groups = groups.iter().map(|text| rdata::strings(text).flatten().copied().collect());
        let next_catalog = self.target(b"coo", &node)?;
        Ok(Some(Member { id: id.into(), zone, groups: groups.collect(), next_catalog }))
    }

    pub(super) fn lists(&self, id: &Label, zone: &Name) -> bool {
        self.target(id, &self.zones).is_ok_and(|target| target.as_deref() == Some(zone))
    }

    /// The member that a record with this owner is about.
    pub(super) fn id_of(&self, owner: &Name) -> Option<Vec<u8>> {
        let node = owner.ancestors().find(|name| name.parent() == Some(&self.zones))?;
        node.labels().next().map(Label::to_ascii_lowercase)
    }

    fn target(&self, label: &Label, parent: &Name) -> Result<Option<NameBuf>, String> {
        match &self.data(label, parent, Rtype::PTR)[..] {
            [] => Ok(None),
            [only] => Ok(Name::split(only).ok().map(|(name, _)| name.into())),
            _ => Err(format!("`{}.{parent}` has more than one PTR record", label.escape_ascii())),
        }
    }

    fn data(&self, label: &Label, parent: &Name, rtype: Rtype) -> Vec<Vec<u8>> {
        let node = NameArray::child(label, parent).ok().and_then(|name| self.catalog.node(&name));
        let set = node.as_ref().map(NodeBuf::view).and_then(|node| node.rrset(rtype));
        set.iter().flat_map(|set| set.rdatas()).map(Vec::from).collect()
    }
}

pub(super) fn listed_twice(zone: &Name) -> String {
    format!("it lists `{zone}` under two labels")
}

/// Refuses a catalog that a consumer would refuse.
pub fn check_catalog(catalog: &dyn ZoneRead) -> Result<(), Diagnostic> {
    MemberList::new(catalog).and_then(|list| list.members()).map(drop).map_err(broken)
}

pub(crate) fn broken(reason: String) -> Diagnostic {
    let what = format!("the catalog is broken: {reason}");
    Diagnostic::error(what, "its members stay as they are until it is mended (RFC 9432 §5.1)")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(text: &str) -> Result<Vec<String>, String> {
        let catalog = zonefile::zone("cat", text);
        let describe = |member: Member| {
            let groups = member.groups.join(&b',');
            format!("{} {} {:?}", member.zone, groups.escape_ascii(), member.next_catalog)
        };
        Ok(MemberList::new(&catalog)?.members()?.into_iter().map(describe).collect())
    }

    #[test]
    fn unknown_records_and_properties_mean_nothing() {
        let text = "version TXT 2\nversion A 127.0.0.1\nzones PTR no.\nA.zones PTR a.\n\
            group.a.zones TXT x y\ngroup.a.zones TXT z\ncoo.a.zones PTR new.\n\
            p.ext.a.zones PTR no.\nb.zones TXT b.\ngroup.c.zones TXT x\nzz PTR no.";
        assert_eq!(members(text).unwrap(), ["a. xy,z Some(new.)"]);
    }

    #[test]
    fn each_kind_of_broken_catalog_is_named() {
        for (text, reason) in [
            ("a.zones PTR a.", "must have one TXT"),
            ("version TXT 1", "must have one TXT"),
            ("version TXT 2\nversion TXT 3", "must have one TXT"),
            ("version TXT 2\na.zones PTR a.\na.zones PTR b.", "more than one PTR"),
            ("version TXT 2\na.zones PTR a.\nb.zones PTR A.", "under two labels"),
            (
                "version TXT 2\na.zones PTR a.\ncoo.a.zones PTR x.\ncoo.a.zones PTR y.",
                "`coo.a.zones",
            ),
        ] {
            assert!(members(text).unwrap_err().contains(reason), "{text}");
        }
    }
}
