//! The shell commands that bring a zone's file up to date, by asking the running Knot.

use std::path::{self, Path};

use load::with_ending;
use wire::Name;

use crate::steps::{path_word, zone_word};

/// Turns a time as `knotc` prints it, such as `1D2h`, into a sum of seconds that ends in `+`.
const TIME_AS_SUM: &str =
    "s/ .*//; s/Y/*31536000+/; s/M/*2592000+/; s/D/*86400+/; s/h/*3600+/; s/m/*60+/; s/s/+/";

pub(super) struct Knotc {
    program: String,
    zone: String,
}

impl Knotc {
    pub(super) fn new(config: &Path, zone: &Name) -> Self {
        let config = path::absolute(config).unwrap_or(config.into());
        Self { program: format!("knotc -c {}", path_word(&config)), zone: zone_word(zone) }
    }

    pub(super) fn flush(&self) -> String {
        format!("{} -f -b zone-flush {}", self.program, self.zone)
    }

    /// A secondary has nothing to write before its first transfer, or once it has expired.
    pub(super) fn flush_if_served(&self) -> String {
        let Self { program, zone } = self;
        format!("{program} zone-status {zone} +serial | grep -q 'serial: -' || {}", self.flush())
    }

    /// A repeat keeps the first copy, which is the file as it was written by hand.
    pub(super) fn copy_and_flush(&self, file: &Path) -> String {
        let (file, copy) = (path_word(file), path_word(&with_ending(file, ".orig")));
        format!("test ! -e {file} || test -e {copy} || cp -p {file} {copy} && {}", self.flush())
    }

    /// Our secondary expires when its file is as old as the SOA's EXPIRE, so the file gets the
    /// time that makes this the moment of Knot's timer. A zone without that timer is left alone.
    pub(super) fn set_age(&self, file: &Path) -> String {
        let (Self { program, zone }, file) = (self, path_word(file));
        format!(
            "timers=$({program} zone-status {zone} +events) && case $timers in *'expiration: +'*) \
             left=$(echo \"${{timers##*expiration: +}}\" | sed '{TIME_AS_SUM}') && \
             soa=$({program} zone-read {zone} @ SOA) && soa=${{soa% *}} && \
             touch -c -d \"$((${{left}}0 - ${{soa##* }})) seconds\" {file};; esac"
        )
    }
}
