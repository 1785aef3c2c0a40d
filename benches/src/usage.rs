//! What processes use, as the kernel counts it, and where they run.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::net::ipproto;
use rustix::net::sockopt::socket_protocol;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

use crate::load::SetOnDrop;

pub(crate) const MEGABYTE: f64 = 1e6;

/// A program that ran to its end.
pub(crate) struct Finished {
    pub(crate) seconds: f64,
    pub(crate) peak_megabytes: f64,
    pub(crate) peaks: Peaks,
    pub(crate) stdout: String,
}

/// The most heap that a process was seen to hold, and the most disk that was taken meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct Peaks {
    pub(crate) heap_megabytes: f64,
    pub(crate) disk_megabytes: f64,
    free_at_start: f64,
}

impl Peaks {
    fn new(folder: &Path) -> Self {
        Self { heap_megabytes: 0.0, disk_megabytes: 0.0, free_at_start: free_megabytes(folder) }
    }

    /// Spill files have no names, so only the file system can tell their size.
    fn look(&mut self, pid: u32, folder: &Path) {
        let heap = megabytes(&format!("/proc/{pid}/status"), "RssAnon:");
        self.heap_megabytes = self.heap_megabytes.max(heap);
        self.disk_megabytes = self.disk_megabytes.max(self.free_at_start - free_megabytes(folder));
    }

    pub(crate) fn during<T>(
        pid: u32,
        folder: &Path,
        action: impl FnOnce() -> Result<T>,
    ) -> Result<(Self, T)> {
        let (mut peaks, done) = (Self::new(folder), AtomicBool::new(false));
        let value = thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    peaks.look(pid, folder);
                    sleep(Duration::from_millis(5));
                }
            });
            let _done = SetOnDrop(&done);
            action()
        })?;
        Ok((peaks, value))
    }
}

fn free_megabytes(folder: &Path) -> f64 {
    rustix::fs::statvfs(folder)
        .map_or(0.0, |disk| (disk.f_bavail * disk.f_frsize) as f64 / MEGABYTE)
}

/// The bytes that a process has sent to the disk, in whole pages.
pub(crate) fn written_bytes(pid: u32) -> Result<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/io"))?;
    Ok(field(&text, "write_bytes:").context("no write_bytes")?.parse()?)
}

pub(crate) fn run_to_end(command: &mut Command, timeout: Duration) -> Result<Finished> {
    run_with_input(command, timeout, |_| Ok(()))
}

/// `write` fills the program's standard input, on a thread of its own.
pub(crate) fn run_with_input(
    command: &mut Command,
    timeout: Duration,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send,
) -> Result<Finished> {
    let folder = command.get_current_dir().context("the command has no folder")?.to_owned();
    let create = |name| {
        File::options().read(true).write(true).create(true).truncate(true).open(folder.join(name))
    };
    let (stdout, stderr) = (create("stdout")?, create("stderr")?);
    let (mut peaks, start) = (Peaks::new(&folder), Instant::now());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .spawn()?;
    let (mut peak, mut input) = (0.0_f64, child.stdin.take().context("no pipe")?);
    let status = thread::scope(|scope| {
        // If the program fails, it says why itself.
        scope.spawn(move || write(&mut input));
        loop {
            if let Some(status) = child.try_wait()? {
                return io::Result::Ok(status);
            }
            if start.elapsed() > timeout {
                child.kill()?;
            }
            peak = peak.max(peak_megabytes(child.id()));
            peaks.look(child.id(), &folder);
            sleep(
                (start.elapsed() / 1000).clamp(Duration::from_millis(2), Duration::from_millis(10)),
            );
        }
    })?;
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
    Ok(Finished { seconds, peak_megabytes: peak, peaks, stdout: text(stdout)? })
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

pub(crate) fn reset_peak(pid: u32) -> io::Result<()> {
    fs::write(format!("/proc/{pid}/clear_refs"), "5")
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
