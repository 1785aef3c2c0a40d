//! `zonecast compile`: zone text to an image.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use diagnostic::{Diagnostic, Printable};
use image::ImageWriter;
use load::Content;
use serde::Serialize;

use crate::report::{Report, count};
use crate::sources::ReadArgs;
use crate::terminal::{self, Failure, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Zone files, folders of zone files, or .zdb images
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<PathBuf>,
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
    let mut report = Report::new(args.format);
    let zones = args.read_args.zones(&args.sources, &mut report)?;

    let spinner = terminal::progress("compiling", None);
    let written =
        terminal::with_log(|| load::replace_file(&args.output, |file| write(&zones, file)));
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

fn write(zones: &[Content], file: &mut File) -> io::Result<u64> {
    let mut writer = ImageWriter::new(sys::WriteBack(file));
    for zone in zones {
        match zone {
            Content::Parsed(zone) => writer.add(zone, &[])?,
            Content::Compiled(image) => writer.copy(image, &[])?,
        }
    }
    writer.finish()?.0.stream_position()
}
