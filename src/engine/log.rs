//! JSON log lines, and metrics in CloudWatch's embedded format.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Engine;
use crate::model::printable_json;

/// The format takes no more for one metric.
const VALUES_A_LINE: usize = 100;

/// Takes one line.
pub type Log = Box<dyn Fn(&str)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Metric {
    DriftFound,
    Corrected,
    Held,
    Failed,
    TimeToCorrection,
    SweepChecked,
    SweepsFinished,
    SweepSeconds,
    SweepOverdue,
    StartsOwed,
}

#[derive(Debug, Default)]
pub(super) struct Metrics(BTreeMap<Metric, Vec<i64>>);

impl Metrics {
    pub fn count(&mut self, metric: Metric, count: usize) {
        if count > 0 {
            self.0.entry(metric).or_insert_with(|| vec![0])[0] += count as i64;
        }
    }

    pub fn measure(&mut self, metric: Metric, value: i64) {
        self.0.entry(metric).or_default().push(value);
    }
}

impl Engine {
    /// `details` is an object, whose members join the line.
    pub(super) fn say(&self, level: &str, message: &str, details: Value) {
        self.write_line(json!({"time": self.aws.now(), "level": level, "message": message}), details);
    }

    pub(super) fn complain(&self, message: &str, error: impl ToString) {
        self.say("ERROR", message, json!({"error": error.to_string()}));
    }

    pub(super) fn emit(&self, metrics: &Metrics) {
        let lines = metrics.0.values().map(|values| values.len().div_ceil(VALUES_A_LINE)).max();
        for line in 0..lines.unwrap_or(0) {
            let parts =
                metrics.0.iter().map(|(metric, values)| (metric, values.chunks(VALUES_A_LINE).nth(line)));
            self.emit_line(&parts.filter_map(|(&metric, part)| Some((metric, part?))).collect());
        }
    }

    fn emit_line(&self, metrics: &BTreeMap<Metric, &[i64]>) {
        let definitions = metrics.keys().map(|metric| {
            let unit = match metric {
                Metric::TimeToCorrection => "Milliseconds",
                Metric::SweepSeconds => "Seconds",
                _ => "Count",
            };
            json!({"Name": format!("{metric:?}"), "Unit": unit})
        });
        let directive = json!({"Namespace": "undrift", "Dimensions": [["Stack"]], "Metrics": Vec::from_iter(definitions)});
        let header = json!({"Timestamp": self.aws.now().as_millisecond(), "CloudWatchMetrics": [directive]});
        let values = metrics.iter().map(|(metric, values)| {
            (format!("{metric:?}"), if let [one] = values[..] { json!(one) } else { json!(values) })
        });
        self.write_line(json!({"_aws": header, "Stack": self.settings.stack}), values.collect());
    }

    fn write_line(&self, mut line: Value, more: Value) {
        if let (Value::Object(line), Value::Object(more)) = (&mut line, more) {
            line.extend(more);
        }
        (self.log)(&printable_json(&line.to_string()));
    }
}
