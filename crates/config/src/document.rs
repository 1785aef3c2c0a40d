//! Reads the main file and those that it includes, each table as it is written.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use diagnostic::Diagnostic;
use rayon::prelude::*;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use wire::ZoneName;

use crate::SYSTEM_CONTROL_SOCKET;
use crate::access::AccessValue;
use crate::api::{Alias, Api};
use crate::bounded_read::read_bytes;
use crate::dnstap::Dnstap;
use crate::location::{ConfigFile, Location};
use crate::redact::find_misplaced_secret;
use crate::secrets::KeyTable;
use crate::server::{Hsm, Log, Quic, Rrl, Server, Tls, Xdp};
use crate::signing::DnssecTable;
use crate::token::TokenTable;
use crate::view::ViewTable;
use crate::zone::ZoneTable;

/// Room for millions of `[[zone]]` tables, and an end to reading `/dev/zero`.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// Real configs nest two or three deep.
const MAX_INCLUDE_DEPTH: usize = 16;
/// The TOML parser's tree takes some thirty times the size of its text. So a long file is parsed
/// in parts of this size, which stay in the cache and spread over the cores.
const PART_BYTES: usize = 16 << 10;

pub(crate) struct Document {
    pub(crate) file: ConfigFile,
    pub(crate) parts: Vec<Part>,
}

/// A run of whole tables in a file. Spans in it count from `start`.
pub(crate) struct Part {
    pub(crate) start: usize,
    pub(crate) tables: Tables,
    /// The distinct `[[zone]]` tables without their names, and where each first stands.
    pub(crate) zone_tables: Vec<(usize, ZoneTable)>,
    pub(crate) zones: Vec<ZoneEntry>,
}

pub(crate) struct ZoneEntry {
    pub(crate) name: ZoneName,
    pub(crate) offset: usize,
    /// An index into [`Part::zone_tables`].
    pub(crate) table: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tables {
    include: Vec<Spanned<String>>,
    pub(crate) server: Option<Spanned<Server>>,
    pub(crate) log: Option<Spanned<Log>>,
    pub(crate) tls: Option<Spanned<Tls>>,
    pub(crate) quic: Option<Spanned<Quic>>,
    pub(crate) dnstap: Option<Spanned<Dnstap>>,
    pub(crate) xdp: Option<Spanned<Xdp>>,
    pub(crate) rrl: Option<Spanned<Rrl>>,
    pub(crate) api: Option<Spanned<Api>>,
    pub(crate) alias: Option<Spanned<Alias>>,
    pub(crate) acl: BTreeMap<Spanned<String>, AccessValue>,
    pub(crate) token: BTreeMap<Spanned<String>, TokenTable>,
    pub(crate) hsm: BTreeMap<Spanned<String>, Hsm>,
    pub(crate) key: BTreeMap<Spanned<String>, KeyTable>,
    pub(crate) policy: BTreeMap<Spanned<String>, DnssecTable>,
    pub(crate) pattern: BTreeMap<Spanned<String>, ZoneTable>,
    pub(crate) view: Vec<Spanned<ViewTable>>,
    pub(crate) source: Vec<Spanned<ZoneTable>>,
    zone: Vec<Spanned<ZoneTable>>,
}

/// The few keys that lead to the control socket.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SocketKeys {
    include: Vec<Spanned<String>>,
    server: Option<SocketKey>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", expecting = "a table")]
struct SocketKey {
    control_socket: Option<PathBuf>,
}

pub(crate) fn read(path: &Path) -> Result<Vec<Document>, Diagnostic> {
    from_text(path, read_text(path, None)?)
}

pub(crate) fn from_text(path: &Path, text: String) -> Result<Vec<Document>, Diagnostic> {
    let mut documents = Vec::new();
    parse_file(ConfigFile::new(path, text), &mut Includes::default(), &mut documents)?;
    Ok(documents)
}

/// Gives nothing if no file has a `[server]` table. It reads no further than that table.
pub(crate) fn find_control_socket(path: &Path) -> Result<Option<PathBuf>, Diagnostic> {
    control_socket_in(&ConfigFile::new(path, read_text(path, None)?), &mut Includes::default())
}

fn control_socket_in(
    file: &ConfigFile,
    includes: &mut Includes,
) -> Result<Option<PathBuf>, Diagnostic> {
    let mut patterns = Vec::new();
    for range in split(&file.text) {
        let SocketKeys { include, server } = parse_toml(file, range)?;
        if let Some(SocketKey { control_socket }) = server {
            let socket = control_socket.unwrap_or_else(|| SYSTEM_CONTROL_SOCKET.into());
            return Ok(Some(file.folder.join(socket)));
        }
        patterns.extend(include);
    }
    includes.follow(file, &patterns, |file, includes| control_socket_in(&file, includes))
}

fn parse_file(
    file: ConfigFile,
    includes: &mut Includes,
    documents: &mut Vec<Document>,
) -> Result<(), Diagnostic> {
    let parts: Vec<_> = split(&file.text).into_par_iter().map(|at| parse(&file, at)).collect();
    let parts = parts.into_iter().collect::<Result<Vec<_>, _>>()?;
    let position = documents.len();
    includes.follow(&file, &parts[0].tables.include, |file, includes| {
        parse_file(file, includes, documents).map(|()| None::<()>)
    })?;
    documents.insert(position, Document { file, parts });
    Ok(())
}

#[derive(Default)]
struct Includes {
    /// The canonical paths of the files that have been included, or that include others.
    seen: HashSet<PathBuf>,
    depth: usize,
}

impl Includes {
    /// Gives `visit` each file that `patterns` of `file` name, until it returns a value. A file that
    /// is reached again is passed over, so `include = ["*.toml"]` works.
    fn follow<T>(
        &mut self,
        file: &ConfigFile,
        patterns: &[Spanned<String>],
        mut visit: impl FnMut(ConfigFile, &mut Self) -> Result<Option<T>, Diagnostic>,
    ) -> Result<Option<T>, Diagnostic> {
        for pattern in patterns {
            let location = Location { file, offset: pattern.span().start };
            if self.depth == MAX_INCLUDE_DEPTH {
                return Err(location.error(&format!("includes nest over {MAX_INCLUDE_DEPTH} deep")));
            }
            self.mark_seen(&file.path);
            self.depth += 1;
            for path in matching_paths(pattern.get_ref(), location)? {
                if self.mark_seen(&path)
                    && let Some(value) =
                        visit(ConfigFile::new(&path, read_text(&path, Some(location))?), self)?
                {
                    return Ok(Some(value));
                }
            }
            self.depth -= 1;
        }
        Ok(None)
    }

