//! What processes use, as the kernel counts it, and where they run.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::net::ipproto;
use rustix::net::sockopt::socket_protocol;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

pub(crate) const MEGABYTE: f64 = 1e6;

/// A program that ran to its end.
pub(crate) struct Finished {
    pub(crate) seconds: f64,
    pub(crate) peak_megabytes: f64,
    pub(crate) stdout: String,
}

pub(crate) fn run_to_end(command: &mut Command, timeout: Duration) -> Result<Finished> {
    let folder = command.get_current_dir().context("the command has no folder")?.to_owned();
    let create = |name| {
        File::options().read(true).write(true).create(true).truncate(true).open(folder.join(name))
    };
    let (stdout, stderr) = (create("stdout")?, create("stderr")?);
    let start = Instant::now();
    let mut child = command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .spawn()?;
    let mut peak = 0.0_f64;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if start.elapsed() > timeout {
            child.kill()?;
        }
        peak = peak.max(peak_megabytes(child.id()));
        sleep(Duration::from_millis(2));
    };
    let seconds = start.elapsed().as_secs_f64();
    let text = |mut file: File| {
        let mut text = String::new();
        file.rewind().and_then(|()| file.read_to_string(&mut text)).map(|_| text)
    };
    ensure!(
        status.success(),
        "{:?} after {seconds:.0} s: {status}: {}",
        command.get_program(),
        text(stderr)?
    );
    Ok(Finished { seconds, peak_megabytes: peak, stdout: text(stdout)? })
}

/// The time that the live threads of these processes have run.
pub(crate) fn cpu_time(pids: &[u32]) -> Duration {
    let nanoseconds = |(pid, thread)| {
        fs::read_to_string(format!("/proc/{pid}/task/{thread}/schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    };
    Duration::from_nanos(threads(pids).filter_map(nanoseconds).sum())
}

/// The seconds that a process has run, to the hundredth, with the threads that have ended.
pub(crate) fn process_cpu_seconds(pid: u32) -> Result<f64> {
    /// Linux's USER_HZ.
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, after_name) = stat.rsplit_once(") ").context("no name in the process's stat")?;
    let user_and_system = after_name.split(' ').skip(11).take(2);
    Ok(user_and_system.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_A_SECOND)
}

/// Proportional set size: a shared page is split among its users, and mapped files count.
pub(crate) fn memory_megabytes(pids: &[u32]) -> f64 {
    pids.iter().map(|pid| megabytes(&format!("/proc/{pid}/smaps_rollup"), "Pss:")).sum()
}

/// The highest resident size so far.
pub(crate) fn peak_megabytes(pid: u32) -> f64 {
    megabytes(&format!("/proc/{pid}/status"), "VmHWM:")
}

/// The size of all files below `path`. Those that vanish meanwhile count as empty.
pub(crate) fn disk_megabytes(path: &Path) -> f64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| disk_megabytes(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0.0, |file| file.len() as f64 / MEGABYTE),
    }
}

/// Brings the files below `path` into the page cache.
pub(crate) fn fill_page_cache(path: &Path) -> io::Result<()> {
    match fs::read_dir(path) {
        Ok(mut entries) => entries.try_for_each(|entry| fill_page_cache(&entry?.path())),
        Err(_) => io::copy(&mut File::open(path)?, &mut io::sink()).map(drop),
    }
}

pub(crate) fn cores() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
}

pub(crate) fn pin(pids: &[u32], cores: &[usize]) {
    for (_, thread) in threads(pids) {
        // This fails only for a thread that has just ended.
        let _ = sched_setaffinity(Pid::from_raw(thread), &cpu_set(cores));
    }
}

pub(crate) fn pin_this_thread(cores: &[usize]) {
    sched_setaffinity(None, &cpu_set(cores)).expect("these cores were allowed at the start");
}

/// Copies of these processes' descriptors.
pub(crate) fn udp_sockets(pids: &[u32]) -> Result<Vec<OwnedFd>> {
    let mut sockets = Vec::new();
    for &pid in pids {
        let process =
            pidfd_open(Pid::from_raw(pid as i32).context("no process")?, PidfdFlags::empty())?;
        let numbers = fs::read_dir(format!("/proc/{pid}/fd"))?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let copies = numbers
            .filter_map(|number| pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok());
        sockets.extend(copies.filter(|copy| socket_protocol(copy) == Ok(Some(ipproto::UDP))));
    }
    Ok(sockets)
}

pub(crate) fn machine(cores: usize) -> Result<String> {
    let processors = fs::read_to_string("/proc/cpuinfo")?;
    let model = field(&processors, "model name").unwrap_or_default().trim_start_matches([':', ' ']);
    let gigabytes = megabytes("/proc/meminfo", "MemTotal:") / 1000.0;
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!("{cores} cores of {model}, {gigabytes:.0} GB, Linux {}", kernel.trim()))
}

fn cpu_set(cores: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    cores.iter().for_each(|&core| set.set(core));
    set
}

fn threads(pids: &[u32]) -> impl Iterator<Item = (u32, i32)> {
    pids.iter().flat_map(|&pid| {
        let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
        entries
            .filter_map(move |entry| Some((pid, entry.ok()?.file_name().to_str()?.parse().ok()?)))
    })
}

/// A size from a file in /proc, or 0 for a process that has ended.
fn megabytes(path: &str, name: &str) -> f64 {
    let text = fs::read_to_string(path).unwrap_or_default();
    let kibibytes =
        field(&text, name).and_then(|value| value.strip_suffix(" kB")?.parse::<f64>().ok());
    kibibytes.unwrap_or(0.0) * 1024.0 / MEGABYTE
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}
