//! What a source's file is judged against: the config's own zones, and the files that others include.

use std::path::Path;
use std::sync::Arc;

use load::PrivateFiles;
use wire::Name;
use wire::ZoneName;

use crate::files::read::{FileContents, ZoneFile};
use crate::manager::ZoneManager;

impl ZoneManager {
    /// Refuses a source's file that would publish a private zone. A file that did not load counts
    /// under the name that its error would be given, since that serves the name's stored version.
    pub(super) fn keep_private(
        &self,
        file: &ZoneFile,
        inode: u64,
        apex: Option<&Name>,
    ) -> Result<(), FileContents> {
        let Some(private) = self.private_files(file) else { return Ok(()) };
        let guess = apex.is_none().then(|| load::name_of_file(&file.path)).flatten();
        let Some(apex) = apex.or(guess.as_deref()) else { return Ok(()) };
        let Some(error) = private.refusal(&file.path, inode, apex) else { return Ok(()) };
        let is_published =
            |apex: &ZoneName| self.is_fresh(&self.metadata(apex).last_read, &file.path);
        if file.is_open && file.known.iter().any(is_published) {
            // A zone that fails goes on serving what it has, so this one must leave its source.
            tracing::error!("{}", error.one_line());
            return Err(FileContents::Zones(Vec::new()));
        }
        Err(file.failed(error.into(), None))
    }

    /// Gives nothing unless `file` is a source's.
    pub(super) fn private_files(&self, file: &ZoneFile) -> Option<Arc<PrivateFiles>> {
        let cache = &file.config.source_cache.as_ref()?.private_files;
        // `reload ZONE` comes after the scan that filled the cache, and an edit may change an inode.
        let needed = if file.is_open { 0 } else { self.registry.read().generation };
        let usable = |cached: &Option<(u64, Arc<PrivateFiles>)>| {
            cached.clone().filter(|(made_in, _)| *made_in >= needed).map(|(_, files)| files)
        };
        let cached = usable(&cache.read());
        cached.or_else(|| {
            let mut cache = cache.write();
            let files = usable(&cache).unwrap_or_else(|| Arc::new(self.config().private_files()));
            Some(cache.insert((needed, files)).1.clone())
        })
    }

    pub(super) fn has_zone_table(&self, file: &ZoneFile, apex: &Name) -> bool {
        let names = || self.config().zones.iter().map(|zone| zone.name.clone()).collect();
        let cache = file.config.source_cache.as_ref();
        cache.is_some_and(|cache| {
            cache.zone_tables.get_or_init(names).contains(&ZoneName::plain(apex))
        })
    }

    pub(super) fn is_included(&self, file: &ZoneFile, inode: u64) -> bool {
        let inodes = || {
            let zones = self.stored_zones().flatten();
            let paths = zones.flat_map(|(_, zone)| zone.metadata.last_read.includes);
            paths.filter_map(|path| Some(self.stamp(Path::new(&path))?.inode)).collect()
        };
        let cache = file.config.source_cache.as_ref();
        cache.is_some_and(|cache| cache.included.get_or_init(inodes).contains(&inode))
    }
}
