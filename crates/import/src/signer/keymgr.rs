//! Knot's `keymgr ZONE list`, in its plain, extended and JSON forms.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use data_encoding::HEXLOWER_PERMISSIVE;
use diagnostic::Diagnostic;
use dnssec::{Algorithm, Role, Time};
use serde_json::{Map, Value};
use tempfile::TempDir;
use wire::{Name, NameBuf, Serial};

use super::read_text;

/// keymgr lists a zone in milliseconds.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const ADVICE: &str = "save the output of `keymgr -e ZONE list`, and give it with --listing";

/// A timer that is not set is absent.
pub(super) struct ListedKey {
    /// The name of its PEM file, and in hexadecimal its `CKA_ID`.
    pub(super) id: String,
    pub(super) tag: u16,
    pub(super) algorithm: Algorithm,
    pub(super) role: Role,
    pub(super) is_public_only: bool,
    pub(super) created: Option<Time>,
    pub(super) pre_active: Option<Time>,
    pub(super) publish: Option<Time>,
    pub(super) ready: Option<Time>,
    pub(super) active: Option<Time>,
    pub(super) retire_active: Option<Time>,
    pub(super) retire: Option<Time>,
    pub(super) post_active: Option<Time>,
    pub(super) revoke: Option<Time>,
    pub(super) remove: Option<Time>,
}

type Fields = HashMap<String, String>;

/// A copy of the KASP database, since keymgr opens the one that it is given for writing.
pub(super) struct Keymgr(TempDir);

impl Keymgr {
    pub(super) fn on_copy_of(database: &Path) -> Result<Self, Diagnostic> {
        let file = database.join("data.mdb");
        let copy = || -> io::Result<_> {
            let folder = TempDir::new()?;
            fs::copy(&file, folder.path().join("data.mdb"))?;
            Ok(Self(folder))
        };
        let advice = "give Knot's kasp-db folder, which is `keys` in its storage by default";
        copy()
            .map_err(|it| Diagnostic::error(format!("cannot copy it: {it}"), advice).in_file(&file))
    }

    pub(super) fn list(&self, zone: &Name) -> Result<String, Diagnostic> {
        self.run(zone, "list")
    }

    /// Knot notes the serial of its signed version here if the unsigned one has another.
    pub(super) fn local_serial(&self, zone: &Name) -> Option<Serial> {
        let output = self.run(zone, "local-serial").ok()?;
        output.split_whitespace().last()?.parse().ok().map(Serial)
    }

    fn run(&self, zone: &Name, verb: &str) -> Result<String, Diagnostic> {
        let [output, errors] = ["output", "errors"].map(|name| self.0.path().join(name));
        let run = || {
            let mut command = Command::new("keymgr");
            command.arg("-D").arg(self.0.path()).args(["-e", "--", &zone.to_string(), verb]);
            command.stdin(Stdio::null()).stdout(File::create(&output)?);
            let (mut child, start) =
                (command.stderr(File::create(&errors)?).spawn()?, Instant::now());
            while start.elapsed() < TIME_LIMIT {
                match child.try_wait()? {
                    Some(status) => return Ok(status),
                    None => sleep(Duration::from_millis(5)),
                }
            }
            child.kill().and_then(|()| child.wait())?;
            Err(io::Error::other("it has not ended within a minute"))
        };
        let problem = match run() {
            Ok(status) if status.success() => return read_text(&output),
            Ok(status) => format!("{status}: {}", read_text(&errors)?.trim()),
            Err(error) if error.kind() == ErrorKind::NotFound => "it is not on PATH".into(),
            Err(error) => error.to_string(),
        };
        Err(Diagnostic::error(format!("cannot run Knot's keymgr: {problem}"), ADVICE))
    }
}

