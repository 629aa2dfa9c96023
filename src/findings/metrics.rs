//! Metrics, written to the log in CloudWatch's embedded metric format.

use std::cell::RefCell;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::json;

use crate::log::write_line;

/// The format allows no more values for one metric in one line.
const VALUES_A_LINE: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Metric {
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
    HoldsOverdue,
}

#[derive(Default)]
pub struct Metrics(RefCell<BTreeMap<Metric, Vec<i64>>>);

impl Metrics {
    pub fn count(&self, metric: Metric, count: usize) {
        if count > 0 {
            self.0.borrow_mut().entry(metric).or_insert_with(|| vec![0])[0] += count as i64;
        }
    }

    pub fn measure(&self, metric: Metric, value: i64) {
        self.0.borrow_mut().entry(metric).or_default().push(value);
    }

    pub fn emit(&self, stack: &str, now: Timestamp) {
        let metrics = self.0.take();
        let lines = metrics.values().map(|values| values.len().div_ceil(VALUES_A_LINE)).max();
        for number in 0..lines.unwrap_or(0) {
            let (mut line, mut definitions) = (json!({"_aws": null, "Stack": stack}), Vec::new());
            for (metric, values) in &metrics {
                let Some(values) = values.chunks(VALUES_A_LINE).nth(number) else { continue };
                let unit = match metric {
                    Metric::TimeToCorrection => "Milliseconds",
                    Metric::SweepSeconds => "Seconds",
                    _ => "Count",
                };
                definitions.push(json!({"Name": metric.to_string(), "Unit": unit}));
                line[metric.to_string()] = if let [one] = values { json!(one) } else { json!(values) };
            }
            let directive =
                json!({"Namespace": "undrift", "Dimensions": [["Stack"]], "Metrics": definitions});
            line["_aws"] = json!({"Timestamp": now.as_millisecond(), "CloudWatchMetrics": [directive]});
            write_line(&line);
        }
    }
}
