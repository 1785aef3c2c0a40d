//! The results as SVG. A plot is drawn only if it has figures.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::results::{Results, rounded};
use crate::server::Subject;

const SUBJECTS: [Subject; 6] = [
    Subject::Zonecast,
    Subject::Nsd,
    Subject::Knot,
    Subject::Bind,
    Subject::Floor,
    Subject::Baseline,
];

/// One for each subject, from Okabe and Ito's palette for colour-blind readers.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(128, 128, 128),
    RGBColor(86, 180, 233),
];

const WIDTH: u32 = 720;
const PANEL_HEIGHT: u32 = 150;
const FONT: (&str, u32) = ("sans-serif", 15);

/// Each file's panels: a title, and the figure that it shows as a bar for each subject.
#[rustfmt::skip]
const BARS: &[(&str, &[(&str, &str)])] = &[
    ("udp", &[
        ("root500, µs of CPU an answer", "root500.cpu_us"),
        ("tld1m referrals, µs", "tld1m-referral.cpu_us"),
        ("tld1m NXDOMAIN, µs", "tld1m-nxdomain.cpu_us"),
        ("hosting, µs", "hosting.cpu_us"),
    ]),
    ("tcp", &[
        ("pipelined, µs of CPU an answer", "tcp-pipelined.cpu_us"),
        ("one query a connection, µs", "tcp-single.cpu_us"),
    ]),
    ("latency", &[
        ("at rest, median µs", "latency-rest.p50_us"),
        ("at rest, 99th percentile µs", "latency-rest.p99_us"),
        ("during a reload, median µs", "latency-reload.p50_us"),
        ("during a reload, 99th percentile µs", "latency-reload.p99_us"),
    ]),
    ("memory", &[("tld1m, MB", "tld1m.memory_mb"), ("nl, MB", "nl.memory_mb"), ("hosting, MB", "hosting.memory_mb")]),
    ("times", &[
        ("text to first answer, tld1m, s", "tld1m.first_answer_s"),
        ("text to first answer, nl, s", "nl.first_answer_s"),
        ("text to first answer, hosting, s", "hosting.first_answer_s"),
        ("restart, nl, s", "nl.restart_s"),
        ("restart, 100,000 secondary zones, s", "catalog.restart_s"),
        ("stop, tld1m, s", "tld1m.stop_s"),
    ]),
    ("ixfr", &[
        ("NOTIFY to served, 500 delegations, ms", "root500.ixfr_ms"),
        ("530,000 delegations, ms", "nl-tenth.ixfr_ms"),
        ("1,000,000 delegations, ms", "tld1m.ixfr_ms"),
        ("5,300,000 delegations, ms", "nl.ixfr_ms"),
    ]),
    ("signing", &[
        ("se with NSEC3, 1 thread, s", "sign-nsec3.1-threads_s"),
        ("se with NSEC3, 2 threads, s", "sign-nsec3.2-threads_s"),
        ("se with NSEC, 2 threads, s", "sign-nsec.2-threads_s"),
        ("se with opt-out, 2 threads, s", "sign-nsec3-opt-out.2-threads_s"),
    ]),
    ("misses", &[
        ("2,000 misses a second, P-256: share of a core", "misses-p256.core_share"),
        ("RSA-3072: share of a core", "misses-rsa3072.core_share"),
        ("P-256: share answered", "misses-p256.answered_share"),
        ("RSA-3072: share answered", "misses-rsa3072.answered_share"),
        ("P-256: median µs", "misses-p256.p50_us"),
        ("RSA-3072: median µs", "misses-rsa3072.p50_us"),
        ("P-256: bytes a response", "misses-p256.reply_bytes"),
        ("RSA-3072: bytes a response", "misses-rsa3072.reply_bytes"),
    ]),
];

pub(crate) fn draw(results: &Results, folder: &Path) -> Result<()> {
    for (name, panels) in BARS {
        let panels: Vec<_> =
            panels.iter().filter(|(_, figure)| results.figures.contains_key(*figure)).collect();
        if panels.is_empty() {
            continue;
        }
        let (path, rows) = (folder.join(format!("{name}.svg")), panels.len().div_ceil(2));
        let page = SVGBackend::new(&path, (WIDTH, PANEL_HEIGHT * rows as u32)).into_drawing_area();
        page.fill(&WHITE)?;
        for (area, (title, figure)) in page.split_evenly((rows, 2)).iter().zip(panels) {
            draw_bars(area, title, figure, results)?;
        }
        page.present()?;
    }
    for (name, curves) in &results.ramps {
        draw_ramp(&folder.join(format!("{name}.svg")), name, curves.iter().collect())?;
    }
    Ok(())
}

fn draw_bars(
    area: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    figure: &str,
    results: &Results,
) -> Result<()> {
    let bar = |(subject, colour)| Some((subject, colour, results.median(figure, subject)?));
    let bars: Vec<_> = SUBJECTS.into_iter().zip(COLOURS).filter_map(bar).collect();
    let longest = bars.iter().map(|bar| bar.2).fold(f64::MIN_POSITIVE, f64::max);
    // The names stand left of zero, and each value beside its bar.
    let (left, right) = (-0.35 * longest, 1.3 * longest);
    let mut chart = ChartBuilder::on(area)
        .caption(title, FONT)
        .margin(8)
        .build_cartesian_2d(left..right, bars.len().max(5) as f64..0.0)?;
    for (top, (subject, colour, value)) in (0..).map(f64::from).zip(bars) {
        chart.draw_series([Rectangle::new(
            [(0.0, top + 0.1), (value, top + 0.9)],
            colour.filled(),
        )])?;
        let texts = [(subject.to_string(), left), (rounded(value), value + 0.02 * longest)];
        chart.draw_series(texts.map(|(text, x)| Text::new(text, (x, top + 0.25), FONT)))?;
    }
    Ok(())
}

fn draw_ramp(path: &Path, title: &str, curves: Vec<(&String, &Vec<(f64, f64)>)>) -> Result<()> {
    let page = SVGBackend::new(path, (WIDTH, 400)).into_drawing_area();
    page.fill(&WHITE)?;
    let points = || curves.iter().flat_map(|(_, points)| points.iter());
    let (highest_rate, least_share) =
        points().fold((1.0_f64, 0.9_f64), |(x, y), point| (x.max(point.0), y.min(point.1)));
    let mut chart = ChartBuilder::on(&page)
        .caption(title, FONT)
        .margin(15)
        .x_label_area_size(40)
        .y_label_area_size(55)
        .build_cartesian_2d(0.0..highest_rate / 1e3 * 1.05, least_share * 100.0 - 1.0..101.0)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_desc("thousand queries a second offered")
        .y_desc("% answered")
        .draw()?;
    for (label, points) in curves {
        let colour =
            COLOURS[SUBJECTS.iter().position(|subject| subject.to_string() == *label).unwrap_or(0)];
        let line = LineSeries::new(
            points.iter().map(|(rate, share)| (rate / 1e3, share * 100.0)),
            colour.filled(),
        );
        let legend = move |(x, y)| Rectangle::new([(x, y - 4), (x + 16, y + 4)], colour.filled());
        chart.draw_series(line.point_size(3))?.label(label).legend(legend);
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerLeft)
        .background_style(WHITE)
        .draw()?;
    Ok(page.present()?)
}
