//! `zonecast compile`: zone text to an image.

mod losses;

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use budget::Budget;
use bytesize::ByteSize;
use config::{Config, ZoneSettings};
use diagnostic::{Diagnostic, Printable};
use dnssec::Time;
use image::{ImageWriter, ZoneImage};
use load::{Content, Input, ZoneList};
use serde::Serialize;
use zone_manager::with_generated_zonemd;

use self::losses::ShrinkLimits;
use super::check::{check_size, check_zonemd};
use crate::long_work::{build, show_progress};
use crate::output_file::{Kind, OutputFile};
use crate::report::{Report, count};
use crate::sources::{FilesRead, ReadArgs, Sources};
use crate::terminal::{Failure, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Zone files, folders of zone files, .zdb images, or - for standard input
    #[arg(required_unless_present = "config", value_name = "SOURCE")]
    sources: Vec<PathBuf>,
    /// Compile this config's zones, each under the rules of its [[zone]] or [[source]]
    #[arg(long, value_name = "FILE", conflicts_with_all = ["sources", "origin"])]
    config: Option<PathBuf>,
    /// Also compile catalogs and zones with allow-query, although an image has no access lists
    #[arg(long, requires = "config")]
    include_private: bool,
    /// The image to write. An old one is replaced only once the new one is whole
    #[arg(short, long, value_name = "OUT.zdb")]
    output: PathBuf,
    #[command(flatten)]
    read_args: ReadArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Compiled {
    output: String,
    zones: usize,
    records: u64,
    image_bytes: u64,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    // Only a .zdb is read back as an image, and any other file may be somebody's zone text.
    if !load::is_image(&args.output) && args.output != Path::new("/dev/null") {
        return Err(Failure::Usage("the name of the output must end in .zdb".into()).into());
    }
    args.read_args.budget.apply(Some(&args.output))?;
    let mut report = Report::new(args.format);
    let mut limits = ShrinkLimits::new();
    let (zones, files) = match &args.config {
        Some(path) => args.zones_of_config(path, &mut limits, &mut report)?,
        None => args.read_args.zones_and_files(&args.sources, &mut report)?,
    };
    let output = OutputFile::claim(&args.output, Kind::Image(&zones), &files)?;
    report.add(losses::check(&args.output, &zones, &files, &limits));
    report.stop_on_errors()?;

    let spinner = show_progress();
    let written = output.replace(|file| write(&zones, file));
    drop(spinner);
    let image_bytes = report.require(written.map_err(|error| {
        Diagnostic::error(format!("cannot write the image: {error}"), "").in_file(&args.output)
    }))?;

    let output = args.output.display().to_string();
    let records = zones.iter().map(Content::record_count).sum();
    let compiled = Compiled { output, zones: zones.len(), records, image_bytes };
    report.finish(true, &compiled, |out| {
        let (zones, records) = (count(zones.len(), "zone"), count(records, "record"));
        let (output, size) = (Printable(&compiled.output), ByteSize(image_bytes));
        writeln!(out, "{output}: {zones}, {records}, {size}")
    })
}

impl Args {
    /// The zones that an image can stand for, in canonical order.
    fn zones_of_config(
        &self,
        path: &Path,
        limits: &mut ShrinkLimits,
        report: &mut Report,
    ) -> anyhow::Result<(Vec<Content>, FilesRead)> {
        let config = report.require(Config::read(path))?;
        let sources = Sources::of_config(&config, self.read_args.include_base.as_deref());
        let read = |input: &Input<'_>| {
            let settings = sources.settings(input);
            let check = |zone: &Content| {
                let mut findings =
                    settings.map(|it| check_zonemd(zone, it, Time::now())).unwrap_or_default();
                // The parser has checked zone text against the limit already.
                if let (Content::Compiled(image), Some(settings)) = (zone, settings) {
                    check_size(image, settings, &mut findings);
                }
                (findings, ())
            };
            let compile = |zone: Content| match settings.is_some_and(ZoneSettings::generates_zonemd)
            {
                true => ZoneImage::compile_within(&with_generated_zonemd(&zone), build()),
                false => zone.into_image(build()),
            };
            input.read_and_check(check, |zone, ()| compile(zone).map(Content::Compiled))
        };
        let (mut zones, mut omitted) = (ZoneList::new(Budget::of_process()), Vec::new());
        let files = sources.read(report, read, |input, found| {
            let settings = sources.settings(input);
            let limit = settings.filter(|it| it.only_in.is_empty()).and_then(|it| it.max_shrink);
            limits.extend(limit.map(|it| (found.apex.clone(), it)));
            match settings.and_then(|settings| self.reason_to_omit(settings)) {
                Some(reason) => omitted.push((sources.zone_name(input, found.apex), reason)),
                None => zones.push(found.value),
            }
        });
        let no_file = ("it has no file", "save it with `zonecast ctl dump`, and compile that");
        omitted.extend(sources.without_file().iter().map(|zone| (zone.name.clone(), no_file)));
        for (apex, (reason, advice)) in omitted {
            report
                .add(Diagnostic::warning(format!("`{apex}` is left out: {reason}"), advice).into());
        }
        if zones.is_empty() && !report.diagnostics().has_errors() {
            let error = Diagnostic::error("the config has no zone to compile", "").in_file(path);
            report.add(error.into());
        }
        report.stop_on_errors()?;
        Ok((zones.into_sorted()?, files))
    }

    /// Why whoever serves the image would serve the zone wrong, and what to do.
    fn reason_to_omit(&self, settings: &ZoneSettings) -> Option<(&'static str, &'static str)> {
        if !settings.only_in.is_empty() {
            return Some((
                "it exists only in a view, and an image has none",
                "compile its file alone",
            ));
        }
        if settings.has_derived_sets() {
            return Some((
                "the daemon adds records from other zones",
                "save it with `zonecast ctl dump`, and compile that",
            ));
        }
        if settings.is_private() && !self.include_private {
            return Some((
                "it is private, and an image has no access lists",
                "add --include-private if every server of the image restricts queries itself",
            ));
        }
        settings.dnssec.is_some().then_some((
            "the daemon signs it, and resolvers would reject an unsigned copy",
            "make its image with `zonecast sign --config FILE -o OUT.zdb`",
        ))
    }
}

fn write(zones: &[Content], file: &mut File) -> io::Result<u64> {
    let mut writer = ImageWriter::new(sys::WriteBack(file));
    for zone in zones {
        match zone {
            Content::Parsed(zone) => writer.add(zone, &[], build())?,
            Content::Compiled(image) => writer.copy(image, &[])?,
        }
    }
    writer.finish()?.0.stream_position()
}
