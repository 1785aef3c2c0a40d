//! Copies zones, keys and settings from PowerDNS's API to ours. It only reads from the source.

mod client;
mod copy_zone;
mod json;
mod metadata;
mod new_zone;
mod server_settings;
mod tsig_keys;

use std::collections::{BTreeMap, HashSet};

use diagnostic::{Diagnostic, Diagnostics};
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;

pub use self::client::Client;
use self::copy_zone::ZoneCopier;
use self::json::{Kind, ListedZone, TsigKey, normal_name};
use self::server_settings::ServerSettings;

/// Of one zone. The others are counted.
const MAX_SHOWN: usize = 100;

#[derive(Serialize)]
pub struct Copied {
    pub tsig_keys: Vec<Outcome>,
    pub zones: Vec<Outcome>,
    #[serde(skip)]
    pub diagnostics: Diagnostics,
}

#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    pub state: State,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Created,
    /// The target had it already, and it was left alone.
    Exists,
    /// A member of a consumer, which creates it.
    InCatalog,
    Failed,
}

/// The diagnostics of one zone or key.
struct Notes {
    subject: String,
    diagnostics: Diagnostics,
}

/// Copies the zones in `only`, or else all, `jobs` at a time. After an `Err`, nothing has changed.
pub fn copy(
    from: &Client,
    to: &Client,
    only: &[String],
    jobs: usize,
) -> Result<Copied, Diagnostic> {
    let unreadable = |flag: &'static str| {
        move |cause| Diagnostic::error(cause, format!("check {flag} and its key"))
    };
    let (source_error, target_error) = (unreadable("--from"), unreadable("--to"));
    if to.get::<Value>("").map_err(target_error)?.get("zonecast_version").is_none() {
        let what = format!("{} is not a zonecast", to.url());
        return Err(Diagnostic::error(what, "give PowerDNS as --from, and zonecast as --to"));
    }
    let server = ServerSettings::read(from).map_err(source_error)?;
    let zones: Vec<ListedZone> = from.get("/zones?dnssec=false").map_err(source_error)?;
    let target_zones: Vec<ListedZone> = to.get("/zones").map_err(target_error)?;
    let target_keys: Vec<TsigKey> = to.get("/tsigkeys").map_err(target_error)?;
    let source_zones = BTreeMap::from_iter(zones.iter().map(|it| (normal_name(&it.name), it.kind)));
    let zones = select(zones, only, &source_zones)?;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs).build();
    let pool = pool.map_err(|error| Diagnostic::error(error.to_string(), "give fewer --jobs"))?;
    let keys = pool.install(|| tsig_keys::read_all(from)).map_err(source_error)?;

    let mut diagnostics = Diagnostics::default();
    for client in [from, to].into_iter().filter(|it| it.is_exposed()) {
        let what = format!(
            "private keys and the API key have travelled in the clear to or from {}",
            client.url()
        );
        diagnostics.push(Diagnostic::warning(
            what,
            "use HTTPS or a tunnel on a network that you do not trust",
        ));
    }
    server.warnings().into_iter().for_each(|it| diagnostics.push(it));
    let mut gather = |results: Vec<(Outcome, Diagnostics)>| {
        Vec::from_iter(results.into_iter().map(|(outcome, notes)| {
            diagnostics.append(notes);
            outcome
        }))
    };
    let progress = load::progress("copying", (keys.len() + zones.len()) as u64);
    let attempt = |what, name: &str, work: &dyn Fn(&mut Notes) -> Result<State, String>| {
        let mut notes = Notes::new(what, name);
        let state = work(&mut notes).unwrap_or_else(|cause| {
            notes.fail(cause, "mend that, and run the command again");
            State::Failed
        });
        progress.inc(1);
        (Outcome { name: normal_name(name), state }, notes.diagnostics)
    };

    let present = HashSet::<_>::from_iter(target_keys.iter().map(|it| normal_name(&it.name)));
    let copy_key = |key: &TsigKey| {
        let exists = present.contains(&normal_name(&key.name));
        attempt("TSIG key", &key.name, &|notes| tsig_keys::copy(key, to, exists, notes))
    };
    let tsig_keys = gather(pool.install(|| keys.par_iter().map(copy_key).collect()));
    let shared_keys = tsig_keys.iter().filter(|it| it.state != State::Failed);
    let copier = ZoneCopier {
        from,
        to,
        server: &server,
        tsig_keys: shared_keys.map(|it| it.name.clone()).collect(),
        source_zones,
        target_zones: target_zones.iter().map(|it| normal_name(&it.name)).collect(),
    };
    let copy_zone =
        |zone: &ListedZone| attempt("zone", &zone.name, &|notes| copier.copy(zone, notes));
    let mut outcomes = Vec::new();
    for of_kind in zones.chunk_by(|a, b| a.kind == b.kind) {
        outcomes.extend(gather(pool.install(|| of_kind.par_iter().map(copy_zone).collect())));
    }
    Ok(Copied { tsig_keys, zones: outcomes, diagnostics })
}

/// The named zones and their catalogs, in the order of copying.
fn select(
    mut zones: Vec<ListedZone>,
    only: &[String],
    all: &BTreeMap<String, Kind>,
) -> Result<Vec<ListedZone>, Diagnostic> {
    if let Some(name) = only.iter().find(|it| !all.contains_key(&normal_name(it))) {
        return Err(Diagnostic::error(format!("the source has no zone `{name}`"), "check --zone"));
    }
    let mut wanted = HashSet::<_>::from_iter(only.iter().map(|it| normal_name(it)));
    let members =
        zones.iter().filter(|it| !it.catalog.is_empty() && wanted.contains(&normal_name(&it.name)));
    wanted.extend(Vec::from_iter(members.map(|it| normal_name(&it.catalog))));
    zones.retain(|it| only.is_empty() || wanted.contains(&normal_name(&it.name)));
    zones.sort_by(|a, b| (a.kind, &a.name).cmp(&(b.kind, &b.name)));
    Ok(zones)
}

impl Notes {
    fn new(what: &str, name: &str) -> Self {
        Self {
            subject: format!("the {what} `{}`", normal_name(name)),
            diagnostics: Diagnostics::default(),
        }
    }

    fn warn(&mut self, what: impl AsRef<str>, advice: impl Into<String>) {
        self.add(Diagnostic::warning(format!("{}: {}", self.subject, what.as_ref()), advice));
    }

    fn fail(&mut self, what: impl AsRef<str>, advice: impl Into<String>) {
        self.add(Diagnostic::error(
            format!("{} is not copied: {}", self.subject, what.as_ref()),
            advice,
        ));
    }

    fn has_failed(&self) -> bool {
        self.diagnostics.has_errors()
    }

    fn add(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic);
        self.diagnostics.shown.truncate(MAX_SHOWN);
    }
}
