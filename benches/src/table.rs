//! The marks beside what was measured, in Markdown.

use std::ops::{Div, Sub};

use crate::baseline;
use crate::marks::{Against, GROUPS, Goal, Mark};
use crate::results::{Results, median, rounded};
use crate::server::Subject::{self, Floor, Zonecast};

/// The endings of figures' names.
const UNITS: [(&str, &str); 6] = [
    ("_per_s", "/s"),
    ("_us", " µs"),
    ("_ms", " ms"),
    ("_s", " s"),
    ("_mb", " MB"),
    ("_bytes", " B"),
];

struct Verdict {
    ours: f64,
    theirs: Option<(Subject, f64)>,
    ratio: f64,
    is_met: bool,
}

pub(crate) fn render(results: &Results) -> String {
    let versions: Vec<_> = results.versions.values().map(String::as_str).collect();
    let mut text =
        format!("{}; scale {}\n\n{}\n", results.machine, results.scale, versions.join("; "));
    if results.scale < 1.0 {
        text += "\nA trial: the marks are meant for scale 1.\n";
    }
    let (mut met, mut missed, mut unmeasured) = (0, 0, 0);
    for (title, marks) in GROUPS {
        let mut lines =
            vec![[*title, "zonecast", "against", "ratio", "mark", ""].map(String::from)];
        for mark in *marks {
            let Some(verdict) = judge(mark, results) else {
                unmeasured += 1;
                continue;
            };
            *(if verdict.is_met { &mut met } else { &mut missed }) += 1;
            lines.push(line(mark, &verdict));
        }
        if lines.len() > 1 {
            text += &aligned(&lines);
        }
    }
    text += &format!("\n{met} met, {missed} missed, {unmeasured} not measured\n");
    text += &baseline::render(results);
    let times = results.row_seconds.iter().map(|(row, seconds)| format!("{row} {seconds:.0} s"));
    text += &format!("\nRows: {}\n\n", times.collect::<Vec<_>>().join(", "));
    for (row, notes) in &results.notes {
        text.extend(notes.iter().map(|note| format!("- {row}: {note}\n")));
    }
    text
}

fn judge(mark: &Mark, results: &Results) -> Option<Verdict> {
    let mut ours = results.samples(mark.figure, Zonecast)?;
    let best_at = |figure| {
        let peers = results.peers(figure);
        (if let Goal::More(_) = mark.goal { peers.last() } else { peers.first() })
            .map(|(subject, _)| *subject)
    };
    let of = |subject, figure| Some((subject, results.samples(figure, subject)?));
    let theirs = match mark.against {
        Against::Nothing => None,
        Against::BestPeer => Some(of(best_at(mark.figure)?, mark.figure)?),
        Against::BestPeerAt(figure) => Some(of(best_at(figure)?, figure)?),
        Against::Same(subject) => Some(of(subject, mark.figure)?),
        Against::Own(figure) => Some(of(Zonecast, figure)?),
        Against::BestPeerOverFloor => {
            let (subject, theirs) = of(best_at(mark.figure)?, mark.figure)?;
            let floor = results.samples(mark.figure, Floor)?;
            ours = turn_by_turn(&ours, &floor, f64::sub);
            Some((subject, turn_by_turn(&theirs, &floor, f64::sub)))
        }
    };
    let reference = theirs.as_ref().map_or(&[1.0][..], |(_, samples)| samples);
    let (ratios, wanted) = match mark.goal {
        Goal::Less(times) => (turn_by_turn(reference, &ours, f64::div), times..=f64::INFINITY),
        Goal::More(times) => (turn_by_turn(&ours, reference, f64::div), times..=f64::INFINITY),
        Goal::Within(least, most) => (turn_by_turn(&ours, reference, f64::div), least..=most),
    };
    let (ratio, theirs) =
        (median(&ratios), theirs.map(|(subject, samples)| (subject, median(&samples))));
    Some(Verdict { ours: median(&ours), theirs, ratio, is_met: wanted.contains(&ratio) })
}

