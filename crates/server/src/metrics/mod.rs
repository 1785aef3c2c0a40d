//! The daemon's counters, and their output as Prometheus text and as JSON. Metric names are only
//! ever added. This module uses no other: whoever has a figure adds it to a [`Reading`].

mod counters;
mod reading;
mod transfers;

pub(crate) use self::counters::{Counters, Event};
pub(crate) use self::reading::Reading;
pub(crate) use self::transfers::TransferCounters;
