//! Finds the programs of `verify-command` and `ds-command` as the daemon would, and runs none.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use config::Config;
use diagnostic::Diagnostic;
use rustix::fs::{Access, access};

pub(super) fn faults(config: &Config) -> Vec<Diagnostic> {
    let settings = (config.patterns.values())
        .chain(config.sources.iter().map(|source| &source.settings))
        .chain(config.zones.iter().map(|zone| &zone.settings));
    let mut programs = BTreeSet::new();
    for settings in settings {
        let ds_command = settings.dnssec.as_ref().and_then(|table| table.ds_command.as_ref());
        programs.extend(ds_command.map(|it| ("ds-command", &it.program)));
        programs.extend(settings.verify_command.as_ref().map(|it| ("verify-command", &it.program)));
    }
    let faults = programs.into_iter().filter_map(|(key, program)| {
        let (problem, advice) = find(program).err()?;
        let message = format!("`{key}` cannot run {}: {problem}", program.display());
        let error = Diagnostic::error(message, advice);
        Some(config.path.iter().fold(error, |error, path| error.in_file(path)))
    });
    faults.collect()
}

/// Gives what is wrong, and what to do.
fn find(program: &Path) -> Result<(), (String, &'static str)> {
    if program.is_absolute() {
        return ensure_executable(program);
    }
    let folders = env::var_os("PATH").unwrap_or_default();
    let is_found =
        env::split_paths(&folders).any(|it| ensure_executable(&it.join(program)).is_ok());
    let advice = "install it, or give its whole path; each argument is a string of its own";
    is_found.then_some(()).ok_or_else(|| ("no such program is in PATH".into(), advice))
}

fn ensure_executable(path: &Path) -> Result<(), (String, &'static str)> {
    let advice = "install it, or correct the path; each argument is a string of its own";
    match fs::metadata(path).map_err(|error| (error.to_string(), advice))?.is_file() {
        true => access(path, Access::EXEC_OK).map_err(|_| {
            ("it is not executable".into(), "let the daemon's user run it, as with `chmod +x`")
        }),
        false => Err(("it is not a file".into(), advice)),
    }
}
