//! One reading of all metrics, shown as Prometheus text or as the JSON of `ctl stats`.

use std::fmt::{self, Display};
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use serde::{Serialize, Serializer};

/// Prometheus stores a sample as an `f64`, which holds these first 12 hex digits exactly.
const DIGEST_BITS: u32 = 48;

#[derive(Debug, Default)]
pub(crate) struct Reading(Vec<Family>);

#[derive(Debug)]
struct Family {
    /// Without `zonecast_`. A counter's name ends in `_total`.
    name: &'static str,
    help: &'static str,
    samples: Samples,
}

#[derive(Debug)]
enum Samples {
    /// Absent where there is nothing to measure, such as an expiry with no signed zone.
    One(Option<i64>),
    Labelled(&'static str, Vec<(String, i64)>),
    /// A label in Prometheus, so it must not change while the process runs.
    Version(&'static str),
    /// A number in Prometheus, since a label would make a new series for each change.
    Digest(u128),
}

impl Reading {
    pub(crate) fn add(&mut self, name: &'static str, help: &'static str, value: impl TryInto<i64>) {
        self.add_optional(name, help, Some(saturate(value)));
    }

    pub(crate) fn add_optional(&mut self, name: &'static str, help: &'static str, n: Option<i64>) {
        self.0.push(Family { name, help, samples: Samples::One(n) });
    }

    pub(crate) fn add_by(
        &mut self,
        name: &'static str,
        help: &'static str,
        label: &'static str,
        values: impl IntoIterator<Item = (impl Display, impl TryInto<i64>)>,
    ) {
        let values = values.into_iter().map(|(key, n)| (key.to_string(), saturate(n))).collect();
        self.0.push(Family { name, help, samples: Samples::Labelled(label, values) });
    }

    pub(crate) fn add_version(&mut self, version: &'static str) {
        let help = "The running version.";
        self.0.push(Family { name: "build_info", help, samples: Samples::Version(version) });
    }

    pub(crate) fn add_digest(&mut self, digest: u128) {
        let help = "48 bits of a digest of every record served, equal on servers that agree.";
        self.0.push(Family { name: "digest_info", help, samples: Samples::Digest(digest) });
    }

    pub(crate) fn prometheus_text(self: Arc<Self>) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("zonecast"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
        text
    }
}

impl Collector for Reading {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for Family { name, help, samples } in &self.0 {
            let stem = name.strip_suffix("_total");
            let kind = if stem.is_some() { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(stem.unwrap_or(name), help, None, kind)?;
            let sample = |to: &mut MetricEncoder, value: i64| match stem {
                Some(_) => to.encode_counter::<NoLabelSet, _, u64>(&value.unsigned_abs(), None),
                None => to.encode_gauge(&value),
            };
            match samples {
                Samples::One(None) => {}
                Samples::One(Some(value)) => sample(&mut family, *value)?,
                Samples::Labelled(label, values) => {
                    for (text, value) in values {
                        sample(&mut family.encode_family(&[(*label, text)])?, *value)?;
                    }
                }
                Samples::Version(version) => family.encode_info(&[("version", *version)])?,
                Samples::Digest(sum) => sample(&mut family, (sum >> (128 - DIGEST_BITS)) as i64)?,
            }
        }
        Ok(())
    }
}

impl Serialize for Reading {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(self.0.iter().map(|Family { name, samples, .. }| match samples {
            Samples::Version(_) => ("version", samples),
            Samples::Digest(_) => ("digest", samples),
            _ => (name.trim_end_matches("_total"), samples),
        }))
    }
}

impl Serialize for Samples {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::One(value) => value.serialize(to),
            Self::Labelled(_, values) => to.collect_map(values.iter().map(|(key, n)| (key, n))),
            Self::Version(version) => version.serialize(to),
            Self::Digest(digest) => to.collect_str(&format_args!("{digest:032x}")),
        }
    }
}

fn saturate(value: impl TryInto<i64>) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_and_json_hold_the_same_values_and_labels_are_escaped() {
        let mut reading = Reading::default();
        reading.add_by("asked_total", "Asked.", "zone", [("a\\\"\n", 2)]);
        reading.add_optional("wait_seconds", "Wait.", None);
        let json = r#"{"asked":{"a\\\"\n":2},"wait_seconds":null}"#;
        assert_eq!(serde_json::to_string(&reading).unwrap(), json);
        let text = r#"# HELP zonecast_asked_total Asked.
# TYPE zonecast_asked_total counter
zonecast_asked_total{zone="a\\\"\n"} 2
# HELP zonecast_wait_seconds Wait.
# TYPE zonecast_wait_seconds gauge
"#;
        assert_eq!(Arc::new(reading).prometheus_text(), text);
    }
}
