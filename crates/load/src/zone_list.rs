//! Many compiled zones, held within the memory budget.

use std::io;

use budget::{Budget, Reservation, TableWriter};
use image::{Image, ImageWriter};
use zone::ZoneRead;

use crate::Content;

/// An image too small to count against the budget counts here. When they no longer fit, those so
/// far move to one spill file together.
pub struct ZoneList {
    zones: Vec<Content>,
    /// The indexes of the small images on the heap, and their size.
    on_heap: (Vec<usize>, u64),
    reservation: Reservation,
    failure: Option<io::Error>,
}

impl ZoneList {
    pub fn new(budget: &'static Budget) -> Self {
        let (zones, on_heap, failure) = Default::default();
        Self { zones, on_heap, reservation: budget.reservation(), failure }
    }

    /// The first failure is given by [`ZoneList::into_sorted`].
    pub fn push(&mut self, zone: io::Result<Content>) {
        if let Err(error) = zone.and_then(|zone| self.hold(zone)) {
            self.failure.get_or_insert(error);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.zones.is_empty() && self.failure.is_none()
    }

    /// In canonical order.
    pub fn into_sorted(mut self) -> io::Result<Vec<Content>> {
        self.zones.sort_unstable_by(|a, b| a.apex().canonical_cmp(b.apex()));
        self.failure.map_or(Ok(self.zones), Err)
    }

    fn hold(&mut self, zone: Content) -> io::Result<()> {
        let (indexes, bytes) = &mut self.on_heap;
        if let Content::Compiled(image) = &zone
            && image.is_uncounted()
        {
            indexes.push(self.zones.len());
            *bytes += image.as_bytes().len() as u64;
        }
        self.zones.push(zone);
        // As much again is left for the zones that are being read.
        if self.reservation.try_resize(*bytes, *bytes) { Ok(()) } else { self.spill() }
    }

    fn spill(&mut self) -> io::Result<()> {
        let (indexes, _) = std::mem::take(&mut self.on_heap);
        let mut writer = ImageWriter::new(TableWriter::spilled(self.reservation.budget())?);
        for &index in &indexes {
            if let Content::Compiled(image) = &self.zones[index] {
                writer.copy(image, &[])?;
            }
        }
        let image = Image::from_table(writer.finish()?.finish()?).map_err(io::Error::other)?;
        for (index, (zone, _)) in indexes.into_iter().zip(image.zones()) {
            self.zones[index] = Content::Compiled(zone);
        }
        self.reservation.resize(0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use image::ZoneImage;

    use super::*;

    #[test]
    fn small_zones_that_outgrow_the_budget_move_to_disk_unchanged() {
        let compile = |n: u32| {
            ZoneImage::compile(&zonefile::zone(&format!("z{n:03}"), &format!("@ TXT {n}"))).unwrap()
        };
        let budget = Budget::leaked(16 << 10);
        let mut list = ZoneList::new(budget);
        (0..300).rev().for_each(|n| list.push(Ok(Content::Compiled(compile(n)))));
        let zones = list.into_sorted().unwrap();
        assert!(budget.spilled_bytes() > 16 << 10 && zones.len() == 300);
        for (n, zone) in (0..).zip(zones) {
            assert_eq!(
                zone.into_image(budget::Build::unwatched()).unwrap().as_bytes(),
                compile(n).as_bytes()
            );
        }
    }
}
