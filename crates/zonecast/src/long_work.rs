//! A command's memory budget, the progress that it shows, and its end by a signal.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Once};
use std::{env, io, thread};

use budget::{Budget, Build};
use indicatif::ProgressBar;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// The other half of the memory caches the files that are read and written.
const DEFAULT_SHARE: u64 = 2;
/// Unlike /tmp, it is on a disk.
const DEFAULT_FOLDER: &str = "/var/tmp";

#[derive(Clone, clap::Args)]
pub(crate) struct BudgetArgs {
    /// The memory for sorting, signing and compiling, such as 4GiB. What does not fit goes to
    /// spill files [default: half of the memory]
    #[arg(long, value_name = "SIZE", value_parser = config::parse_memory_budget)]
    pub(crate) memory: Option<u64>,
    /// The folder for spill files [default: the output's, or else $TMPDIR or /var/tmp]
    #[arg(long, value_name = "DIR")]
    spill_dir: Option<PathBuf>,
}

impl BudgetArgs {
    pub(crate) fn limit(&self) -> u64 {
        self.memory.unwrap_or_else(|| (sys::memory_limit() / DEFAULT_SHARE).max(Budget::MIN))
    }

    /// Makes this the process's budget. A folder that was named is tried at once.
    pub(crate) fn apply(&self, output: Option<&Path>) -> Result<(), budget::Error> {
        self.apply_up_to(u64::MAX, output)
    }

    pub(crate) fn apply_up_to(
        &self,
        most: u64,
        output: Option<&Path>,
    ) -> Result<(), budget::Error> {
        let beside_output = || {
            let file = output.filter(|path| path.is_file() || !path.exists())?;
            let file = file.canonicalize().or_else(|_| std::path::absolute(file)).ok()?;
            file.parent().map(PathBuf::from)
        };
        let folder = (self.spill_dir.clone().or_else(beside_output))
            .or_else(|| env::var_os("TMPDIR").filter(|it| !it.is_empty()).map(PathBuf::from))
            .unwrap_or_else(|| DEFAULT_FOLDER.into());
        sys::bound_idle_heap();
        Budget::of_process().set(self.limit().min(most), &folder);
        self.spill_dir.iter().try_for_each(|_| Budget::of_process().check_folder())
    }
}

/// All the work of this command.
pub(crate) fn build() -> &'static Build {
    static BUILD: LazyLock<Build> = LazyLock::new(|| Build::new(Budget::of_process()));
    &BUILD
}

/// Shows the phase of [`build`] on a terminal, until the result is dropped.
pub(crate) fn show_progress() -> ProgressBar {
    load::phases(|| build().progress())
}

/// From now on, SIGINT and SIGTERM delete a half-written output before they end the process.
pub(crate) fn clean_up_on_signal() -> io::Result<()> {
    static ONCE: Once = Once::new();
    let mut result = Ok(());
    ONCE.call_once(|| {
        result = Signals::new([SIGINT, SIGTERM].iter().filter(|&&it| !sys::is_ignored(it)))
            .and_then(|mut signals| {
                let wait = move || {
                    for signal in signals.forever() {
                        let _no_more_files = load::remove_unfinished_files();
                        _ = signal_hook::low_level::emulate_default_handler(signal);
                    }
                };
                thread::Builder::new().spawn(wait).map(drop)
            });
    });
    result
}
