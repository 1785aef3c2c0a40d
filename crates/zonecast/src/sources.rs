//! The zone files, folders and images that a command reads, from its arguments or a config.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use budget::{Budget, Phase, Step};
use config::{Config, SourceOrigin, ZoneSettings};
use diagnostic::Diagnostic;
use load::{
    Content, FileZones, Input, InputKind, LoadedZone, Options, Origin, PrivateFiles, ZoneList,
};
use wire::{Name, NameBuf, Serial, ZoneName};
use zone::ZoneRead;

use crate::long_work::{self, BudgetArgs};
use crate::output_file::file_id;
use crate::report::{Report, count};

/// The flags of every command that reads zone text.
#[derive(Clone, clap::Args)]
pub(crate) struct ReadArgs {
    /// The zone's name [default: the SOA's owner, or else the file's name]
    #[arg(long, value_name = "NAME")]
    pub(crate) origin: Option<NameBuf>,
    /// Where relative $INCLUDE paths start [default: at the including file]
    #[arg(long, value_name = "DIR")]
    pub(crate) include_base: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) budget: BudgetArgs,
}

impl ReadArgs {
    pub(crate) fn to_sources<'a>(&'a self, sources: &[PathBuf]) -> Sources<'a> {
        let options = Options {
            origin: self.origin.as_deref().map_or(Origin::Soa, Origin::Given),
            include_base: self.include_base.as_deref(),
            ..Options::default()
        };
        let source = |path: &PathBuf| Source {
            path: path.clone(),
            kind: InputKind::SingleFile,
            options,
            settings: None,
        };
        Sources { sources: sources.iter().map(source).collect(), ..Sources::default() }
    }

    /// The zones of `sources` in canonical order, or a failure if any is bad or there is none.
    pub(crate) fn zones(
        &self,
        sources: &[PathBuf],
        report: &mut Report,
    ) -> anyhow::Result<Vec<Content>> {
        self.budget.apply(None)?;
        Ok(self.zones_and_files(sources, report)?.0)
    }

    pub(crate) fn zones_and_files(
        &self,
        sources: &[PathBuf],
        report: &mut Report,
    ) -> anyhow::Result<(Vec<Content>, FilesRead)> {
        // A parsed zone takes several times the memory of its image.
        let read = |input: &Input<'_>| match (input.kind, sources) {
            (InputKind::SingleFile, [_]) => input.read(Ok),
            _ => {
                input.read(|content| content.into_image(long_work::build()).map(Content::Compiled))
            }
        };
        let mut zones = ZoneList::new(Budget::of_process());
        let files = self.to_sources(sources).read(report, read, |_, found| zones.push(found.value));
        report.stop_on_errors()?;
        Ok((zones.into_sorted()?, files))
    }
}

/// Picks the zone called `name` from those of `source`.
pub(crate) fn choose(
    zones: Vec<Content>,
    name: &Name,
    source: &Path,
) -> Result<Content, Diagnostic> {
    zones.into_iter().find(|zone| zone.apex() == name).ok_or_else(|| {
        let advice = "`zonecast check` lists the zones of a source";
        Diagnostic::error(format!("there is no zone `{name}` here"), advice).in_file(source)
    })
}

/// What became of the files of some sources.
#[derive(Default)]
pub(crate) struct FilesRead {
    /// Zone files and images.
    pub(crate) with_zones: Vec<PathBuf>,
    pub(crate) includes: Vec<PathBuf>,
    /// Files in folders that were skipped, since they have no SOA.
    pub(crate) skipped: Vec<PathBuf>,
    pub(crate) folders_without_zones: Vec<PathBuf>,
}

impl FilesRead {
    pub(crate) fn included_ids(&self) -> HashSet<(u64, u64)> {
        self.includes.iter().filter_map(|path| file_id(path)).collect()
    }
}

#[derive(Default)]
pub(crate) struct Sources<'a> {
    sources: Vec<Source<'a>>,
    /// The names of the `[[zone]]`s that are in no view of their own.
    configured: HashSet<&'a Name>,
    /// The files of the `[[zone]]`s, if a source may hold the same zones.
    files: HashMap<&'a Name, PathBuf>,
    without_file: Vec<&'a config::Zone>,
    private_files: PrivateFiles,
}

