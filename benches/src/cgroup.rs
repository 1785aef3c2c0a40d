//! A cap on a server's memory, its page cache included.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

/// A new group below our own, which goes on drop.
pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    pub(crate) fn new(limit: u64) -> Result<Self> {
        let groups = fs::read_to_string("/proc/self/cgroup")?;
        let ours = |prefix: &str| groups.lines().find_map(|line| Some(line.split_once(prefix)?.1));
        let (root, ours, limit_file) = match ours(":memory:/") {
            Some(ours) => ("/sys/fs/cgroup/memory", ours, "memory.limit_in_bytes"),
            None => ("/sys/fs/cgroup", ours("0::/").context("no cgroup")?, "memory.max"),
        };
        // In a container, the root may be our own group.
        let parent =
            Some(Path::new(root).join(ours)).filter(|it| it.is_dir()).unwrap_or(root.into());
        let group = Self(parent.join(format!("zonecast-bench-{}", std::process::id())));
        let made = fs::create_dir(&group.0)
            .and_then(|()| fs::write(group.0.join(limit_file), limit.to_string()));
        made.with_context(|| format!("cannot make the memory cgroup {}", group.0.display()))?;
        Ok(group)
    }

    /// `command` as a member of the group.
    pub(crate) fn confine(&self, command: &Command) -> Command {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"echo $$ > "$0" && exec "$@""#]).arg(self.0.join("cgroup.procs"));
        shell.arg(command.get_program()).args(command.get_args());
        command.get_current_dir().map(|folder| shell.current_dir(folder));
        shell
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        _ = fs::remove_dir(&self.0);
    }
}
