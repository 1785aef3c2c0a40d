//! The flags that schedule a key, and the TTLs that the schedule is checked against.

use std::time::Duration;

use diagnostic::{Diagnostic, Diagnostics};
use dnssec::{Time, Timing, Ttls};
use load::{Options, Origin};
use wire::Name;

use crate::terminal;
use crate::zone_keys::ZoneKeys;

/// What the TTLs of most zones, and of DS records in most TLDs, stay within.
const ASSUMED_LONGEST_TTL: u32 = 86_400;

pub(super) const TIME_FLAGS: [&str; 4] = ["publish", "activate", "inactive", "delete"];

#[derive(clap::Args)]
#[command(next_help_heading = "Times (YYYYMMDDHHMMSS in UTC, now, an offset like +30d, or none)")]
pub(crate) struct Times {
    /// When the key enters the DNSKEY set
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time_arg)]
    publish: Option<TimeArg>,
    /// When it starts to sign [default for a new key: as soon as that is safe]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time_arg)]
    activate: Option<TimeArg>,
    /// When it stops signing
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time_arg)]
    inactive: Option<TimeArg>,
    /// When it leaves the DNSKEY set. Its files stay
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time_arg)]
    delete: Option<TimeArg>,
    /// The TTL of the DNSKEY set [default: the config's, or 1h]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    dnskey_ttl: Option<Duration>,
    /// The longest TTL in the zone [default: from the config's zone file, or 1d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_ttl: Option<Duration>,
    /// Accept times that are closer than the TTLs allow
    #[arg(long)]
    force: bool,
}

/// A time as typed. All are resolved against one reading of the clock.
#[derive(Clone)]
struct TimeArg(String);

impl Times {
    pub(super) fn for_new_key(&self, now: Time) -> Timing {
        let mut timing = self.applied_to(Timing::active_from(now), now);
        match (&self.publish, &self.activate) {
            (Some(_), None) => timing.activate = timing.publish,
            (None, Some(_)) => timing.publish = timing.activate.into_iter().chain([now]).min(),
            _ => {}
        }
        timing
    }

    pub(super) fn has_activation(&self) -> bool {
        self.activate.is_some()
    }

    pub(super) fn applied_to(&self, timing: Timing, now: Time) -> Timing {
        let pick = |given: &Option<TimeArg>, old| {
            given.as_ref().map_or(old, |time_arg| Time::parse(&time_arg.0, now).ok())
        };
        Timing {
            publish: pick(&self.publish, timing.publish),
            activate: pick(&self.activate, timing.activate),
            inactive: pick(&self.inactive, timing.inactive),
            delete: pick(&self.delete, timing.delete),
            ..timing
        }
    }

    pub(super) fn ttls(&self, zone: &Name, zone_keys: &ZoneKeys) -> Ttls {
        let seconds = |ttl: Duration| u32::try_from(ttl.as_secs()).unwrap_or(u32::MAX);
        let dnskey = self.dnskey_ttl.map_or(zone_keys.table.policy().dnskey_ttl, seconds);
        let longest =
            self.max_ttl.map(seconds).unwrap_or_else(|| longest_ttl(zone, zone_keys).max(dnskey));
        Ttls { dnskey, longest }
    }

    pub(super) fn refuse(&self, faults: Vec<String>) -> Result<(), Diagnostics> {
        let mut refusal = Diagnostics::default();
        for fault in faults {
            let advice =
                "choose other times, give the real --dnskey-ttl and --max-ttl, or add --force";
            match self.force {
                true => terminal::note(Diagnostic::warning(fault, "")),
                false => refusal.push(Diagnostic::error(fault, advice)),
            }
        }
        if refusal.has_errors() { Err(refusal) } else { Ok(()) }
    }
}

pub(super) fn longest_ttl(zone: &Name, zone_keys: &ZoneKeys) -> u32 {
    let options = Options { origin: Origin::Given(zone), ..Options::default() };
    let file = zone_keys.settings.file.as_ref().map(|file| file.path(zone));
    let content = file.and_then(|file| load::load(&file, &options).zone.ok());
    content.map_or(ASSUMED_LONGEST_TTL, |content| dnssec::longest_ttl(&content))
}

fn time_arg(text: &str) -> Result<TimeArg, String> {
    if text != "none" {
        Time::parse(text, Time::now())?;
    }
    Ok(TimeArg(text.into()))
}
