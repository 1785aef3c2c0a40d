//! How much memory this process may use.

use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The least of the machine's memory, and the limits of this process and of its cgroups, in bytes.
pub fn memory_limit() -> u64 {
    // SAFETY: `sysconf` takes a number and returns one.
    let sysconf = |name| u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(u64::MAX);
    let machine = sysconf(libc::_SC_PHYS_PAGES).saturating_mul(sysconf(libc::_SC_PAGESIZE));
    let read = |path: &Path| Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into());
    let own = [Resource::Data, Resource::As].map(|resource| getrlimit(resource).current);
    own.into_iter().chain([cgroup_limit(read)]).flatten().fold(machine, u64::min)
}

/// What is left of that beside the process's heap and its mapped pages.
pub fn memory_room() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    let kibibytes: u64 = resident.and_then(|size| size.trim().parse().ok()).unwrap_or(0);
    memory_limit().saturating_sub(kibibytes << 10)
}

/// The least limit of our memory cgroup and its ancestors, in either version (cgroups(7)).
fn cgroup_limit(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let groups = read("/proc/self/cgroup".as_ref())?;
    let mounts = read("/proc/self/mountinfo".as_ref())?;
    let limit_under = |mount: &str| {
        let (place, filesystem) = mount.split_once(" - ")?;
        // A line of /proc/self/cgroup names no controller for version 2.
        let (controller, file) = match filesystem.split(' ').next()? {
            "cgroup2" => ("", "memory.max"),
            "cgroup" => ("memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let group = groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then_some(Path::new(group))
        })?;
        // In a container, the mount may show only a subtree of the cgroups.
        let mut fields = place.split(' ').skip(3).map(unescape);
        let (subtree, mount_point) = (fields.next()?, fields.next()?);
        let folders = group.strip_prefix(subtree).ok()?.ancestors();
        let files = folders.map(|folder| Path::new(&mount_point).join(folder).join(file));
        files.filter_map(|file| read(&file)?.trim().parse::<u64>().ok()).min()
    };
    mounts.lines().filter_map(limit_under).min()
}

/// /proc/self/mountinfo writes a space and a backslash in octal.
fn unescape(path: &str) -> String {
    path.replace(r"\040", " ").replace(r"\134", r"\")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, mounts: &str, limits: &[(&str, &str)]) -> Option<u64> {
        let files = [&[("/proc/self/cgroup", groups), ("/proc/self/mountinfo", mounts)], limits];
        let files = files.concat();
        cgroup_limit(|path| Some(files.iter().find(|file| path == Path::new(file.0))?.1.into()))
    }

    #[test]
    fn an_ancestors_limit_counts_in_version_2() {
        let mount = "30 24 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n";
        let limits = [
            ("/cg/a/memory.max", "1000\n"),
            ("/cg/a/b/memory.max", "2000\n"),
            ("/cg/a/b/c/memory.max", "max\n"),
            ("/cg/other/memory.max", "5\n"),
        ];
        assert_eq!(limit("0::/a/b/c\n", mount, &limits), Some(1000));
        assert_eq!(limit("0::/\n", mount, &limits), None);
        assert_eq!(limit("0::/\n", mount, &[("/cg/memory.max", "7\n")]), Some(7));
    }

    #[test]
    fn a_container_sees_its_own_subtree_in_version_1() {
        let mounts = "1 0 0:1 / / rw - ext4 /dev/vda rw\n\
                      2 1 0:2 /pod\\040a /cg/memory ro - cgroup cgroup rw,memory\n\
                      3 1 0:3 / /cg/unified ro - cgroup2 cgroup2 rw\n";
        let limits = [
            ("/cg/memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("/cg/memory/dns/memory.limit_in_bytes", "3000\n"),
        ];
        assert_eq!(limit("5:cpu:/x\n4:memory:/pod a/dns\n0::/\n", mounts, &limits), Some(3000));
    }
}