struct Source<'a> {
    path: PathBuf,
    kind: InputKind,
    options: Options<'a>,
    settings: Option<&'a ZoneSettings>,
}

impl<'a> Sources<'a> {
    /// What a daemon with this config would read.
    pub(crate) fn of_config(config: &'a Config, include_base: Option<&'a Path>) -> Self {
        let source = |path, kind, origin, settings: &'a ZoneSettings, confined: bool| {
            let options = Options {
                origin,
                include_base: include_base.or(settings.include_base.as_deref()),
                include_dirs: confined.then_some(&*settings.include_dirs),
                max_size: settings.max_zone_size,
                ..Options::default()
            };
            Source { path, kind, options, settings: Some(settings) }
        };
        let (mut sources, mut without_file) = (Vec::new(), Vec::new());
        let mut files = HashMap::new();
        for zone in &config.zones {
            let file = zone.settings.file.as_ref().map(|file| file.path(&zone.name));
            if !config.sources.is_empty() && zone.name.view().is_none() {
                files.extend(file.clone().map(|file| (&*zone.name, file)));
            }
            // A secondary's file appears only after its first transfer.
            if let Some(path) = file.filter(|path| !zone.settings.is_secondary() || path.exists()) {
                let origin = Origin::Given(&zone.name);
                sources.push(source(path, InputKind::Configured, origin, &zone.settings, false));
            } else {
                without_file.push(zone);
            }
        }
        for given in &config.sources {
            let is_folder = given.path.is_dir();
            let origin = match &given.origin {
                SourceOrigin::Given(name) => Origin::Given(name),
                SourceOrigin::FileName if is_folder => Origin::FileName,
                SourceOrigin::FileName | SourceOrigin::Soa => Origin::Soa,
            };
            let (path, confined) = (given.path.clone(), given.confined && is_folder);
            sources.push(source(path, InputKind::SingleFile, origin, &given.settings, confined));
        }
        let names = config.zones.iter().map(|zone| &zone.name);
        let configured = names.filter(|name| name.view().is_none()).map(ZoneName::name).collect();
        Self { sources, configured, files, without_file, private_files: config.private_files() }
    }

    /// Has the costly warnings looked for too, with signatures judged at `now`.
    pub(crate) fn thorough(mut self, now: Serial) -> Self {
        self.sources.iter_mut().for_each(|source| source.options.thorough = Some(now));
        self
    }

    /// What the config, if there is one, says of the zones in `input`.
    pub(crate) fn settings(&self, input: &Input<'_>) -> Option<&'a ZoneSettings> {
        self.sources[input.source as usize].settings
    }

    /// The name under which a daemon would know the zone `apex` of `input`.
    pub(crate) fn zone_name(&self, input: &Input<'_>, apex: NameBuf) -> ZoneName {
        ZoneName::new(apex, self.settings(input).and_then(|it| it.only_in.first().cloned()))
    }

    /// How the files of the source with this number are read.
    pub(crate) fn options(&self, source: u32) -> Options<'a> {
        self.sources[source as usize].options
    }

    /// A warning about the `[[zone]]`s that have no file to read, if there are any.
    pub(crate) fn warn_of_zones_without_file(&self) -> Option<Diagnostic> {
        let unread = Some(self.without_file.len()).filter(|&unread| unread > 0)?;
        let message = format!("not counted, for want of a file: {}", count(unread, "zone"));
        Some(Diagnostic::warning(message, "give a secondary a `file`, such as `dig axfr` prints"))
    }

    /// The `[[zone]]`s that have no file to read.
    pub(crate) fn without_file(&self) -> &[&'a config::Zone] {
        &self.without_file
    }

    /// Has `read` work on every file, reports what is wrong, and hands each good zone to `keep`.
    pub(crate) fn read<T: Send>(
        &self,
        report: &mut Report,
        read: impl Fn(&Input<'_>) -> FileZones<T> + Sync,
        mut keep: impl FnMut(&Input<'_>, LoadedZone<T>),
    ) -> FilesRead {
        let (bar, build) = (long_work::show_progress(), long_work::build());
        let reading = OnceLock::<Step<'_>>::new();
        let advance = |bytes| reading.get().into_iter().for_each(|step| step.advance(bytes));
        let watched = |source: &Source<'a>| Options {
            progress: (!bar.is_hidden()).then_some(&advance as &(dyn Fn(u64) + Sync)),
            build: Some(build),
            ..source.options
        };
        let options = Vec::from_iter(self.sources.iter().map(watched));
        let mut files = FilesRead::default();
        let inputs = self.list(&options, report);
        // A pipe has no size.
        let total = Some(inputs.iter().map(|input| input.size).sum()).filter(|&total| total > 0);
        reading.get_or_init(|| build.step(Phase::Reading, total));
        let read = |input: &Input<'_>| self.unless_private(input, read(input));
        let (mut zones, mut emptied) = (0, Vec::new());
        let mut has_zones = vec![false; self.sources.len()];
        load::read_all(&inputs, &self.configured, read, |input, loaded| {
            let overridden = loaded.zones.is_empty().then(|| self.overriding_zone(input)).flatten();
            let is_ignored = || overridden.is_some();
            if let Some(apex) = &overridden
                && let Some(warning) = load::warn_if_overridden(
                    &input.path,
                    apex,
                    self.files.get(&**apex).map(|it| &**it),
                )
            {
                bar.suspend(|| report.add(warning.into()));
            }
            has_zones[input.source as usize] |= !loaded.is_skipped;
            if !loaded.zones.is_empty() {
                files.with_zones.push(input.path.to_path_buf());
            } else if loaded.is_skipped && !is_ignored() {
                match load::emptied_zone_file(&input.path) {
                    Some(error) => return emptied.push((input.path.clone(), error)),
                    None => files.skipped.push(input.path.to_path_buf()),
                }
            }
            if !loaded.diagnostics.is_empty() && !is_ignored() {
                bar.suspend(|| report.add(loaded.diagnostics));
            }
            zones += loaded.zones.len();
            files.includes.extend(loaded.includes);
            loaded.zones.into_iter().for_each(|found| keep(input, found));
        });
        drop(bar);
        let without_zones = self.sources.iter().zip(has_zones).filter(|(_, has_zones)| !has_zones);
        files.folders_without_zones =
            without_zones.map(|(source, _)| source.path.clone()).collect();
        let included = LazyCell::new(|| files.included_ids());
        for (path, error) in emptied {
            let is_included = file_id(&path).is_some_and(|id| included.contains(&id));
            report.add(if is_included { Diagnostic::skipped(&path) } else { error }.into());
        }
        drop(included);
        // A daemon may well start without zones, but a command was surely meant to find some.
        let found_nothing = zones == 0 && !report.diagnostics().has_errors();
        if let Some(source) = self.sources.first().filter(|s| found_nothing && s.settings.is_none())
        {
            let advice = "a source is a zone file, a folder of zone files, or a .zdb image";
            report.add(Diagnostic::error("no zone was found", advice).in_file(&source.path).into());
        }
        files
    }

    fn list<'b>(&self, options: &'b [Options<'b>], report: &mut Report) -> Vec<Input<'b>> {
        let mut inputs = Vec::new();
        for ((index, source), options) in (0..).zip(&self.sources).zip(options) {
            match Input::list(&source.path, source.kind, options, index) {
                Ok(listed) if inputs.is_empty() => inputs = listed,
                Ok(listed) => inputs.extend(listed),
                Err(diagnostic) => report.add(diagnostic.into()),
            }
        }
        inputs
    }

    fn unless_private<T>(&self, input: &Input<'_>, loaded: FileZones<T>) -> FileZones<T> {
        let found = loaded.zones.first().filter(|_| input.kind != InputKind::Configured);
        let refusal =
            found.and_then(|it| self.private_files.refusal(&input.path, input.inode, &it.apex));
        refusal.map_or(loaded, FileZones::from)
    }

    /// A `[[zone]]` beats a folder's file of its name, whatever is wrong with that file.
    fn overriding_zone(&self, input: &Input<'_>) -> Option<NameBuf> {
        (input.kind == InputKind::InFolder && !self.configured.is_empty())
            .then(|| load::name_of_file(&input.path))?
            .filter(|name| self.configured.contains(&**name))
    }
}
