//! Checks the files by which views change a zone.

use std::collections::BTreeMap;
use std::path::PathBuf;

use config::ZoneSettings;
use diagnostic::Diagnostic;
use snapshot::ZoneVersion;
use wire::{Name, ViewName};
use zone::{NodeBuf, ZoneRead};
use zone_manager::{is_displaced_by, view_file_options};

use crate::report::Report;

/// Those that are sound, each with its path.
pub(super) type ViewFiles = BTreeMap<ViewName, (PathBuf, zone::Zone)>;

pub(super) fn read_files(
    apex: &Name,
    settings: &ZoneSettings,
    is_confined: bool,
    report: &mut Report,
) -> ViewFiles {
    let mut files = ViewFiles::new();
    for (view, file) in &settings.view_files {
        let path = file.path(apex);
        let loaded = load::load(&path, &view_file_options(apex, settings, is_confined));
        report.add(loaded.diagnostics);
        files.extend(loaded.zone.ok().map(|zone| (view.clone(), (path, zone))));
    }
    files
}

pub(super) fn signed_elsewhere(apex: &Name) -> Diagnostic {
    Diagnostic::error(
        format!("`{apex}` is signed elsewhere, so no view can change it"),
        "sign it here with `dnssec`, or give the view a zone of its own",
    )
}

/// `zone` as the view with this `file` shows it, apart from signatures and proofs.
pub(super) fn with_file(zone: ZoneVersion, file: &zone::Zone) -> anyhow::Result<ZoneVersion> {
    let (mut nodes, mut replacements) = (file.nodes_from(zone.apex()), Vec::new());
    while let Some(node) = nodes.next() {
        let old = zone.node(node.owner).unwrap_or_else(|| NodeBuf::new(node.owner));
        let is_kept = |own| node.rrsets().all(|set| !is_displaced_by(own, set.rtype()));
        let kept = old.view().records().filter(|record| is_kept(record.rtype));
        let new = NodeBuf::from_records(node.owner, kept.chain(node.records()));
        replacements.push((old, new));
    }
    drop(nodes);
    Ok(zone.into_replaced(&replacements)?)
}
