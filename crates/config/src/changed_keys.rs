//! The keys in which two configs' settings for a zone differ.

use std::fmt::Debug;
use std::path::Path;

use crate::{Config, ZoneSettings};

/// A path counts from its config's folder, so that a copy of the config elsewhere is no change.
pub fn changed_keys(
    old: (&Config, &ZoneSettings),
    new: (&Config, &ZoneSettings),
) -> Vec<&'static str> {
    let text = |config: &Config, value: &dyn Debug| {
        let folder = config.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("/"));
        format!("{value:?}").replace(format!("{folder:?}").trim_end_matches('"'), "\"")
    };
    let mut keys = Vec::new();
    macro_rules! compare {
        ($($field:ident $key:literal,)*) => {
            let ZoneSettings { $($field,)* } = new.1;
            $(if *$field != old.1.$field && text(old.0, &old.1.$field) != text(new.0, $field) {
                keys.push($key);
            })*
        };
    }
    compare! {
        pattern "pattern", file "file", include_base "include-base", include_dirs "include-dirs",
        max_zone_size "max-zone-size", serial "serial", max_shrink "max-shrink", notify "notify",
        primaries "primaries", allow_query "allow-query", allow_transfer "allow-transfer",
        transfer_tls_only "transfer-tls-only", allow_notify "allow-notify",
        allow_update "allow-update", allow_api "allow-api", file_wins "file-wins", only_in "view",
        view_files "views", reverse_from "reverse-from", child_ds "child-ds", dnssec "dnssec",
        write_interval "write-interval", verify "verify", trust_anchors "trust-anchors",
        verify_command "verify-command", verify_timeout "verify-timeout", zonemd "zonemd",
        history_size "history-size", catalog "catalog", max_transfer_time "max-transfer-time",
        min_refresh "min-refresh", max_refresh "max-refresh", min_retry "min-retry",
        max_retry "max-retry", forward_updates "forward-updates", metrics "metrics",
    }
    keys
}
