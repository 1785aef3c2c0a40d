//! One reading of all metrics, shown as Prometheus text or as the JSON of `ctl stats`.

use std::fmt::{self, Display};

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

#[derive(Default)]
pub struct Sheet(Vec<Family>);

struct Family {
    /// Without `zonecast_`. A counter's name ends in `_total`.
    name: &'static str,
    help: &'static str,
    samples: Samples,
}

enum Samples {
    /// Absent where there is nothing to measure, such as an expiry with no signed zone.
    One(Option<i64>),
    Labelled {
        label: &'static str,
        values: Vec<(String, i64)>,
    },
    /// Text, which Prometheus can only carry as a label.
    Info {
        label: &'static str,
        text: String,
    },
}

impl Sheet {
    pub(crate) fn add(&mut self, name: &'static str, help: &'static str, value: impl TryInto<i64>) {
        self.add_some(name, help, Some(value));
    }

    pub(crate) fn add_some(
        &mut self,
        name: &'static str,
        help: &'static str,
        value: Option<impl TryInto<i64>>,
    ) {
        self.0.push(Family { name, help, samples: Samples::One(value.map(saturate)) });
    }

    pub(crate) fn add_by(
        &mut self,
        name: &'static str,
        help: &'static str,
        label: &'static str,
        values: impl IntoIterator<Item = (impl Display, impl TryInto<i64>)>,
    ) {
        let values = values.into_iter().map(|(key, n)| (key.to_string(), saturate(n))).collect();
        self.0.push(Family { name, help, samples: Samples::Labelled { label, values } });
    }

    pub(crate) fn add_info(
        &mut self,
        name: &'static str,
        help: &'static str,
        label: &'static str,
        text: impl Display,
    ) {
        self.0.push(Family {
            name,
            help,
            samples: Samples::Info { label, text: text.to_string() },
        });
    }
}

/// Prometheus's text format, version 0.0.4.
impl Display for Sheet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Family { name, help, samples } in &self.0 {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            writeln!(f, "# HELP zonecast_{name} {help}\n# TYPE zonecast_{name} {kind}")?;
            let mut labelled = |label, text: &str, value| {
                let text = text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
                writeln!(f, "zonecast_{name}{{{label}=\"{text}\"}} {value}")
            };
            match samples {
                Samples::One(None) => {}
                Samples::One(Some(value)) => writeln!(f, "zonecast_{name} {value}")?,
                Samples::Labelled { label, values } => {
                    values.iter().try_for_each(|(text, value)| labelled(label, text, *value))?;
                }
                Samples::Info { label, text } => labelled(label, text, 1)?,
            }
        }
        Ok(())
    }
}

impl Serialize for Sheet {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut map = to.serialize_map(Some(self.0.len()))?;
        for Family { name, samples, .. } in &self.0 {
            let key = match samples {
                Samples::Info { label, .. } => label,
                _ => name.trim_end_matches("_total"),
            };
            map.serialize_entry(key, samples)?;
        }
        map.end()
    }
}

impl Serialize for Samples {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::One(value) => value.serialize(to),
            Self::Labelled { values, .. } => to.collect_map(values.iter().map(|(key, n)| (key, n))),
            Self::Info { text, .. } => text.serialize(to),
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
        let mut sheet = Sheet::default();
        sheet.add_by("asked_total", "Asked.", "zone", [("a\\\"\n", 2)]);
        sheet.add_some("wait_seconds", "Wait.", None::<u64>);
        let text = r#"# HELP zonecast_asked_total Asked.
# TYPE zonecast_asked_total counter
zonecast_asked_total{zone="a\\\"\n"} 2
# HELP zonecast_wait_seconds Wait.
# TYPE zonecast_wait_seconds gauge
"#;
        assert_eq!(sheet.to_string(), text);
        let json = r#"{"asked":{"a\\\"\n":2},"wait_seconds":null}"#;
        assert_eq!(serde_json::to_string(&sheet).unwrap(), json);
    }
}