pub(super) fn parse(listing: &str, zone: &Name) -> Result<Vec<ListedKey>, Diagnostic> {
    let failed = |what: String| Diagnostic::error(what, ADVICE);
    let rows: Vec<Fields> = match listing.trim_start().starts_with('[') {
        true => {
            let rows = serde_json::from_str::<Vec<Map<_, _>>>(listing);
            let rows =
                rows.map_err(|it| failed(format!("the listing is not keymgr's JSON: {it}")))?;
            rows.into_iter().map(fields_of_json).collect()
        }
        false => {
            let lines = listing.lines().filter(|it| !it.trim().is_empty());
            let rows = Vec::from_iter(lines.map(fields_of_line));
            // The extended form has every timer, and `remove` comes last.
            let is_cut = |row: &Fields| row.contains_key("ksk") && !row.contains_key("remove");
            if let Some(at) = rows.iter().position(is_cut) {
                return Err(failed(format!("key number {} of the listing is cut short", at + 1)));
            }
            rows
        }
    };
    let read = |(fields, number): (&Fields, usize)| {
        ListedKey::read(fields, zone)
            .map_err(|problem| failed(format!("key number {number} of the listing {problem}")))
    };
    rows.iter().zip(1..).map(read).collect()
}

fn fields_of_json(row: Map<String, Value>) -> Fields {
    let text = |value| match value {
        Value::String(text) => text,
        Value::Bool(is_set) => if is_set { "yes" } else { "no" }.into(),
        other => other.to_string(),
    };
    row.into_iter().map(|(name, value)| (name, text(value))).collect()
}

/// The plain form starts `ID TAG KSK RSASHA256/2048`, and the extended one names all but the id.
fn fields_of_line(line: &str) -> Fields {
    let (mut fields, mut unnamed) = (Fields::new(), ["id", "tag", "role", "algorithm"].into_iter());
    for word in line.split_whitespace() {
        let field = match word.split_once('=') {
            _ if word == "public-only" => Some((word, "yes")),
            None => unnamed.next().map(|name| (name, word)),
            named => named,
        };
        fields.extend(field.map(|(name, value)| (name.into(), value.into())));
    }
    fields
}

impl ListedKey {
    fn read(fields: &Fields, zone: &Name) -> Result<Self, String> {
        let field = |name| fields.get(name).map(String::as_str);
        let bad = |name: &str| format!("has no valid `{name}`");
        let is_set = |name| field(name) == Some("yes");
        if field("zone").is_some_and(|it| it.parse::<NameBuf>().ok().as_deref() != Some(zone)) {
            return Err(format!("is of another zone than `{zone}`"));
        }
        let time = |name| match field(name) {
            None | Some("0") => Ok(None),
            Some(text) => {
                let seconds = text.parse::<u32>().map(i64::from);
                let iso = || text.parse::<jiff::Timestamp>().map(|time| time.as_second());
                let seconds = seconds.or_else(|_| iso()).map_err(|_| bad(name))?;
                Ok::<_, String>((seconds > 0).then_some(Time(seconds)))
            }
        };
        let is_hex =
            |id: &&str| !id.is_empty() && HEXLOWER_PERMISSIVE.decode(id.as_bytes()).is_ok();
        let algorithm = field("algorithm").and_then(|text| text.split('/').next());
        let algorithm = algorithm.map(|name| name.replace("RSASHA1_NSEC3_SHA1", "NSEC3RSASHA1"));
        Ok(Self {
            id: field("id").filter(is_hex).ok_or_else(|| bad("id"))?.into(),
            tag: field("tag").and_then(|it| it.parse().ok()).ok_or_else(|| bad("tag"))?,
            algorithm: algorithm
                .and_then(|it| Algorithm::named(&it))
                .ok_or_else(|| bad("algorithm"))?,
            role: match (is_set("ksk"), is_set("zsk")) {
                (true, true) => Role::Csk,
                (true, false) => Role::Ksk,
                (false, true) => Role::Zsk,
                _ => field("role").and_then(|it| it.parse().ok()).ok_or_else(|| bad("role"))?,
            },
            is_public_only: is_set("public-only"),
            created: time("created")?,
            pre_active: time("pre-active")?,
            publish: time("publish")?,
            ready: time("ready")?,
            active: time("active")?,
            retire_active: time("retire-active")?,
            retire: time("retire")?,
            post_active: time("post-active")?,
            revoke: time("revoke")?,
            remove: time("remove")?,
        })
    }
}