    /// Returns whether the file is new.
    fn mark_seen(&mut self, path: &Path) -> bool {
        self.seen.insert(fs::canonicalize(path).unwrap_or_else(|_| path.into()))
    }
}

/// A pattern may match nothing; a plain name must exist.
fn matching_paths(pattern: &str, location: Location<'_>) -> Result<Vec<PathBuf>, Diagnostic> {
    if !pattern.contains(['*', '?', '[']) {
        return Ok(vec![location.file.folder.join(pattern)]);
    }
    let folder = glob::Pattern::escape(&location.file.folder.to_string_lossy());
    let paths = glob::glob(&Path::new(&folder).join(pattern).to_string_lossy());
    let paths = paths.map_err(|error| location.error(error.msg))?.collect::<Result<Vec<_>, _>>();
    let mut paths = paths.map_err(|error| location.error(&error.to_string()))?;
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        !name.starts_with(b".") && !name.ends_with(b"~")
    });
    Ok(paths)
}

fn read_text(path: &Path, included_at: Option<Location<'_>>) -> Result<String, Diagnostic> {
    let bytes = read_bytes(path, MAX_FILE_BYTES).map_err(|error| {
        let message = format!("cannot read {}: {error}", path.display());
        included_at.map_or_else(|| Diagnostic::error(&message, ""), |at| at.error(&message))
    })?;
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count() as u32;
        let diagnostic = Diagnostic::error("the file's encoding is not UTF-8", "save it as UTF-8");
        diagnostic.in_file(path).on_line(line, None)
    })
}

/// Cuts before `[[zone]]` headers. Only inside a string of several lines could that be wrong.
fn split(text: &str) -> Vec<Range<usize>> {
    let can_cut = !text.contains("\"\"\"") && !text.contains("'''");
    let mut parts = Vec::new();
    let mut start = 0;
    loop {
        let from = text.ceil_char_boundary((start + PART_BYTES).min(text.len()));
        let cut = can_cut.then(|| text[from..].find("\n[[zone]]")).flatten();
        let end = cut.map_or(text.len(), |at| from + at + 1);
        parts.push(start..end);
        if end == text.len() {
            return parts;
        }
        start = end;
    }
}

fn parse(file: &ConfigFile, range: Range<usize>) -> Result<Part, Diagnostic> {
    let start = range.start;
    if let Some(at) = find_misplaced_secret(&file.text[range.clone()]) {
        return Err(Location { file, offset: start + at }.error_without_values(
            "this value looks like a secret, and the key takes none; a TSIG secret goes in \
             `secret` under [key.NAME], and a PIN or a private key in a file of its own",
        ));
    }
    let mut tables: Tables = parse_toml(file, range)?;
    let (mut zone_tables, mut zones) = (Vec::new(), Vec::new());
    let mut indexes = HashMap::new();
    for table in std::mem::take(&mut tables.zone) {
        let offset = start + table.span().start;
        let mut table = table.into_inner();
        let missing = || Location { file, offset }.error("a [[zone]] needs a `name`");
        let name = table.name.take().ok_or_else(missing)?;
        if let Some(template) = &mut table.file {
            template.replace_zone_name(&name);
        }
        let name =
            ZoneName::new(name, table.view.as_ref().and_then(|it| it.as_slice().first().cloned()));
        let table = *indexes.entry(table).or_insert_with_key(|table| {
            zone_tables.push((offset, with_resolved_paths(table.clone(), &file.folder)));
            zone_tables.len() - 1
        });
        zones.push(ZoneEntry { name, offset, table });
    }
    Ok(Part { start, tables, zone_tables, zones })
}

fn parse_toml<T: DeserializeOwned>(
    file: &ConfigFile,
    range: Range<usize>,
) -> Result<T, Diagnostic> {
    toml::from_str(&file.text[range.clone()]).map_err(|error| {
        let offset = range.start + error.span().map_or(0, |span| span.start);
        Location { file, offset }.toml_error(error.message())
    })
}

pub(crate) fn with_resolved_paths(mut table: ZoneTable, folder: &Arc<Path>) -> ZoneTable {
    table.resolve_paths(folder);
    table
}
