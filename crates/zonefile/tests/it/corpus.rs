//! Other projects' zone files, judged by their own verdicts and by BIND's reading.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use testkit::{Scratch, shared};
use zone::{Findings, Zone};

use crate::zonefile::{self, Options, Origin};
use crate::{dump, name};

/// The sorted lines that BIND prints for a zone, with its policy checks off, or its complaints.
pub(crate) fn compile(scratch: &Scratch, origin: &str, file: &Path) -> Result<Vec<String>, String> {
    let mut command = scratch.command("named-compilezone");
    command
        .args(["-i", "none", "-k", "ignore", "-n", "ignore", "-m", "ignore", "-r", "ignore", "-o"]);
    command.arg(scratch.join("compiled")).arg("-w").arg(base(&scratch.join(file)));
    let output = command.arg(origin).arg(file).output().expect("named-compilezone is on PATH");
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into());
    }
    let text = scratch.read("compiled");
    let mut lines: Vec<String> =
        text.lines().filter(|line| !line.starts_with(';')).map(Into::into).collect();
    lines.sort();
    Ok(lines)
}

/// Where a file's includes start: BIND's tests name them from the folder above.
fn base(file: &Path) -> &Path {
    file.ancestors().skip(1).find(|folder| !folder.ends_with("bind-checkzone/zones")).unwrap()
}

struct Case {
    file: PathBuf,
    columns: HashMap<String, String>,
}

fn cases(folder: &str) -> Vec<Case> {
    let folder = shared("data").join(folder);
    let index = fs::read_to_string(folder.join("index.tsv")).unwrap();
    let mut rows = index.lines().map(|line| line.split('\t').map(String::from));
    let header = rows.next().unwrap();
    let case = |columns: HashMap<_, _>| Case { file: folder.join(&columns["file"]), columns };
    let cases: Vec<Case> = rows.map(|row| case(header.clone().zip(row).collect())).collect();
    assert!(!cases.is_empty());
    cases
}

impl Case {
    fn load(&self) -> Result<Zone, Findings> {
        let origin = name(&self.columns["origin"]);
        let include_base = Some(base(&self.file));
        let options =
            Options { origin: Origin::Binding(&origin), include_base, ..Options::default() };
        let parsed = zonefile::read(&self.file, &options);
        let zone = parsed.zone.map_err(|_| parsed.findings)?;
        let findings = zone::check::file(&zone, budget::Build::unwatched());
        if findings.has_errors() { Err(findings) } else { Ok(zone) }
    }

    /// Says how our records differ from BIND's, as BIND prints both.
    fn compare(&self, scratch: &Scratch) -> Result<(), String> {
        let zone = self.load().map_err(|findings| format!("{:?}", findings.kept()))?;
        let origin = &self.columns["origin"];
        let theirs = compile(scratch, origin, &self.file)?;
        let ours = compile(scratch, origin, &scratch.write("dump", dump(&zone)))?;
        let only = |these: &[String], those: &[String]| -> Vec<String> {
            these
                .iter()
                .filter(|line| those.binary_search(line).is_err())
                .take(5)
                .cloned()
                .collect()
        };
        match (only(&ours, &theirs), only(&theirs, &ours)) {
            (ours, theirs) if ours.is_empty() && theirs.is_empty() => Ok(()),
            difference => Err(format!("only ours, only BIND's: {difference:?}")),
        }
    }
}

#[track_caller]
fn judge(cases: &[Case], judge: impl Fn(&Case) -> Result<(), String>) {
    let fault = |case: &Case| Some(format!("{}: {}", case.columns["file"], judge(case).err()?));
    let faults: Vec<String> = cases.iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs the shared data and named-compilezone"]
fn real_zones_have_the_records_that_bind_reads() {
    let scratch = Scratch::new();
    judge(&cases("real"), |case| match &*case.columns["named_checkzone"] {
        "loads" => case.compare(&scratch),
        _ => Ok(()),
    });
}

#[test]
#[ignore = "needs the shared data and named-compilezone"]
fn files_of_other_parsers_get_the_agreed_verdict() {
    let scratch = Scratch::new();
    judge(&cases("syntax"), |case| {
        let (upstream, bind) =
            (&*case.columns["upstream_expects"], &case.columns["named_checkzone"]);
        match (upstream, bind == "loads", case.load()) {
            ("load" | "?", true, _) | (_, true, Ok(_)) => case.compare(&scratch),
            ("reject", false, Ok(_)) if BIND_POLICIES.iter().any(|rule| bind.contains(rule)) => {
                Ok(())
            }
            ("reject", false, Ok(_)) => Err(format!("it loads, but BIND {bind}")),
            ("reject", false, Err(findings)) if findings.kept()[0].place.line == 0 => {
                Err(format!("no line is named: {:?}", findings.kept()))
            }
            _ => Ok(()),
        }
    });
}

/// What BIND refuses although the zone is well formed and can be served.
const BIND_POLICIES: [&str; 2] = ["CDS/CDNSKEY consistency", "is below a DNAME"];

#[test]
#[ignore = "needs the shared data and named-compilezone"]
fn the_zones_of_the_rfcs_have_the_records_that_bind_reads() {
    let scratch = Scratch::new();
    judge(&cases("rfc"), |case| {
        let is_zone = case.file.extension().is_some_and(|extension| extension == "zone");
        let note = &case.columns["note"];
        if !is_zone || note.contains("failure") || note.contains("refused") {
            Ok(())
        } else if compile(&scratch, &case.columns["origin"], &case.file).is_ok() {
            case.compare(&scratch)
        } else {
            case.load().map(drop).map_err(|findings| format!("{:?}", findings.kept()))
        }
    });
}

#[test]
#[ignore = "needs the shared data"]
fn the_service_bindings_of_rfc_9460_match_their_wire_form_or_are_refused() {
    let text = |file: &str| fs::read_to_string(shared("data/rfc").join(file)).unwrap();
    let records = |file| zonefile::records("test-vectors", &text(file));
    assert_eq!(records("rfc9460-d-text.zone"), records("rfc9460-d-wire.zone"));

    let failures = shared("data/rfc/rfc9460-d-failures.zone");
    let zone = zonefile::read(&failures, &Options::default()).partial.unwrap();
    let is_binding = |line: &&str| line.contains("SVCB") || line.contains("HTTPS");
    assert_eq!(dump(&zone).lines().filter(is_binding).collect::<Vec<_>>(), [""; 0]);
}
