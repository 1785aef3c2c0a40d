//! Finds what a new image would lack by accident: the zones of an emptied file or folder, most of
//! the old image's zones, or the records of a file that was cut short.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use config::{MaxShrink, Percent};
use diagnostic::{Diagnostic, Diagnostics};
use image::Image;
use load::Content;
use wire::NameBuf;
use zone::ZoneRead;

use crate::output_file::{file_id, open_image};
use crate::sources::FilesRead;

/// As in the daemon: an ordinary edit can halve a smaller zone.
const MIN_RECORDS: u64 = 100;
/// As in the daemon: fewer zones may well be removed by hand.
const MIN_LOST_ZONES: usize = 10;
const IF_MEANT: &str = "if that is meant, delete the old image first";

/// The `max-shrink` of each zone for which the config gives one.
pub(super) type ShrinkLimits = HashMap<NameBuf, MaxShrink>;

pub(super) fn check(
    output: &Path,
    zones: &[Content],
    files: &FilesRead,
    limits: &ShrinkLimits,
) -> Diagnostics {
    let old_image = match open_image(output) {
        Ok(image) => image,
        Err(error) => return Diagnostic::error(error, "").in_file(output).into(),
    };
    let records = HashMap::<_, _>::from_iter(zones.iter().map(|it| (it.apex(), it.record_count())));
    let (mut errors, mut lost) = (Diagnostics::default(), HashSet::new());
    for (old, _) in old_image.iter().flat_map(Image::zones) {
        let (apex, before) = (old.apex(), old.tally().records);
        match records.get(apex) {
            None => _ = lost.insert(NameBuf::from(apex)),
            Some(&after) if has_shrunk(before, after, limits.get(apex)) => {
                let message = format!("`{apex}` would shrink from {before} records to {after}");
                let advice = format!("see whether its file was cut short; {IF_MEANT}");
                errors.push(Diagnostic::error(message, advice).in_file(output));
            }
            Some(_) => {}
        }
    }
    let included = files.included_ids();
    let is_included = |path: &Path| file_id(path).is_some_and(|id| included.contains(&id));
    for path in files.skipped.iter().filter(|path| !is_included(path) && was_zone(path, &lost)) {
        let message = "the file is empty or has no SOA record, so the image would lack its zone";
        let advice = "restore the file; if it is no zone, delete it or move it to a subfolder";
        errors.push(Diagnostic::error(message, advice).in_file(path));
    }
    let Some(first) = lost.iter().min_by(|a, b| a.canonical_cmp(b)) else { return errors };
    for folder in &files.folders_without_zones {
        let message = format!("the folder holds no zone, and the image would lose `{first}`");
        let advice = format!("mount or restore the folder; {IF_MEANT}");
        errors.push(Diagnostic::error(message, advice).in_file(folder));
    }
    let (lost, before) = (lost.len(), old_image.map_or(0, |image| image.zone_count()));
    if lost >= MIN_LOST_ZONES && 2 * lost > before {
        let message =
            format!("the image would lose {lost} of its {before} zones, such as `{first}`");
        let advice = format!("see whether a source is missing; {IF_MEANT}");
        errors.push(Diagnostic::error(message, advice).in_file(output));
    }
    errors
}

fn has_shrunk(before: u64, after: u64, limit: Option<&MaxShrink>) -> bool {
    let share = match limit {
        None if before >= MIN_RECORDS => Percent::HALF,
        Some(&MaxShrink::At(share)) => share,
        None | Some(MaxShrink::Off) => return false,
    };
    after < before && share.is_reached_by(before - after, before)
}

/// Tells a zone file that has lost its SOA from a stray file, such as a README.
fn was_zone(path: &Path, lost: &HashSet<NameBuf>) -> bool {
    !load::is_copy(path)
        && (load::is_named_like_zone_file(path)
            || load::name_of_file(path).is_some_and(|name| lost.contains(&name))
            || load::has_no_records(path))
}
