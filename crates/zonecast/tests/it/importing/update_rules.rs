//! The fields of `allow-update` that stand for BIND's rules.

use config::Config;
use testkit::{Daemon, Scratch, TSIG_SECRET, zone_text};

use super::{KEYS, accepts, deletion};

fn config(rules: &str) -> String {
    let keys = KEYS.map(|name| format!("[key.'{name}']\nsecret = '{TSIG_SECRET}'\n")).concat();
    format!("{keys}[[zone]]\nname = 'example.org'\nfile = 'zone'\nallow-update = [{rules}]\n")
}

#[test]
fn a_rule_may_go_by_the_keys_name_and_leave_types_out() {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", 1, "sub.k8s NS ns"));
    let rules = "{ keys-below = 'lab.example.org', self = 'name', types = ['A'] },
        { keys-below = '.', self = 'subdomain', types = ['TXT'] },
        { keys-below = '.', self = 'below', types = ['MX'] },
        { key = 'xfr', names = ['below k8s'], except-types = ['NS'] },
        { key = 'two' }, { key = 'two', except-types = ['A'], deny = true }";
    let daemon = Daemon::start(&scratch, &config(rules));
    let host = KEYS[2];
    for (key, owner, rtype, is_allowed) in [
        (host, "host.lab", "A", true),
        (host, "a.host.lab", "A", false),
        (host, "other.lab", "TXT", false),
        (host, "host.lab", "TXT", true),
        (host, "a.host.lab", "TXT", true),
        (host, "host.lab", "MX", false),
        (host, "a.b.host.lab", "MX", true),
        ("xfr", "host.lab", "A", false),
        ("xfr", "k8s", "A", false),
        ("xfr", "a.b.k8s", "A", true),
        ("xfr", "a.k8s", "ANY", true),
        ("xfr", "sub.k8s", "NS", false),
        ("xfr", "sub.k8s", "ANY", false),
        ("two", "www", "A", true),
        ("two", "www", "ANY", true),
        ("two", "www", "TXT", false),
        ("two", "sub.k8s", "ANY", false),
    ] {
        let update = deletion("example.org", &format!("{owner}.example.org"), rtype);
        assert_eq!(
            accepts(daemon.client(), update, Some(key)),
            is_allowed,
            "{key} {owner} {rtype}"
        );
    }
    assert!(!accepts(daemon.client(), deletion("example.org", host, "TXT"), None));
}

#[test]
fn fields_that_contradict_each_other_are_refused() {
    for (rule, message) in [
        ("{ key = 'xfr', keys-below = '.' }", "both `key` and `keys-below`"),
        ("{ keys-below = '*.example.org' }", "takes no `*`"),
        ("{ self = 'name' }", "needs a key"),
        ("{ key = 'xfr', types = ['A'], except-types = ['NS'] }", "both `types` and"),
        ("{ key = 'xfr', except-types = ['ANY'] }", "no record has the type ANY"),
        ("{ key = 'xfr', names = ['below lab.example.org'] }", "holds the zone's name"),
    ] {
        let errors = Config::from_text("zonecast.toml".as_ref(), &config(rule)).unwrap_err();
        assert!(errors.to_string().contains(message), "{rule}: {errors}");
    }
}

#[test]
fn a_granted_wildcard_draws_a_warning_and_stays_one_name() {
    let scratch = Scratch::new();
    scratch.write("zone", zone_text("example.org", 1, ""));
    let daemon =
        Daemon::start(&scratch, &config(r"{ key = 'xfr', names = ['*.k8s', '\*.lab', '**.a'] }"));
    daemon.wait_for_log(r#"`*.k8s` matches only the wildcard's own records; write "below k8s""#);
    let check =
        scratch.zonecast(&["check", "--config", "zonecast.toml"]).success().says("below k8s");
    assert_eq!(check.stderr.matches("matches only").count(), 1, "{}", check.stderr);
    let may = |owner| accepts(daemon.client(), deletion("example.org", owner, "A"), Some("xfr"));
    assert!(may("*.k8s.example.org") && !may("a.k8s.example.org"));
}
