//! What was measured: the content of `results.json`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::server::Subject;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Results {
    pub(crate) scale: f64,
    pub(crate) machine: String,
    pub(crate) versions: BTreeMap<Subject, String>,
    /// Every sample of every figure. A figure's name ends in its unit.
    pub(crate) figures: BTreeMap<String, BTreeMap<Subject, Vec<f64>>>,
    /// For each ramp and each server, the share answered at each offered rate.
    pub(crate) ramps: BTreeMap<String, BTreeMap<String, Vec<(f64, f64)>>>,
    /// By row: what failed, and what limits a figure.
    pub(crate) notes: BTreeMap<String, Vec<String>>,
    pub(crate) row_seconds: BTreeMap<String, f64>,
}

impl Results {
    /// In the order of the turns.
    pub(crate) fn samples(&self, figure: &str, subject: Subject) -> Option<Vec<f64>> {
        self.figures.get(figure)?.get(&subject).cloned()
    }

    pub(crate) fn median(&self, figure: &str, subject: Subject) -> Option<f64> {
        self.samples(figure, subject).map(|samples| median(&samples))
    }

    /// The peers' medians, lowest first.
    pub(crate) fn peers(&self, figure: &str) -> Vec<(Subject, f64)> {
        let median = |subject| Some((subject, self.median(figure, subject)?));
        let mut peers: Vec<_> = Subject::PEERS.into_iter().filter_map(median).collect();
        peers.sort_by(|a, b| a.1.total_cmp(&b.1));
        peers
    }
}

pub(crate) fn median(samples: &[f64]) -> f64 {
    quantile(&mut samples.to_vec(), 0.5)
}

/// The value below which `share` of the samples lie, between neighbours where it falls on none.
pub(crate) fn quantile(samples: &mut [f64], share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    let place = (samples.len() - 1) as f64 * share;
    let (below, above) = (samples[place.floor() as usize], samples[place.ceil() as usize]);
    below + (above - below) * place.fract()
}

/// Three significant digits, or more before the point.
pub(crate) fn rounded(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 5.0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(quantile(&mut [9.0, 1.0, 2.0], 0.5), 2.0);
        assert_eq!(quantile(&mut [9.0, 1.0, 2.0, 4.0], 0.5), 3.0);
    }

    #[test]
    fn figures_keep_three_digits() {
        assert_eq!([0.0, 0.012345, 4.567, 1234.5678].map(rounded), ["0", "0.0123", "4.57", "1235"]);
    }
}