/// Pairing the samples of each turn cancels the machine's drift. Those that do not pair up stand
/// for their medians.
pub(crate) fn turn_by_turn(left: &[f64], right: &[f64], combine: fn(f64, f64) -> f64) -> Vec<f64> {
    if left.len() != right.len() {
        return vec![combine(median(left), median(right))];
    }
    left.iter().zip(right).map(|(&left, &right)| combine(left, right)).collect()
}

pub(crate) fn unit(figure: &str) -> &'static str {
    UNITS.iter().find(|(ending, _)| figure.ends_with(ending)).map_or("", |(_, unit)| unit)
}

fn line(mark: &Mark, verdict: &Verdict) -> [String; 6] {
    let unit = unit(mark.figure);
    let times = if verdict.theirs.is_some() { "×" } else { "" };
    let goal = match mark.goal {
        Goal::Less(least) | Goal::More(least) => format!("≥ {least}{times}"),
        Goal::Within(0.0, most) => format!("≤ {most}{times}"),
        Goal::Within(least, most) => format!("{least} to {most}{times}"),
    };
    [
        mark.label.into(),
        rounded(verdict.ours) + unit,
        verdict
            .theirs
            .map(|(subject, value)| format!("{}{unit} {subject}", rounded(value)))
            .unwrap_or_default(),
        verdict.theirs.map(|_| rounded(verdict.ratio) + times).unwrap_or_default(),
        goal,
        (if verdict.is_met { "met" } else { "MISSED" }).into(),
    ]
}

pub(crate) fn aligned(lines: &[[String; 6]]) -> String {
    let widths: [usize; 6] = std::array::from_fn(|at| {
        lines.iter().map(|line| line[at].chars().count()).fold(3, usize::max)
    });
    let rule = widths.map(|width| "-".repeat(width));
    let show = |line: &[String; 6]| {
        line.iter().zip(widths).map(|(cell, width)| format!("| {cell:width$} ")).collect::<String>()
            + "|\n"
    };
    format!(
        "\n{}{}{}",
        show(&lines[0]),
        show(&rule),
        lines[1..].iter().map(show).collect::<String>()
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::Subject::{Knot, Nsd};

    fn verdict(against: Against, goal: Goal) -> Option<(f64, bool)> {
        let samples = [
            (Zonecast, vec![3.0, 90.0, 2.0]),
            (Nsd, vec![12.0]),
            (Knot, vec![6.0]),
            (Floor, vec![2.0]),
        ];
        let results =
            Results { figures: [("x".into(), samples.into())].into(), ..Results::default() };
        judge(&Mark { label: "", figure: "x", against, goal }, &results)
            .map(|verdict| (verdict.ratio, verdict.is_met))
    }

    #[test]
    fn the_best_peer_is_the_hardest_to_beat() {
        assert_eq!(verdict(Against::BestPeer, Goal::Less(2.0)), Some((2.0, true)));
        assert_eq!(verdict(Against::BestPeer, Goal::Less(2.1)), Some((2.0, false)));
        assert_eq!(verdict(Against::BestPeer, Goal::More(0.5)), Some((0.25, false)));
        assert_eq!(
            verdict(Against::BestPeerOverFloor, Goal::Within(0.0, 0.1)),
            Some((0.25, false))
        );
    }

    #[test]
    fn turns_are_compared_in_pairs() {
        let samples = [(Zonecast, vec![1.0, 5.0, 4.0]), (Knot, vec![2.0, 10.0, 3.0])];
        let results =
            Results { figures: [("x".into(), samples.into())].into(), ..Results::default() };
        let mark =
            Mark { label: "", figure: "x", against: Against::BestPeer, goal: Goal::Less(2.0) };
        assert_eq!(judge(&mark, &results).unwrap().ratio, 2.0);
    }

    #[test]
    fn a_missing_figure_gives_no_verdict() {
        assert_eq!(verdict(Against::Own("y"), Goal::Less(1.0)), None);
    }
}
