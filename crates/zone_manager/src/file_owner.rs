//! Whether a file is a zone's own, so that the daemon may replace or delete it. That is judged by
//! what the file is and holds, and not by its path.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use diagnostic::Diagnostic;
use wire::Serial;
use wire::ZoneName;
use zone::ZoneRead;

use crate::manager::ZoneManager;
use crate::registry::SharedFiles;

/// Room for a long comment before the SOA.
const HEAD_LEN: u64 = 64 << 10;

impl ZoneManager {
    /// Refuses a file that another zone reads, or that holds anything but this zone. `is_loaded`
    /// says that the zone has been read from the file as it is now.
    pub(crate) fn ensure_own_file(
        &self,
        path: &Path,
        apex: &ZoneName,
        is_loaded: bool,
    ) -> Result<(), Diagnostic> {
        // What we wrote has absolute names, so it can serve no other zone.
        let other = self.mark_of(path).is_none().then(|| self.other_user(path, apex)).flatten();
        let (what, advice) = match other {
            Some(other) => (
                format!("this is also the file of `{other}`"),
                "give each zone a `file` of its own",
            ),
            None if is_loaded || self.holds_zone(path, apex) => return Ok(()),
            None => (
                "the file holds something else than this zone".into(),
                "move the file away, or give the zone another `file`",
            ),
        };
        Err(Diagnostic::error(format!("cannot write the zone: {what}"), advice).in_file(path))
    }

    /// An operator's file has comments and `$INCLUDE`s, which ours will not. Each distinct edition
    /// of one serial gets a name of its own.
    pub(crate) fn keep_original(
        &self,
        path: &Path,
        serial: Option<Serial>,
    ) -> Result<(), Diagnostic> {
        let (files, serial) = (&self.environment.files, serial.map_or(0, |serial| serial.0));
        let Ok(original) = files.info(path) else { return Ok(()) };
        let text = |path: &Path| files.head(path, original.stamp.size).ok();
        for edition in 1.. {
            let suffix = if edition > 1 { format!("-{edition}") } else { String::new() };
            let copy = path.with_added_extension(format!("{serial}{suffix}.orig"));
            match files.info(&copy) {
                Ok(kept) if kept.stamp.size == original.stamp.size && text(&copy) == text(path) => {
                    break;
                }
                Ok(_) => {}
                Err(_) => {
                    return files.copy(path, &copy).map_err(|error| {
                        let what = format!(
                            "cannot write the zone, since its file cannot be copied first: {error}"
                        );
                        Diagnostic::error(what, "").in_file(path)
                    });
                }
            }
        }
        Ok(())
    }

    /// Whether the file begins with the zone's SOA, or has nothing to lose.
    pub(crate) fn holds_zone(&self, path: &Path, apex: &ZoneName) -> bool {
        let mut head = match self.environment.files.head(path, HEAD_LEN) {
            Ok(head) => head,
            Err(error) => return error.kind() == std::io::ErrorKind::NotFound,
        };
        if head.len() as u64 == HEAD_LEN {
            let starts_record = |two: &[u8]| two[0] == b'\n' && !two[1].is_ascii_whitespace();
            head.truncate(head.windows(2).rposition(starts_record).unwrap_or(head.len()));
        }
        let origin = zonefile::Origin::Binding(apex);
        let parsed = zonefile::read_text(
            &head,
            &zonefile::Options { origin, is_transferred: true, ..Default::default() },
        );
        // A crash can leave a file of zeros.
        head.iter().all(|byte| byte.is_ascii_whitespace() || *byte == 0)
            || parsed.zone.ok().or(parsed.partial).is_some_and(|zone| zone.soa().is_some())
    }

    fn other_user(&self, path: &Path, apex: &ZoneName) -> Option<ZoneName> {
        let stamp = |path: &Path| self.environment.files.info(path).ok().map(|file| file.stamp);
        let (ours, shared) = (stamp(path)?, self.shared_files());
        // Inode numbers repeat across file systems.
        let is_other =
            |(zone, path): &&(ZoneName, PathBuf)| zone != apex && stamp(path) == Some(ours);
        shared.get(&ours.inode)?.iter().find(is_other).map(|(zone, _)| zone.clone())
    }

    /// After zones or their files have changed, this takes time in proportion to their number.
    fn shared_files(&self) -> Arc<SharedFiles> {
        let (generation, known) = {
            let registry = self.registry.read();
            (registry.generation, registry.shared_files.clone())
        };
        if let Some((_, files)) = known.filter(|(made_in, _)| *made_in == generation) {
            return files;
        }
        let mut users = SharedFiles::new();
        for (apex, config) in self.zones_where(|_| true) {
            let metadata = self.metadata(&apex);
            let includes = metadata.last_read.includes.into_iter().map(PathBuf::from);
            for path in config.file(&apex, &metadata.listed_in).into_iter().chain(includes) {
                if let Ok(file) = self.environment.files.info(&path) {
                    users.entry(file.stamp.inode).or_default().push((apex.clone(), path));
                }
            }
        }
        let files = Arc::new(SharedFiles::from_iter(users.into_iter().filter(|it| it.1.len() > 1)));
        self.registry.write().shared_files = Some((generation, files.clone()));
        files
    }
}
